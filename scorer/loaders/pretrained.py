"""Loads a transformers model and its tokenizer, and chooses how the model runs."""

from dataclasses import replace
from typing import Any

import torch

from pairscore.loaders.adapters import adapted, require_peft
from pairscore.loaders.allowance import allowance
from pairscore.loaders.bidirectional import bidirectional_model
from pairscore.loaders.causal import decoder_model
from pairscore.loaders.checkpoint import Checkpoint
from pairscore.loaders.hooked import hooked_model
from pairscore.loaders.module import describe, kind_of
from pairscore.loaders.offload import place
from pairscore.loaders.quiet import loading
from pairscore.loaders.tokenizer import load_tokenizer, tokenizer_of
from pairscore.loaders.weights import ModuleLoader, to_device
from pairscore.models.base import Model
from pairscore.models.budget import fit_budget
from pairscore.models.readout import Readout
from pairscore.settings import ModelSettings


def load(
    checkpoint: Checkpoint,
    settings: ModelSettings,
    device: torch.device,
    tokenizer_object: Any = None,
) -> Model:
    """Load the model. `tokenizer_object`, one of transformers', replaces its tokenizer."""
    if checkpoint.adapter is not None:
        require_peft(checkpoint.adapter)
    loader = ModuleLoader(checkpoint.weights, settings)
    config, name = loader.config, checkpoint.name
    kind = kind_of(config, settings.method, name)
    if loader.gguf and tokenizer_object is None and settings.tokenizer is None:
        with loading(checkpoint.weights, "tokenizer"):
            tokenizer_object = loader.gguf.tokenizer()
    if tokenizer_object is None:
        tokenizer = load_tokenizer(checkpoint.tokenizer, settings, config, kind != "causal")
    else:
        tokenizer = tokenizer_of(tokenizer_object, config, kind != "causal")

    def mapped() -> Any:
        with loading(
            checkpoint.adapter or checkpoint.weights, "adapter" if checkpoint.adapter else "weights"
        ):
            if checkpoint.adapter is None:
                return to_device(loader.load(), device)
            module = adapted(loader, checkpoint.adapter, checkpoint.revision)
            return to_device(module.eval().requires_grad_(False), device)

    module = mapped()
    info = describe(module, name, checkpoint.revision, kind)
    info = replace(info, quantization=loader.quantization)
    limit, tokens = allowance(device, settings.max_memory), settings.batch_tokens
    if kind == "causal" and (model := decoder_model(module, info, tokenizer, tokens, limit)):
        return loader.files.guarding(model)

    def fresh() -> Any:
        place(another := mapped(), limit, name, batch)
        return another

    batch = fit_budget(module, tokens).tokens
    info = replace(info, placement=place(module, limit, name, batch))
    if kind == "causal":
        return loader.files.guarding(hooked_model(Readout(module), fresh, info, tokenizer, tokens))
    return loader.files.guarding(bidirectional_model(module, fresh, info, tokenizer, settings))
