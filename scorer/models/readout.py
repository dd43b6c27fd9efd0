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
    """Whether every row is the same, but for rounding in `dtype`."""
    tolerance = max(1e-3, 16 * torch.finfo(dtype).eps)
    errors = (ours.float() - theirs.float()).norm(dim=-1) / theirs.float().norm(dim=-1)
    return bool(errors.max() <= tolerance)


def _own_logits(module: Any, ids: Tensor) -> Tensor:
    try:
        return module(input_ids=ids).logits
    except Exception as error:  # any model's code may fail in any way, and no path is left
        raise PairscoreError(
            f"the forward pass of {type(module).__name__} itself fails, under transformers "
            f"{transformers.__version__} and in {module.dtype}: {error!r:.300}"
        ) from error


def _work_after_head(
    module: Any, layer: nn.Linear, ids: Tensor
) -> tuple[float, float | None] | None:
    """The scale and soft cap that turn the layer's output into the model's logits, if any do.

    One setting's name means different things in different models, so each reading is tried.
    """
    raw: list[Tensor] = []
    with layer.register_forward_hook(lambda _m, _i, output: raw.append(output.float().clone())):
        logits = _own_logits(module, ids).float()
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


class Readout:
    """`head(states(...))` gives the model's log probabilities.

    The states are the input of its last linear layer. If its logits are not a function of that
    layer which we know, they are the logits themselves.
    """

    def __init__(self, module: Any) -> None:
        self.module = module
        self.head: Head
        self._layer: nn.Module | None = None  # the head's, if our kernels take its place
        layer, ids = module.get_output_embeddings(), torch.tensor([[5, 6]], device=module.device)
        is_plain = type(layer) is nn.Linear and not is_patched(layer)
        with torch.inference_mode():
            after = _work_after_head(module, layer, ids) if is_plain else None
            if after is None:
                self.head = LogitsHead(_own_logits(module, ids).shape[-1], module.dtype)
                return
        self.head = LinearHead(layer.weight, layer.bias, scale=after[0], softcap=after[1])
        self._layer = layer

    def states(self, ids: Tensor, **inputs: Any) -> Tensor:
        """Return states [rows * length, size] for ids [rows, length]."""
        try:
            with self._layer.register_forward_pre_hook(_stop) if self._layer else nullcontext():
                found = self.module(input_ids=ids, **inputs).logits
        except _Reached as reached:
            found = reached.args[0]
        return found.flatten(0, -2)

    def identity(self, info: ModelInfo) -> tuple[object, ...]:
        """Everything that a check of this model depends on."""
        versions = (torch.__version__, transformers.__version__)
        return (info.revision, self.module.device.type, self.module.dtype, *versions)
