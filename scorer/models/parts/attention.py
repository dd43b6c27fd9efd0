"""The attention mixer, with its rotary positions and its norms of queries and keys."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import L, Mixer
from pairscore.models.parts.rotation import HeadNorms, Rotation
from pairscore.models.parts.tree_attention import attend, pairs_seen


@dataclass(frozen=True)
class Attention(Mixer[L]):
    linears = ("qkv", "out")
    qkv: L  # gives all the queries, all the keys and all the values, head by head
    out: L
    heads: int
    kv_heads: int
    size: int  # of a head
    scoring: Scoring
    rotation: Rotation | None = None
    norms: HeadNorms | None = None  # before the rotation, and only with one

    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        qkv = ops.product(x, self.qkv)
        if self.rotation:
            self.rotation.apply(pack, state, qkv, self.heads, self.kv_heads, self.norms)
        by_head = qkv.unflatten(1, (-1, self.size))
        q, k, v = by_head.split([self.heads, self.kv_heads, self.kv_heads], 1)
        mixed = attend(pack, state, q, k, v, self.scoring, rows)
        return ops.product(ops.operand(mixed.flatten(1).contiguous()), self.out)

    def operations(self: "Attention[int]", nodes: int, depths: np.ndarray) -> int:
        for_all = self.qkv * 2 * self.kv_heads // (self.heads + 2 * self.kv_heads)
        products = for_all * nodes + (self.qkv - for_all + self.out) * len(depths)
        return 2 * products + 4 * self.heads * self.size * pairs_seen(depths, self.scoring)
