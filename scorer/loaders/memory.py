"""Scores a transformers or peft model that its owner keeps in memory, and may go on changing."""

import contextlib
import dataclasses
import hashlib
import json
import logging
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
from pairscore.loaders import user_code
from pairscore.loaders.adapters import inner_model
from pairscore.loaders.bidirectional import bidirectional_model, unpacked_model
from pairscore.loaders.borrow import borrow, in_eval_mode
from pairscore.loaders.causal import causal_model
from pairscore.loaders.hooked import plain_model
from pairscore.loaders.module import caps_attention, describe, kind_of_object
from pairscore.loaders.packing import packed
from pairscore.loaders.source import brief, locate_tokenizer
from pairscore.loaders.tokenizer import load_tokenizer, tokenizer_of
from pairscore.models.base import Model, ModelInfo
from pairscore.models.budget import Budget, fit_budget
from pairscore.models.device import choose_device
from pairscore.models.linear import is_patched
from pairscore.models.plain import EVERY_LENGTH, PlainModel
from pairscore.models.precision import full_precision
from pairscore.models.readout import Readout, logits_head
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")
REVISION = "in memory"  # its weights may differ from one call to the next
_TOKENIZER_PARTS = ("normalizer", "pre_tokenizer", "post_processor", "encode_special_tokens")


def name_of(model: object) -> str:
    """Say where the object was loaded from, or else name its class."""
    module = unwrapped(model)
    return os.fspath(module.name_or_path) or type(module).__name__


class InMemoryModel:
    """Lends out a model of the object as it is now. The object itself is left as it was found."""

    def __init__(self, model: object, settings: ModelSettings, tokenizer_object: Any) -> None:
        self._model, self._settings, self._tokenizer_object = model, settings, tokenizer_object
        module, name = unwrapped(model), settings.model
        if settings.revision is not None:
            raise PairscoreError(f"{name} is in memory, so a revision does not apply to it")
        if settings.max_memory is not None:
            raise PairscoreError(f"{name} is in memory already, so max_memory does not apply to it")
        if user_code.is_library_class(type(module)) and module.get_output_embeddings() is None:
            raise PairscoreError(
                f"{type(module).__name__} has no language-model head; load the model with "
                "AutoModelForCausalLM, AutoModelForMaskedLM or AutoModelForSeq2SeqLM"
            )
        if getattr(module, "is_quantized", False):
            raise PairscoreError(f"{name} is quantized, and cannot be scored in memory")
        self._kind = kind_of_object(module)
        self._tokenizer_state = _tokenizer_state(tokenizer_object)
        self._saved_vocabulary: int | None = None  # of the files whose tokenizer we assume
        self._tokenizer = self._load_tokenizer(module)
        self._id, self._alteration = uuid.uuid4().hex, ""

    def _load_tokenizer(self, module: Any) -> Tokenizer:
        framed = self._kind != "causal"
        if self._tokenizer_object is not None:
            return tokenizer_of(self._tokenizer_object, module.config, framed)
        name = self._settings.tokenizer or os.fspath(module.name_or_path)
        if not name:
            raise PairscoreError(
                f"this {type(module).__name__} was not loaded from files; pass its tokenizer, as "
                "in Scorer(model, tokenizer=tokenizer)"
            )
        source = locate_tokenizer(name)
        tokenizer = load_tokenizer(source, self._settings, module.config, framed)
        if not self._settings.tokenizer and "config.json" in source.files:
            saved = json.loads(source.file("config.json").read_bytes())
            self._saved_vocabulary = (saved.get("text_config") or saved).get("vocab_size")
        source.keep_for_offline()
        return tokenizer

    def _follow_tokenizer(self, module: Any) -> None:
        """Take up the tokens that were added since the last call, or refuse if they are unknown."""
        if (state := _tokenizer_state(self._tokenizer_object)) != self._tokenizer_state:
            self._tokenizer, self._tokenizer_state = self._load_tokenizer(module), state
        saved = self._saved_vocabulary
        if saved and module.config.get_text_config().vocab_size != saved:
            raise PairscoreError(
                f"the vocabulary of {self._settings.model} was resized after it was loaded, so its "
                "saved tokenizer may lack tokens; pass yours, as in Scorer(model, tokenizer=...)"
            )

    @contextlib.contextmanager
    def lend(self) -> Iterator[tuple[ModelSettings, Model]]:
        """Yield the settings with the device filled in, and a model for this block and thread."""
        module = unwrapped(self._model)
        device = self._device(module)
        self._follow_tokenizer(module)
        self._notice_alteration(module)
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
            stack.enter_context(full_precision())
            if self._alteration:  # its owner's code may reach the object itself, even from a copy
                stack.enter_context(in_eval_mode(module))
            model = self._build(module, device)
            model.info = dataclasses.replace(model.info, revision=REVISION)
            yield dataclasses.replace(self._settings, device=str(device)), model

    def _device(self, module: Any) -> torch.device:
        """Return where the weights are now, unless another device was asked for."""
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

    def _notice_alteration(self, module: Any) -> None:
        assert isinstance(self._model, nn.Module)
        inner = set(module.modules())
        wrappers = [(name, part) for name, part in self._model.named_modules() if part not in inner]
        if hook := user_code.find_hook(wrappers):
            raise PairscoreError(
                f"pairscore runs the model inside this {type(self._model).__name__}, and {hook}. "
                f"Put that on the {type(module).__name__} itself"
            )
        known, self._alteration = self._alteration, user_code.find_alteration(module)
        if self._alteration and not known:
            message = "%s is scored one text at a time, by its own forward, since %s."
            log.warning(message, self._settings.model, self._alteration)

    def _build(self, module: Any, device: torch.device) -> Model:
        settings, tokenizer = self._settings, self._tokenizer
        dtype = getattr(torch, settings.dtype)

        def fresh() -> Any:
            return _plain_copy(module, device, dtype)

        # A probe's verdict is kept under the revision, so that changes with any module's settings.
        info = describe(module, settings.model, f"{self._id} {_fingerprint(module)}", self._kind)
        if self._alteration:
            runnable = module if _runs_as_it_is(module, device, dtype) else fresh()
            return self._unbatched(runnable, info)
        if self._kind != "causal":
            return bidirectional_model(fresh(), fresh, info, tokenizer, settings)
        if user_code.is_library_class(type(module)):
            return causal_model(fresh(), fresh, info, tokenizer, settings.batch_tokens)
        readout, _ = packed(Readout(fresh()), fresh)
        return plain_model(
            readout, info, tokenizer, fit_budget(readout.module, settings.batch_tokens)
        )

    def _unbatched(self, module: Any, info: ModelInfo) -> Model:
        """Score by the module's own logits, of one whole sequence at a time."""
        readout = Readout(module, logits_head(module))
        if self._kind == "causal":
            return PlainModel(info, self._tokenizer, readout, Budget(1), EVERY_LENGTH)
        return unpacked_model(readout, info, self._tokenizer, Budget(1), self._settings.method)


