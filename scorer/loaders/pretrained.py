"""Loads a transformers model and its tokenizer, and hands them to the causal or masked scorer."""

from typing import Any

import torch

from pairscore.loaders.adapters import require_peft
from pairscore.loaders.bidirectional import bidirectional_model
from pairscore.loaders.causal import causal_model
from pairscore.loaders.checkpoint import Checkpoint
from pairscore.loaders.module import describe, kind_of, load_module, read_config
from pairscore.loaders.quiet import loading
from pairscore.loaders.tokenizer import load_tokenizer, tokenizer_of
from pairscore.models.base import Model
from pairscore.settings import ModelSettings


def load(
    checkpoint: Checkpoint,
    settings: ModelSettings,
    device: torch.device,
    dtype: torch.dtype,
    tokenizer_object: Any = None,
) -> Model:
    """`tokenizer_object`, one of transformers', takes the place of the checkpoint's tokenizer."""
    if checkpoint.adapter is not None:
        require_peft(checkpoint.adapter)
    config = read_config(checkpoint.weights, settings)
    kind = kind_of(config, settings.method, checkpoint.name)
    masked = kind != "causal"
    if tokenizer_object is None:
        tokenizer = load_tokenizer(checkpoint.tokenizer, settings, config, masked)
    else:
        tokenizer = tokenizer_of(tokenizer_object, config, masked)

    def fresh() -> Any:
        module = load_module(checkpoint, config, settings, dtype)
        with loading(checkpoint.weights, "weights"):
            return module.to(device).eval().requires_grad_(False)

    module = fresh()
    info = describe(module, checkpoint.name, checkpoint.revision, kind)
    if kind != "causal":
        return bidirectional_model(module, fresh, info, tokenizer, settings)
    return causal_model(module, fresh, info, tokenizer, settings.batch_tokens)
