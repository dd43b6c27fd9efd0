"""Picks a model's loader. A new kind is one module with `load`, and one branch here."""

from importlib import import_module

import torch

from pairscore.errors import PairscoreError
from pairscore.loaders.source import Source, locate
from pairscore.models.base import Model
from pairscore.models.device import choose_device
from pairscore.settings import ModelSettings


def _kind(source: Source) -> str:
    files = source.files
    if source.path is not None and source.path.is_file():
        if source.path.suffix != ".pt":
            raise PairscoreError(f"{source.name} is a file; give the folder that holds the model")
        return "fairseq"
    if "pairscore.json" in files:
        return "trained"
    if "config.json" in files:
        return "pretrained"
    if "dict.txt" in files or any(name.endswith(".pt") for name in files):
        return "fairseq"
    raise PairscoreError(
        f"{source.name} holds no model: it has no config.json (transformers), pairscore.json "
        "(pairscore train) or checkpoint .pt with dict.txt (fairseq)"
    )


def load_model(settings: ModelSettings) -> Model:
    device = choose_device(settings.device)
    source = locate(settings)
    loader = import_module(f"pairscore.loaders.{_kind(source)}")
    return loader.load(source, settings, device, getattr(torch, settings.dtype))
