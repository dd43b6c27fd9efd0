"""Runs the output layer on CPUs, on our tiles: in float32 or in int16."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from pairscore.kernels import head_cpu, linear_int16
from pairscore.kernels.linear import Packed, linear
from pairscore.kernels.linear_int16 import Int16Layer
from pairscore.kernels.quantize import quantize
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models.arithmetic_int16 import require_int16


@dataclass(frozen=True)
class CpuOutput:
    layer: Packed | Int16Layer
    low_arithmetic: ClassVar[str] = "int16"

    def low_precision(self) -> "CpuOutput":
        require_int16()
        assert isinstance(self.layer, Packed)
        return CpuOutput(linear_int16.repack(self.layer))

    def logits(self, hidden: Tensor) -> Tensor:
        if isinstance(self.layer, Packed):
            return linear(hidden.float(), self.layer)
        return linear_int16.product(quantize(hidden.float().contiguous()), self.layer)

    def scores(
        self,
        hidden: Tensor,
        rows: Tensor,
        targets: Tensor,
        wanted: Wanted[Tensor],
        scale: float,
        softcap: float | None,
    ) -> Scores[Tensor]:
        return head_cpu.fused_head(hidden, self.layer, rows, targets, wanted, scale, softcap)
