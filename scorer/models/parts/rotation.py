"""Rotary positions. A node's position is its depth in the tree."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pairscore.kernels import attention_reference, norm_cpu
from pairscore.models.parts.pack import Pack, State


@dataclass(frozen=True)
class HeadNorms:
    """Holds RMSNorms of queries and of keys. Each spans one head or all, as long as its gain is."""

    query_gain: Tensor
    key_gain: Tensor
    eps: float


@dataclass(frozen=True)
class Rotation:
    """Turns the terms i and i + len(frequencies) of each head as a pair."""

    frequencies: Tensor  # float32, in radians a position
    scale: float = 1.0
    # With LongRoPE: the length of the longest short text, and the frequencies for longer ones.
    limit: int | None = None
    long_frequencies: Tensor | None = None

    def table(self, pack: Pack, state: State) -> tuple[Tensor, Tensor]:
        """Give the cosines and the sines of the tree's depths, each [depths, frequencies]."""
        if "rotation" not in state:
            depths = torch.arange(int(pack.tree.depth.max()) + 1, device=pack.device)
            frequencies = self.frequencies
            if self.long_frequencies is not None and pack.long_texts:
                frequencies = self.long_frequencies
            elif self.limit and len(depths) > self.limit + 1:
                raise RuntimeError("a long text was given LongRoPE's rotation for short ones")
            angles = depths[:, None] * frequencies
            state["rotation"] = angles.cos() * self.scale, angles.sin() * self.scale
        cos, sin = state["rotation"]
        return cos, sin

    def apply(
        self,
        pack: Pack,
        state: State,
        qkv: Tensor,
        heads: int,
        kv_heads: int,
        norms: HeadNorms | None,
    ) -> None:
        """Norm and rotate the queries and keys in the contiguous rows of `qkv`, in place."""
        table = self.table(pack, state)
        gains = (norms.query_gain, norms.key_gain, norms.eps) if norms else (None, None, 0.0)
        is_partial = 2 * len(self.frequencies) * (heads + 2 * kv_heads) < qkv.shape[1]
        if pack.kernels == "numba":
            norm_cpu.rotate(qkv, pack.depth, table, heads, kv_heads, *gains)
        elif pack.kernels == "triton" and kv_heads and not (norms and is_partial):
            from pairscore.kernels import rows_triton

            rows_triton.rotate(qkv, pack.positions, table, heads, kv_heads, *gains)
        else:
            attention_reference.rotate(qkv, pack.positions, table, heads, kv_heads, *gains)

    def turn(self, pack: Pack, state: State, x: Tensor, interleaved: bool) -> None:
        """Rotate x [nodes, heads, terms] in place. If `interleaved`, neighbours are pairs."""
        cos, sin = (
            part.index_select(0, pack.positions)[:, None] for part in self.table(pack, state)
        )
        a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, 2)
        # A score is the same in any order of the terms, so the pairs need not be put back.
        x.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], 2))
