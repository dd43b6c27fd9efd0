"""Loads a fairseq language model without fairseq: a checkpoint, `dict.txt` and SentencePiece."""

import argparse
import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.loaders import pickles
from pairscore.loaders.network import body_of
from pairscore.loaders.source import Source
from pairscore.models.adaptive import AdaptiveHead
from pairscore.models.base import Model, ModelInfo
from pairscore.models.head import Head, LinearHead
from pairscore.models.tree import TreeModel
from pairscore.networks.fairseq import translate
from pairscore.networks.lstm import Lstm, LstmShape
from pairscore.networks.transformer import Transformer
from pairscore.settings import ModelSettings
from pairscore.tokens.fairseq import fairseq_tokenizer, read_dictionary

log = logging.getLogger("pairscore")


def load(
    source: Source, settings: ModelSettings, device: torch.device, dtype: torch.dtype
) -> Model:
    checkpoint, dictionary, pieces = _files(source)
    symbols = read_dictionary(dictionary)
    options, state = _read(checkpoint, settings.allow_pickle)
    try:
        found = translate(options, state)
    except PairscoreError as error:
        raise PairscoreError(f"cannot load {checkpoint}: {error}") from None
    if len(symbols) != found.shape.vocabulary:
        raise PairscoreError(
            f"{dictionary} does not fit {checkpoint.name}: with the four special symbols it has "
            f"{len(symbols):,}, and the weights are for {found.shape.vocabulary:,}"
        )
    tokenizer = fairseq_tokenizer(symbols, pieces, settings, bool(options.get("add_bos_token")))

    # Copies, once for each tensor: a run in progress may overwrite the mapped file.
    move: Callable[[Tensor], Tensor] = functools.cache(lambda t: t.to(device, dtype, copy=True))
    head: Head
    if found.tails:
        head = AdaptiveHead(move(found.output), [(move(a), move(b)) for a, b in found.tails])
    else:
        head = LinearHead(
            move(found.output), None if found.output_bias is None else move(found.output_bias)
        )
    weights = {key: move(value) for key, value in found.weights.items()}
    shape = found.shape
    body = body_of(
        lambda: Lstm(shape) if isinstance(shape, LstmShape) else Transformer(shape),
        weights,
        str(checkpoint),
        settings.batch_tokens,
    )
    info = ModelInfo(
        source.name, source.revision, found.parameters, found.max_length, path="decoder"
    )
    return TreeModel(info, tokenizer, body, head)


def _files(source: Source) -> tuple[Path, Path, Path]:
    """Find the checkpoint, the dictionary and the SentencePiece model."""
    named = [source.path.name] if source.path is not None and source.path.is_file() else []
    checkpoints = named or sorted(name for name in source.files if name.endswith(".pt"))
    pieces = sorted(name for name in source.files if name.endswith(".model"))
    needs = {
        "checkpoint (.pt)": checkpoints,
        "dict.txt": "dict.txt" in source.files,
        "SentencePiece model (.model)": pieces,
    }
    if missing := [what for what, found in needs.items() if not found]:
        place = f"the folder of {source.name}" if named else source.name
        raise PairscoreError(
            f"{place} has no {' and no '.join(missing)}, which fairseq models need"
        )
    if len(pieces) > 1:
        raise PairscoreError(
            f"there are several SentencePiece models with {source.name} ({', '.join(pieces)}); "
            "keep only the one that its text was encoded with"
        )
    if len(checkpoints) > 1:
        usual = [
            name for name in ("checkpoint_best.pt", "checkpoint_last.pt") if name in checkpoints
        ]
        if not usual:
            raise PairscoreError(
                f"{source.name} has {len(checkpoints)} checkpoints; name one of them, as in "
                f"-m {Path(source.name) / checkpoints[-1]}"
            )
        log.info("Of the %d checkpoints in %s, using %s.", len(checkpoints), source.name, usual[0])
        checkpoints = [usual[0]]
    return source.file(checkpoints[0]), source.file("dict.txt"), source.file(pieces[0])


def _read(path: Path, allow_pickle: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read a checkpoint's settings and tensors, unsafely only if nothing else will do."""
    try:
        return _parts(pickles.read_safely(path), path)
    except pickles.NeedsPickle:
        if not allow_pickle:
            raise
    return _parts(pickles.read_unsafely(path), path)


def _parts(stored: Any, path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    stored = stored if isinstance(stored, Mapping) else {}
    state = stored.get("model")
    if not isinstance(state, Mapping) or (stored.get("args") is None and stored.get("cfg") is None):
        raise PairscoreError(
            f"{path} is not a fairseq checkpoint: it lacks `model`, or `args` and `cfg`"
        )

    def section(value: Any) -> dict[str, Any]:
        if isinstance(value, pickles.Opaque):
            raise pickles.NeedsPickle(
                f"{path} keeps its settings in objects that cannot be loaded safely. "
                + pickles.ADVICE
            )
        if isinstance(value, argparse.Namespace):
            return vars(value)
        return dict(value) if isinstance(value, Mapping) else {}

    if stored.get("args") is not None:
        options = section(stored["args"])
    else:
        # From 0.11. The model's copy of a task's setting may be only a reference, as `${task.x}`.
        config = section(stored["cfg"])
        model = section(config.get("model"))
        task = {k: v for k, v in section(config.get("task")).items() if k not in ("_name", "arch")}
        options = task | {k: v for k, v in model.items() if not str(v).startswith("${")}
    if odd := [key for key, value in state.items() if not isinstance(value, Tensor)]:
        raise PairscoreError(f"{path} is not a plain checkpoint: {odd[0]} is not a tensor")
    return options, dict(state)
