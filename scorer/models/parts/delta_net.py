"""Gated DeltaNet, the recurrent mixer of Qwen3-Next and Qwen3.5."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import L, Mixer, project_out, wanted
from pairscore.models.parts.recurrences import convolve, delta_rule
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class DeltaNet(Mixer[L]):
    linears = ("projection", "out")
    projection: L  # gives the queries, keys and values, a gate, and each head's beta and step
    out: L
    taps: Tensor  # [channels, taps] of the convolution of queries, keys and values
    key_heads: int
    key_size: int
    decay_rate: Tensor  # [heads], negative
    step_bias: Tensor
    norm: Norm  # of each head's result

    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        heads, size = len(self.decay_rate), len(self.norm.gain)
        widths = [len(self.taps), heads * size, heads, heads]
        qkv, gate, beta, step = ops.product(x, self.projection).split(widths, 1)
        qkv = convolve(pack, state, qkv, self.taps, None, silu=True)
        qk = qkv[:, : -heads * size].unflatten(1, (2, self.key_heads, self.key_size))
        v = qkv[:, -heads * size :].unflatten(1, (heads, size))

        lengths = torch.linalg.vector_norm(qk, dim=3, keepdim=True, dtype=torch.float32)
        factors = (lengths.square_() + 1e-6).rsqrt_()
        factors[:, 0] *= self.key_size**-0.5
        q, k = qk.mul_(factors).unbind(1)
        log_decay = self.decay_rate * functional.softplus(step + self.step_bias)
        mixed = wanted(delta_rule(pack, state, q, k, v, log_decay, beta.float().sigmoid()), rows)

        mixed = ops.normalize(mixed.contiguous().flatten(0, 1), self.norm).view(len(mixed), -1)
        mixed *= functional.silu(wanted(gate, rows), inplace=True)
        return project_out(ops, mixed, self.out, pack, rows)

    def operations(self: "DeltaNet[int]", nodes: int, depths: np.ndarray) -> int:
        heads, values = len(self.decay_rate), len(self.decay_rate) * len(self.norm.gain)
        gate = self.projection * values // (len(self.taps) + values + 2 * heads)
        state = values * self.key_size  # which is read for the key, updated, and read for the query
        for_all = self.projection - gate + self.taps.numel() + 2 * state
        return 2 * (for_all * nodes + (gate + state + self.out) * len(depths))
