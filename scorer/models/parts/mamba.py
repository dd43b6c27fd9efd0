"""Mamba 2, the recurrent mixer of Granite's, Nemotron's and Bamba's hybrids."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import L, Mixer, project_out, wanted
from pairscore.models.parts.recurrences import convolve, state_space
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class Mamba(Mixer[L]):
    linears = ("projection", "out")
    projection: L  # gives a gate, then x, B and C, then each head's step
    out: L
    taps: Tensor  # [channels, taps] of the convolution of x, B and C
    taps_bias: Tensor | None
    groups: int  # of heads that share B and C
    decay_rate: Tensor  # [heads], negative: A
    step_bias: Tensor
    step_limits: tuple[float, float]
    skip: Tensor  # [heads]: D
    norm: Norm  # of each group of the gated result, with a gain of ones
    gain: Tensor  # of the whole result

    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        heads, width = len(self.decay_rate), len(self.gain)
        gate, xbc, step = ops.product(x, self.projection).split([width, len(self.taps), heads], 1)
        xbc = convolve(pack, state, xbc, self.taps, self.taps_bias, silu=True)
        values = xbc[:, :width].unflatten(1, (heads, -1))
        b, c = xbc[:, width:].unflatten(1, (2, self.groups, -1)).unbind(1)
        step = functional.softplus(step + self.step_bias).clamp_(*self.step_limits)
        scanned = wanted(state_space(pack, state, values, step, self.decay_rate, b, c), rows)

        mixed = torch.addcmul(scanned, wanted(values, rows), self.skip[:, None]).flatten(1)
        mixed *= functional.silu(wanted(gate, rows), inplace=True)
        normed = ops.normalize(mixed.view(-1, len(self.norm.gain)), self.norm).view_as(mixed)
        return project_out(ops, normed.mul_(self.gain), self.out, pack, rows)

    def operations(self: "Mamba[int]", nodes: int, depths: np.ndarray) -> int:
        heads, width = len(self.decay_rate), len(self.gain)
        gate = self.projection * width // (width + len(self.taps) + heads)
        state = width * (len(self.taps) - width) // (2 * self.groups)  # updated, and then read
        for_all = self.projection - gate + self.taps.numel() + state
        return 2 * (for_all * nodes + (gate + state + self.out) * len(depths))