def _tokenizer_state(tokenizer: Any) -> str:
    """Describe what an owner may change in a tokenizer object."""
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return ""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    parts = [getattr(backend, name, None) for name in _TOKENIZER_PARTS]
    tokens = (len(tokenizer), tokenizer.added_tokens_decoder, tokenizer.special_tokens_map)
    return repr((*tokens, tokenizer.chat_template, parts))


def _fingerprint(module: nn.Module) -> str:
    """Hash the plain settings of each part, such as an attention's scale, and which have hooks."""
    plain = (bool, int, float, str, type(None))
    settings = [
        (
            [(k, v) for k, v in vars(part).items() if isinstance(v, plain) and k != "training"],
            is_patched(part),
        )
        for part in module.modules()
    ]
    return hashlib.sha256(repr(settings).encode()).hexdigest()


def unwrapped(model: Any) -> Any:
    """Return the transformers model inside torch.compile, data parallelism and peft."""
    if isinstance(model, transformers.PreTrainedModel):
        return model
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    if hasattr(model, "_orig_mod"):
        return unwrapped(model._orig_mod)
    peft = sys.modules.get("peft")  # it is slow to import, and whoever has its model has done so
    if peft is not None and isinstance(model, peft.PeftModel):
        return unwrapped(inner_model(model, "this PeftModel"))
    raise PairscoreError(
        "a model must be a name, a folder, or a model of transformers or peft, not "
        f"{type(model).__name__}"
    )


def _needs_eager(config: Any) -> bool:
    """Say whether its attention ignores a soft cap, or like FlashAttention takes only 16 bits."""
    own = config._attn_implementation or "eager"
    return (own == "sdpa" and caps_attention(config)) or "flash" in own or own == "flex_attention"


def _runs_as_it_is(module: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Say whether `_plain_copy` would change nothing but the mode."""
    floats = (weight for weight in module.parameters() if weight.is_floating_point())
    return (
        all((weight.device, weight.dtype) == (device, dtype) for weight in floats)
        and "_original_forward" not in vars(module)
        and module.config.model_type != "rwkv"
        and not _needs_eager(module.config)
    )


def _plain_copy(module: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Copy it around the same weights, without the settings that training gives a model."""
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
    if _needs_eager(copy.config):
        copy.set_attn_implementation("eager")
    return copy
