"""From hidden states to log probabilities, by the best kernel that the device has."""

import copy
from typing import Protocol

import torch
from torch import Tensor

from pairscore.kernels.reference import in_chunks
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models import device as devices
from pairscore.models.base import NoLowPrecision
from pairscore.models.output_cpu import CpuOutput
from pairscore.models.output_gpu import GpuOutput

_TOP_K_IN_TILES = 32  # a longer list is sorted out faster from a few rows of logits at a time


class Head(Protocol):
    vocabulary: int
    arithmetic: str

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        """As `kernels.reference.log_softmax_gather`, but from hidden states [rows, size]."""


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class LogitsHead:
    """For a model that must compute its own logits: they arrive in place of hidden states."""

    def __init__(self, vocabulary: int, dtype: torch.dtype) -> None:
        self.vocabulary, self.arithmetic = vocabulary, _name(dtype)

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        return in_chunks(Tensor.float, self.vocabulary, hidden, rows, targets, wanted)


class LinearHead:
    """Logits are `softcap * tanh(scale * (hidden @ weight.T + bias) / softcap)`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        scale: float = 1.0,
        softcap: float | None = None,
    ) -> None:
        self.vocabulary, self.size = weight.shape
        self.arithmetic, self._scale, self._softcap = _name(weight.dtype), scale, softcap
        kind = CpuOutput if devices.backend(weight.device) == "numba" else GpuOutput
        self.output: CpuOutput | GpuOutput = kind.of(weight.detach(), bias, scale, softcap)

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        if wanted.top_k > _TOP_K_IN_TILES:
            case = (hidden, rows, targets, wanted)
            return in_chunks(self.logits, self.vocabulary, *case, self._scale, self._softcap)
        return self.output.scores(hidden, rows, targets, wanted)

    def logits(self, hidden: Tensor) -> Tensor:
        """In float32, before the scale and the cap. Each row may be shifted by a constant."""
        return self.output.logits(hidden)

    def low_precision(self) -> "LinearHead":
        if self.arithmetic != "float32":
            raise NoLowPrecision(f"the model already runs in {self.arithmetic}")
        twin = copy.copy(self)
        try:
            twin.output = self.output.low_precision()
        except (torch.OutOfMemoryError, MemoryError):
            raise NoLowPrecision("there is no memory for 16-bit weights as well") from None
        twin.arithmetic = twin.output.reduced_arithmetic
        return twin
