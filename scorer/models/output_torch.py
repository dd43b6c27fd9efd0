"""Runs the output layer as torch's matrix product, on a chunk of rows at a time."""

import copy
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.kernels.reference import in_chunks, typical_row
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models import split

_ALIGNMENT = 64  # words. With an odd vocabulary, cuBLAS would write misaligned rows of logits


def _sums_in_float32(device: torch.device, dtype: torch.dtype) -> bool:
    """Say whether a 16-bit product can return float32. cuBLAS refuses bfloat16 before Ampere."""
    if device.type != "cuda" or dtype.itemsize > 2:
        return False
    return dtype == torch.float16 or torch.cuda.get_device_capability(device)[0] >= 8


def _aligned(weight: Tensor) -> Tensor:
    missing = -len(weight) % _ALIGNMENT
    return functional.pad(weight, (0, 0, 0, missing)) if missing else weight.contiguous()


class TorchOutput:
    """Gives float32 logits in every dtype: bfloat16 would round GPT-2's by up to 0.25."""

    low_arithmetic = "float16"

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, centre: bool
    ) -> None:
        self.vocabulary = len(weight)
        self.bias = None if bias is None else bias.detach().float()
        self.weight_scale: float | None = None  # set in a float16 twin, whose states are float32
        if self.keeps_16_bits(weight.device, dtype):  # centring would round them a second time
            self.weight = _aligned(weight.to(dtype))
        else:
            self.weight = torch.empty(weight.shape, dtype=torch.float32, device=weight.device)
            self.weight.copy_(weight)
            if centre:
                self.weight -= typical_row(weight)

    @staticmethod
    def keeps_16_bits(device: torch.device, dtype: torch.dtype) -> bool:
        return _sums_in_float32(device, dtype)

    def low_precision(self) -> Self:
        twin = copy.copy(self)
        values, twin.weight_scale = split.float16_weight(self.weight, split=False)
        twin.weight = _aligned(values)
        return twin

    def rows(self, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        """Convert states to the weight's dtype. Return them, with any scale of their products."""
        if self.weight_scale is None:
            return hidden.to(self.weight.dtype).contiguous(), None
        values, scales = split.float16_rows(hidden, split=False)
        return values, scales * self.weight_scale

    def logits(self, hidden: Tensor) -> Tensor:
        states, scales = self.rows(hidden)
        if _sums_in_float32(states.device, states.dtype):
            padded = torch.mm(states, self.weight.T, out_dtype=torch.float32)
        else:
            padded = states.float() @ self.weight.float().T
        logits = padded[:, : self.vocabulary]
        if scales is not None:
            logits *= scales[:, None]
        if self.bias is not None:
            logits += self.bias
        return logits

    def scores(
        self,
        hidden: Tensor,
        rows: Tensor,
        targets: Tensor,
        wanted: Wanted[Tensor],
        scale: float,
        softcap: float | None,
    ) -> Scores[Tensor]:
        case = (hidden, rows, targets, wanted, scale, softcap)
        return in_chunks(self.logits, self.vocabulary, *case)
