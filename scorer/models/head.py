"""Turns hidden states into log probabilities, by the best kernel that the device has."""

import copy
from typing import Protocol

import torch
from torch import Tensor

from pairscore.kernels import linear_int16
from pairscore.kernels.linear import pack
from pairscore.kernels.reference import in_chunks, typical_row
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models import device as devices
from pairscore.models import kernel_choice
from pairscore.models.arithmetic_int16 import require_int16
from pairscore.models.base import NoLowPrecision
from pairscore.models.output_cpu import CpuOutput
from pairscore.models.output_gpu import GpuOutput
from pairscore.models.output_torch import TorchOutput
from pairscore.models.precision import name_of

Output = CpuOutput | TorchOutput
_TOP_K_IN_TILES = 32  # a longer list is sorted out faster from a few rows of logits at a time


class Head(Protocol):
    vocabulary: int
    arithmetic: str

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        """Do as `kernels.reference.log_softmax_gather`, but from hidden states [rows, size].

        The logits are divided by `wanted.temperature` first.
        """


class LogitsHead:
    """Serves a model that must compute its own logits: they arrive in place of hidden states."""

    def __init__(self, vocabulary: int, dtype: torch.dtype) -> None:
        self.vocabulary, self.arithmetic = vocabulary, name_of(dtype)

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        case = (hidden, rows, targets, wanted, *wanted.tempered(1.0, None))
        return in_chunks(Tensor.float, self.vocabulary, *case)


def output_layer(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, centre: bool) -> Output:
    """Convert a linear layer for the kernels of its device. `centre` takes off `typical_row`."""
    if kernel_choice.uses_tile(weight.device, "head"):
        return CpuOutput(pack(weight, bias, less=typical_row(weight) if centre else None))
    kind = GpuOutput if devices.backend(weight.device) == "triton" else TorchOutput
    return kind(weight, bias, dtype, centre)


def _low_precision(output: Output) -> Output:
    if isinstance(output, TorchOutput) and devices.backend(output.weight.device) == "numba":
        require_int16()
        return CpuOutput(linear_int16.pack(output.weight, output.bias))
    return output.low_precision()


class LinearHead:
    """Has the logits `softcap * tanh(scale * (hidden @ weight.T + bias) / softcap)`.

    `dtype` is that of the run, if the weight is stored in another.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        scale: float = 1.0,
        softcap: float | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        dtype, (self.vocabulary, self.size) = dtype or weight.dtype, weight.shape
        self.arithmetic, self._scale, self._softcap = name_of(dtype), scale, softcap
        # A soft cap, unlike a softmax, is changed by a shift of all logits.
        self.output = output_layer(weight.detach(), bias, dtype, centre=not softcap)

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        case = (hidden, rows, targets, wanted, *wanted.tempered(self._scale, self._softcap))
        if wanted.top_k > _TOP_K_IN_TILES:
            return in_chunks(self.logits, self.vocabulary, *case)
        return self.output.scores(*case)

    def logits(self, hidden: Tensor) -> Tensor:
        """Return float32 logits, before the scale and the cap. A row may be shifted as a whole."""
        return self.output.logits(hidden)

    def low_precision(self) -> "LinearHead":
        if self.arithmetic != "float32":
            raise NoLowPrecision(f"the model already runs in {self.arithmetic}")
        twin = copy.copy(self)
        try:
            twin.output = _low_precision(self.output)
        except (torch.OutOfMemoryError, MemoryError):
            raise NoLowPrecision("there is no memory for 16-bit weights as well") from None
        twin.arithmetic = twin.output.low_arithmetic
        return twin
