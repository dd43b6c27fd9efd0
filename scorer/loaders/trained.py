"""Loads a folder that `pairscore train` wrote."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from pairscore.errors import PairscoreError
from pairscore.loaders.network import body_of
from pairscore.loaders.source import Source
from pairscore.models.base import Model, ModelInfo
from pairscore.models.head import LinearHead
from pairscore.models.tree import TreeModel
from pairscore.settings import ModelSettings
from pairscore.training.folder import MANIFEST, PIECES, WEIGHTS, read_manifest, read_tokenizer
from pairscore.training.model import network_of
from pairscore.training.recipe import Recipe


def load(
    source: Source, settings: ModelSettings, device: torch.device, dtype: torch.dtype
) -> Model:
    manifest = read_manifest(source.file(MANIFEST))
    if manifest["result"] is None:
        raise PairscoreError(
            f"the training of {source.name} is unfinished: run `pairscore train` again to resume it"
        )
    if missing := [name for name in (WEIGHTS, PIECES) if name not in source.files]:
        raise PairscoreError(f"{source.name} has no {' and no '.join(missing)}")
    try:
        recipe = Recipe(**manifest["recipe"])
    except TypeError as error:
        raise PairscoreError(f"{MANIFEST} of {source.name} has a bad recipe: {error}") from None
    try:
        weights = {k: v.to(device, dtype) for k, v in load_file(source.file(WEIGHTS)).items()}
        embedding = weights["embedding.weight"]
    except (SafetensorError, OSError, KeyError) as error:
        raise PairscoreError(f"{WEIGHTS} of {source.name} is damaged: {error}") from None

    segmenter = settings.segmenter or recipe.segmenter
    tokenizer = read_tokenizer(source.file(PIECES), segmenter)
    vocabulary = len(tokenizer.pieces())
    if vocabulary != len(embedding):
        raise PairscoreError(
            f"{PIECES} of {source.name} gives {vocabulary:,} ids, but the weights are for "
            f"{len(embedding):,}: it belongs to another model"
        )
    parameters = sum(weight.numel() for weight in weights.values())
    info = ModelInfo(source.name, source.revision, parameters, recipe.max_length, path="decoder")
    body = body_of(
        lambda: network_of(recipe, vocabulary), weights, source.name, settings.batch_tokens
    )
    return TreeModel(info, tokenizer, body, LinearHead(embedding))
