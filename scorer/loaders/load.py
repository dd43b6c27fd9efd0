"""Picks a model's loader. A new kind is one module with `load`, and one branch here."""

from importlib import import_module
from typing import Any

import torch

from pairscore.errors import PairscoreError
from pairscore.loaders.checkpoint import Checkpoint, find_checkpoint
from pairscore.loaders.source import Source
from pairscore.models.base import Model
from pairscore.models.device import choose_device
from pairscore.models.precision import full_precision
from pairscore.settings import ModelSettings


def _kind(source: Source) -> str:
    files = source.files
    if source.gguf:
        return "pretrained"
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
        f"{source.name} holds no model: it has no config.json (transformers), adapter_config.json "
        "(peft), pairscore.json (pairscore train), .gguf file, or .pt file with dict.txt (fairseq)"
    )


def load_model(settings: ModelSettings, tokenizer_object: Any = None) -> Model:
    """Load a model. `tokenizer_object`, one of transformers', replaces its tokenizer."""
    choose_device(settings.device)  # a wrong name fails before any download
    return load_checkpoint(find_checkpoint(settings), settings, tokenizer_object)


@full_precision()  # the probes' verdicts outlast this process
def load_checkpoint(
    checkpoint: Checkpoint, settings: ModelSettings, tokenizer_object: Any = None
) -> Model:
    device, dtype = choose_device(settings.device), getattr(torch, settings.dtype)
    kind = _kind(checkpoint.weights)
    loader = import_module(f"pairscore.loaders.{kind}")  # only one of them needs transformers
    if kind == "pretrained":
        model = loader.load(checkpoint, settings, device, tokenizer_object)
    elif checkpoint.adapter or settings.tokenizer or tokenizer_object is not None:
        raise PairscoreError(
            f"{checkpoint.name} is not a transformers model, so it takes no adapter and no other "
            "tokenizer"
        )
    else:
        model = loader.load(checkpoint.weights, settings, device, dtype)
    checkpoint.keep_for_offline()
    return model
