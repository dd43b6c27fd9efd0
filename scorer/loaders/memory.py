"""A transformers or peft model that its owner keeps in memory, and may go on training."""

import contextlib
import dataclasses
import os
import sys
import types
import uuid
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
import transformers
from torch import nn

from pairscore.errors import PairscoreError
from pairscore.loaders.adapters import inner_model
from pairscore.loaders.borrow import borrow
from pairscore.loaders.causal import causal_model
from pairscore.loaders.masked import masked_model
from pairscore.loaders.module import caps_attention, describe, is_masked, refuse_encoder_decoder
from pairscore.loaders.source import brief, locate_tokenizer
from pairscore.loaders.tokenizer import load_tokenizer, tokenizer_of
from pairscore.models.base import Model
from pairscore.models.device import choose_device, full_precision
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Tokenizer

REVISION = "in memory"  # its weights may differ from one call to the next


def name_of(model: object) -> str:
    """Where the object was loaded from, or else its class."""
    module = _unwrapped(model)
    return os.fspath(module.name_or_path) or type(module).__name__


class InMemoryModel:
    """Lends out a model of the object's current weights. The object itself is only read."""

    def __init__(self, model: object, settings: ModelSettings, tokenizer_object: Any) -> None:
        self._model, self._settings = model, settings
        module, name = _unwrapped(model), settings.model
        if settings.revision is not None:
            raise PairscoreError(f"{name} is in memory, so a revision does not apply to it")
        refuse_encoder_decoder(module.config, name)
        if module.get_output_embeddings() is None:
            raise PairscoreError(
                f"{type(module).__name__} has no language-model head; load the model with "
                "AutoModelForCausalLM or AutoModelForMaskedLM"
            )
        if getattr(module, "is_quantized", False):
            raise PairscoreError(f"{name} is quantized, and cannot be scored in memory")
        self._masked = is_masked(module.config)
        self._tokenizer = self._load_tokenizer(module, tokenizer_object)
        self._id = uuid.uuid4().hex

    def _load_tokenizer(self, module: Any, tokenizer_object: Any) -> Tokenizer:
        if tokenizer_object is not None:
            return tokenizer_of(tokenizer_object, module.config, self._masked)
        name = self._settings.tokenizer or os.fspath(module.name_or_path)
        if not name:
            raise PairscoreError(
                f"this {type(module).__name__} was not loaded from files; pass its tokenizer, as "
                "in Scorer(model, tokenizer=tokenizer)"
            )
        source = locate_tokenizer(name)
        tokenizer = load_tokenizer(source, self._settings, module.config, self._masked)
        source.keep_for_offline()
        return tokenizer

    @contextlib.contextmanager
    def lend(self) -> Iterator[tuple[ModelSettings, Model]]:
        """The settings with the device filled in, and a model to run in this block and thread."""
        module = _unwrapped(self._model)
        device = self._device(module)
        with torch.random.fork_rng([device] if device.type == "cuda" else []), full_precision():
            settings = dataclasses.replace(self._settings, device=str(device))
            yield settings, self._build(module, device)

    def _device(self, module: Any) -> torch.device:
        """Where the weights are now, unless another device was asked for."""
        devices = {weight.device for weight in module.parameters()}
        if any(device.type == "meta" for device in devices):
            raise PairscoreError(f"some weights of {self._settings.model} are not in memory")
        if self._settings.device != "auto":
            return choose_device(self._settings.device)
        if len(devices) > 1:
            raise PairscoreError(
                f"{self._settings.model} lies on several devices; name one with `device=`"
            )
        return choose_device(str(devices.pop()))

    def _build(self, module: Any, device: torch.device) -> Model:
        def fresh() -> Any:
            return _plain_copy(module, device, getattr(torch, self._settings.dtype))

        # A probe's verdict is kept under the revision. It holds until the owner's hooks change.
        hooks = [[*part._forward_pre_hooks, *part._forward_hooks] for part in module.modules()]
        info = describe(module, self._settings.model, f"{self._id} {hooks}", self._masked)
        build = masked_model if self._masked else causal_model
        model = build(fresh(), fresh, info, self._tokenizer, self._settings.batch_tokens)
        model.info = dataclasses.replace(model.info, revision=REVISION)
        return model


def _unwrapped(model: Any) -> Any:
    """The transformers model inside the wrappers of torch.compile, data parallelism and peft."""
    if isinstance(model, transformers.PreTrainedModel):
        return model
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if hasattr(model, "_orig_mod"):
        return _unwrapped(model._orig_mod)
    peft = sys.modules.get("peft")  # it is slow to import, and whoever has its model has done so
    if peft is not None and isinstance(model, peft.PeftModel):
        return _unwrapped(inner_model(model, "this PeftModel"))
    raise PairscoreError(
        "a model must be a name, a folder, or a model of transformers or peft, not "
        f"{type(model).__name__}"
    )


def _plain_copy(module: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """A copy around the same weights, without the settings that training gives a model."""
    try:
        copy = borrow(module, device, dtype)
    except TypeError as error:  # as for an open file or a lock
        raise PairscoreError(
            f"{name_of(module)} has an attribute or a hook that cannot be copied: {brief(error)}"
        ) from error
    # For mixed precision, accelerate and the Trainer wrap the forward pass in autocast.
    if "_original_forward" in vars(copy):
        copy.forward = copy._original_forward
    # After `part.forward = torch.compile(part.forward)`, the copy would still run the original.
    for part, copied in zip(module.modules(), copy.modules(), strict=True):
        compiled: Any = getattr(vars(copied).get("forward"), "_torchdynamo_orig_callable", None)
        if getattr(compiled, "__self__", None) is part:
            copied.forward = types.MethodType(compiled.__func__, copied)
    if copy.config.model_type == "rwkv":  # in eval mode, it divides some of its weights in place
        copy = deepcopy(copy)
    # FlashAttention takes only 16 bits.
    if caps_attention(copy.config) or copy.config._attn_implementation not in ("sdpa", "eager"):
        copy.set_attn_implementation("eager")
    return copy
