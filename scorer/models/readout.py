"""Splits a transformers model into its body and a head that our kernels can run."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from pairscore.errors import PairscoreError
from pairscore.models.base import ModelInfo
from pairscore.models.head import Head, LinearHead, LogitsHead
from pairscore.models.head_streamed import StreamedHead
from pairscore.models.linear import is_patched
from pairscore.models.streaming_tensor import Mapped

_OPTIONAL_INPUTS = ("use_cache", "position_ids")


class _Reached(Exception):
    """Carries the head's input out of the model's forward, before any logit is computed."""


def _stop(_module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    raise _Reached(inputs[0])


def agree(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> bool:
    """Say whether every row is the same, but for rounding in `dtype`."""
    tolerance = max(1e-3, 16 * torch.finfo(dtype).eps)
    errors = (ours.float() - theirs.float()).norm(dim=-1) / theirs.float().norm(dim=-1)
    return bool(errors.max() <= tolerance)


def _logits(module: Any, ids: Tensor | None, **inputs: Any) -> Tensor:
    """Call the model. Custom code is given an optional input only if its `forward` names it."""
    named = inspect.signature(type(module).forward).parameters
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    if not (is_open and type(module).__module__.startswith("transformers.")):
        inputs = {k: v for k, v in inputs.items() if k in named or k not in _OPTIONAL_INPUTS}
    output = module(input_ids=ids, **inputs) if "input_ids" in named else module(ids, **inputs)
    if isinstance(output, Mapping):
        return output["logits"]
    return output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)


def _trial_inputs(module: Any) -> dict[str, Any]:
    """Make two short rows that begin with the same two tokens."""
    ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 4]], device=module.device)
    inputs = {"ids": ids}
    if module.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids
    if "use_cache" in inspect.signature(type(module).forward).parameters:
        return inputs | {"use_cache": False}
    return inputs


@torch.inference_mode()
def trial_logits(module: Any) -> Tensor:
    """Return the logits that a model of any kind gives for two short rows."""
    try:
        return _logits(module, **_trial_inputs(module))
    except Exception as error:  # any model's code may fail in any way, and no path is left
        raise PairscoreError(
            f"the forward pass of {type(module).__name__} itself fails, under transformers "
            f"{transformers.__version__} and in {module.dtype}: {error!r:.300}"
        ) from error


@torch.inference_mode()
def logit_transform(module: Any) -> tuple[float, float | None] | None:
    """Find the scale and soft cap that turn the last linear layer's output into the logits.

    Return None if there are none. One setting's name means different things in different models,
    so each reading is tried.
    """
    layer = module.get_output_embeddings()
    if type(layer) is not nn.Linear or is_patched(layer):
        return None
    raw: list[Tensor] = []
    with layer.register_forward_hook(lambda _m, _i, output: raw.append(output.float().clone())):
        logits = trial_logits(module).float()
    if len(raw) != 1 or raw[0].shape != logits.shape:
        return None
    config = module.config.get_text_config()
    names = ("logit_scale", "logits_scaling", "lm_head_multiplier")
    factors = [value for name in names if (value := getattr(config, name, None))]
    names = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
    caps = [value for name in names if (value := getattr(config, name, None))]

    def error(reading: tuple[float, float | None]) -> float:
        scaled, cap = raw[0] * reading[0], reading[1]
        return float(((cap * torch.tanh(scaled / cap) if cap else scaled) - logits).abs().max())

    scales = [*factors, *(1 / factor for factor in factors), 1.0]
    best = min(((scale, cap) for scale in scales for cap in [*caps, None]), key=error)
    rounding = 8 * torch.finfo(module.dtype).eps * float(logits.abs().max())
    return best if error(best) <= rounding else None


def logits_head(module: Any) -> LogitsHead:
    """Make the head that takes the module's own logits."""
    return LogitsHead(trial_logits(module).shape[-1], module.dtype)


def _head_of(module: Any) -> Head:
    if (transform := logit_transform(module)) is None:
        return logits_head(module)
    layer, (scale, softcap) = module.get_output_embeddings(), transform
    if isinstance(layer.weight, Mapped):  # the model does not fit in memory
        where = {"device": module.device, "dtype": module.dtype}
        return StreamedHead(layer.weight, layer.bias, scale=scale, softcap=softcap, **where)
    return LinearHead(layer.weight, layer.bias, scale=scale, softcap=softcap)


class Readout:
    """Holds a module and its head: `head(states(...))` gives the log probabilities.

    The states are the input of its last linear layer. If its logits are not a function of that
    layer which we know, they are the logits themselves.
    """

    def __init__(self, module: Any, head: Head | None = None) -> None:
        self.module, self.head = module, head or _head_of(module)
        is_replaced = not isinstance(self.head, LogitsHead)
        self.head_layer: nn.Module | None = module.get_output_embeddings() if is_replaced else None

    def states(self, ids: Tensor | None, **inputs: Any) -> Tensor:
        """Return states [rows * length, size] for ids [rows, length]."""
        layer = self.head_layer
        try:
            with layer.register_forward_pre_hook(_stop) if layer else nullcontext():
                found = _logits(self.module, ids, **inputs)
        except _Reached as reached:
            found = reached.args[0]
        return found.flatten(0, -2)

    @torch.inference_mode()
    def trial_states(self) -> Tensor:
        """Return the states of two short rows that begin with the same two tokens."""
        return self.states(**_trial_inputs(self.module))

    @torch.inference_mode()
    def counts_later_tokens(self) -> bool:
        """Say whether a token's state depends on how many follow it, as it does in ProphetNet."""
        ids = torch.arange(4, 12, device=self.module.device)[None]

        def states(row: Tensor) -> Tensor:
            if self.module.config.is_encoder_decoder:
                return self.states(ids, decoder_input_ids=row, use_cache=False)
            return self.states(row, use_cache=False)

        return not agree(states(ids[:, :-1]), states(ids)[:-1], self.module.dtype)

    def identity(self, info: ModelInfo) -> tuple[object, ...]:
        """List everything that a check of this model depends on."""
        versions = (torch.__version__, transformers.__version__)
        return (info.revision, self.module.device.type, self.module.dtype, *versions)
