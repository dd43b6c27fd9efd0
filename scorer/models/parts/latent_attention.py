"""DeepSeek's latent attention: keys and values, and often queries, pass through a bottleneck.

Scoring keeps no cache but one path's, so they are expanded at once, and attend as any others.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import L, Mixer, project_out
from pairscore.models.parts.rotation import Rotation
from pairscore.models.parts.tree_attention import attend, pairs_seen
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class LatentAttention(Mixer[L]):
    linears = ("query", "query_up", "latent", "latent_up", "out")
    query: L  # gives the queries, or their bottleneck
    query_norm: Norm | None
    query_up: L | None
    latent: L  # gives the bottleneck of keys and values, then the rotary terms that all keys share
    latent_norm: Norm
    latent_up: L  # gives each head's other terms of the key, then its value
    out: L
    heads: int
    size: int  # of a query or a key, whose last terms are the rotary ones
    value_size: int
    scoring: Scoring
    rotation: Rotation
    interleaved: bool  # neighbouring terms turn as a pair

    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        rotary = 2 * len(self.rotation.frequencies)
        q = ops.product(x, self.query)
        if self.query_up is not None:
            q = ops.product(ops.add_norm(q, None, self.query_norm), self.query_up)
        q = q.unflatten(1, (self.heads, self.size))
        latent = ops.product(x, self.latent)
        normed = ops.add_norm(latent[:, :-rotary].contiguous(), None, self.latent_norm)
        by_head = ops.product(normed, self.latent_up).unflatten(1, (self.heads, -1))
        k, v = by_head.split([self.size - rotary, self.value_size], 2)

        shared_key = latent[:, None, -rotary:]
        for terms in (q[..., -rotary:], shared_key):
            self.rotation.turn(pack, state, terms, self.interleaved)
        k = torch.cat([k, shared_key.expand(-1, self.heads, -1)], 2)
        mixed = attend(pack, state, q, k, v, self.scoring, rows)
        return project_out(ops, mixed.flatten(1), self.out, pack, rows)

    def operations(self: "LatentAttention[int]", nodes: int, depths: np.ndarray) -> int:
        rest = self.query + (self.query_up or 0) + self.out
        scores = self.heads * (self.size + self.value_size) * pairs_seen(depths, self.scoring)
        return 2 * ((self.latent + self.latent_up) * nodes + rest * len(depths) + scores)
