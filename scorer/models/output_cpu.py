"""A model's output layer on CPUs, in float32 or in int16."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from pairscore.kernels import head_cpu, linear_int16
from pairscore.kernels.linear import Packed, linear, pack, unpack
from pairscore.kernels.linear_int16 import Int16Layer
from pairscore.kernels.quantize import quantize
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models.arithmetic_int16 import require_int16


@dataclass(frozen=True)
class CpuOutput:
    layer: Packed | Int16Layer
    scale: float
    softcap: float | None
    reduced_arithmetic: ClassVar[str] = "int16"

    @classmethod
    def of(
        cls, weight: Tensor, bias: Tensor | None, scale: float, softcap: float | None
    ) -> "CpuOutput":
        # A soft cap, unlike a softmax, is changed by a shift of all logits.
        return cls(pack(weight, bias, centre=not softcap), scale, softcap)

    def low_precision(self) -> "CpuOutput":
        require_int16()
        assert isinstance(self.layer, Packed)
        return replace(self, layer=linear_int16.pack(*unpack(self.layer)))

    def scores(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        case = (rows, targets, wanted)
        return head_cpu.fused_head(hidden, self.layer, *case, self.scale, self.softcap)

    def logits(self, hidden: Tensor) -> Tensor:
        if isinstance(self.layer, Packed):
            return linear(hidden.float(), self.layer)
        return linear_int16.product(quantize(hidden.float().contiguous()), self.layer)
