"""Splits a transformers model into its body and a head that our kernels can run."""

from contextlib import nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from pairscore.errors import PairscoreError
from pairscore.models.base import ModelInfo
from pairscore.models.head import Head, LinearHead, LogitsHead
from pairscore.models.linear import is_patched


class _Reached(Exception):
    """Carries the head's input out of the model's forward, before any logit is computed."""


def _stop(_module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    raise _Reached(inputs[0])


def agree(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> bool:
    """Say whether every row is the same, but for rounding in `dtype`."""
    tolerance = max(1e-3, 16 * torch.finfo(dtype).eps)
    errors = (ours.float() - theirs.float()).norm(dim=-1) / theirs.float().norm(dim=-1)
    return bool(errors.max() <= tolerance)


@torch.inference_mode()
def _own_logits(module: Any) -> Tensor:
    try:
        return module(input_ids=torch.tensor([[5, 6]], device=module.device)).logits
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
        logits = _own_logits(module).float()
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


def _head_of(module: Any) -> Head:
    if (transform := logit_transform(module)) is None:
        return LogitsHead(_own_logits(module).shape[-1], module.dtype)
    layer, (scale, softcap) = module.get_output_embeddings(), transform
    return LinearHead(layer.weight, layer.bias, scale=scale, softcap=softcap)


class Readout:
    """Holds a module and its head: `head(states(...))` gives the log probabilities.

    The states are the input of its last linear layer. If its logits are not a function of that
    layer which we know, they are the logits themselves.
    """

    def __init__(self, module: Any, head: Head | None = None) -> None:
        self.module, self.head = module, head or _head_of(module)
        # The layer whose place the head takes.
        self._layer = None if isinstance(self.head, LogitsHead) else module.get_output_embeddings()

    def states(self, ids: Tensor, **inputs: Any) -> Tensor:
        """Return states [rows * length, size] for ids [rows, length]."""
        try:
            with self._layer.register_forward_pre_hook(_stop) if self._layer else nullcontext():
                found = self.module(input_ids=ids, **inputs).logits
        except _Reached as reached:
            found = reached.args[0]
        return found.flatten(0, -2)

    def identity(self, info: ModelInfo) -> tuple[object, ...]:
        """List everything that a check of this model depends on."""
        versions = (torch.__version__, transformers.__version__)
        return (info.revision, self.module.device.type, self.module.dtype, *versions)
