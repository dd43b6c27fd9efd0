"""The attention mixer, with its rotary positions, its norms and its output gate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import L, Mixer, project_out, wanted
from pairscore.models.parts.rotation import HeadNorms, Rotation
from pairscore.models.parts.tree_attention import attend, pairs_seen
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class Attention(Mixer[L]):
    linears = ("qkv", "out", "gate")
    qkv: L  # gives all the queries, all the keys and all the values, head by head
    out: L
    heads: int
    kv_heads: int  # 0 if it takes an earlier layer's keys and values
    size: int  # of a head
    scoring: Scoring
    rotation: Rotation | None = None
    norms: HeadNorms | None = None  # before the rotation, and only with one
    value_norm: Norm | None = None  # of each head
    gate: L | None = None  # its sigmoid multiplies the heads' results
    shared_as: str | None = None  # the name under which it leaves or takes keys and values

    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        qkv = ops.product(x, self.qkv)
        if self.rotation:
            self.rotation.apply(pack, state, qkv, self.heads, self.kv_heads, self.norms)
        by_head = qkv.unflatten(1, (-1, self.size))
        q, k, v = by_head.split([self.heads, self.kv_heads, self.kv_heads], 1)
        if self.value_norm:
            v = ops.normalize(v.contiguous().flatten(0, 1), self.value_norm).view(v.shape)
        if self.shared_as:
            if self.kv_heads:
                pack.shared[self.shared_as] = k.clone(), v  # a view would keep the queries too
            k, v = pack.shared[self.shared_as]
        mixed = attend(pack, state, q, k, v, self.scoring, rows).flatten(1)
        if self.gate is not None:
            mixed *= wanted(ops.product(x, self.gate), rows).sigmoid_()
        return project_out(ops, mixed, self.out, pack, rows)

    def operations(self: "Attention[int]", nodes: int, depths: np.ndarray) -> int:
        for_all = self.qkv * 2 * self.kv_heads // (self.heads + 2 * self.kv_heads)
        rest = self.qkv - for_all + (self.gate or 0) + self.out
        scores = 2 * self.heads * self.size * pairs_seen(depths, self.scoring)
        return 2 * (for_all * nodes + rest * len(depths) + scores)
