"""LFM2's mixer: a convolution over a few tokens, with a gate before it and one after."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import L, Mixer, project_out, wanted
from pairscore.models.parts.recurrences import convolve


@dataclass(frozen=True)
class ShortConvolution(Mixer[L]):
    linears = ("projection", "out")
    projection: L  # gives the first gate, the second, and the values
    out: L
    taps: Tensor  # [channels, taps]
    taps_bias: Tensor | None

    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        before, after, values = ops.product(x, self.projection).chunk(3, 1)
        mixed = convolve(pack, state, values.mul_(before), self.taps, self.taps_bias, silu=False)
        return project_out(ops, wanted(mixed.mul_(after), rows), self.out, pack, rows)

    def operations(self: "ShortConvolution[int]", nodes: int, depths: np.ndarray) -> int:
        third = self.projection // 3
        return 2 * (2 * third * nodes + (third + self.taps.numel() + self.out) * len(depths))
