"""Tree attention in plain torch: the standard for the kernels, and the path of last resort."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn import functional

BLOCK = 64  # nodes per block of queries


@dataclass(frozen=True)
class Scoring:
    """Says how the product of a query and a key becomes a score."""

    scale: float
    window: int | None = None  # how many tokens a query sees, itself included
    softcap: float | None = None
    sinks: torch.Tensor | None = None  # float32 [heads]: a further score, which has no value
    slopes: torch.Tensor | None = None  # float32 [heads]: ALiBi's penalty for each token between

    @property
    def allows_centring(self) -> bool:
        """Tell whether a constant can be taken from all the keys and leave the result as it is."""
        return not self.softcap and self.sinks is None


class Blocks(NamedTuple):
    """Gives the shape of a pack of tree nodes, in int32.

    Slots number the ancestors carried over from earlier packs, then the pack's own nodes.
    Slot j is visible to slot i when `j <= i < end[j]`.
    """

    depth: torch.Tensor  # [slots]
    end: torch.Tensor  # [slots]
    above: torch.Tensor  # [blocks, levels]: the ancestors of each block's first node, then -1


def tree_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    blocks: Blocks,
    scoring: Scoring,
    above: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> torch.Tensor:
    """Attend with q [nodes, heads, size] over each node's path in k, v [nodes, kv heads, size].

    `above` has the keys and values of the carried slots. Values may have a size of their own.
    A block of queries can see only itself and what lies above its first node.
    """
    if above:
        k, v = torch.cat([above[0], k]), torch.cat([above[1], v])
    n, slots = len(q), len(k)
    own = torch.arange(len(blocks.above) * BLOCK, device=q.device).view(-1, BLOCK) + slots - n
    queries = own.clamp(max=slots - 1)
    listed = torch.cat([blocks.above, own.where(own < slots, -1)], 1)
    keys = listed.clamp(min=0)
    i, j = queries[:, :, None], keys[:, None, :]
    between = (blocks.depth[i] - blocks.depth[j])[:, None]
    visible = ((listed[:, None, :] >= 0) & (j <= i) & (i < blocks.end[j]))[:, None]
    if scoring.window:
        visible &= between < scoring.window

    # A hidden value is multiplied by 0, and 0 times infinity is NaN. So a value that overflowed
    # is dropped, and spoils its key, whose score reaches only those who see it.
    overflowed = ~v.isfinite().all(2, keepdim=True)
    k, v = k.masked_fill(overflowed, torch.nan), v.masked_fill(overflowed, 0)
    group = q.shape[1] // k.shape[1]
    q = q[queries - (slots - n)].transpose(1, 2)
    k, v = (t[keys].transpose(1, 2).repeat_interleave(group, 1) for t in (k, v))
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(wide) @ k.to(wide).mT * scoring.scale  # [blocks, heads, queries, keys]
    if scoring.softcap:
        scores = scoring.softcap * torch.tanh(scores / scoring.softcap)
    if scoring.slopes is not None:
        scores -= scoring.slopes[:, None, None] * between
    scores.masked_fill_(~visible, -torch.inf)
    if scoring.sinks is not None:
        scores = torch.cat([scores, scoring.sinks[:, None, None].expand_as(scores[..., :1])], 3)
    out = scores.softmax(3)[..., : keys.shape[1]].to(v.dtype) @ v
    return out.transpose(1, 2).flatten(0, 1)[:n]


def rotate(
    qkv: torch.Tensor,
    depth: torch.Tensor,
    table: tuple[torch.Tensor, torch.Tensor],
    heads: int,
    kv_heads: int,
    query_gain: torch.Tensor | None = None,
    key_gain: torch.Tensor | None = None,
    eps: float = 0.0,
) -> None:
    """Do what `norm_cpu.rotate` does."""
    cos, sin = (part.index_select(0, depth)[:, None] for part in table)
    by_head, pairs = qkv.unflatten(1, (heads + 2 * kv_heads, -1)), cos.shape[2]
    queries, keys, _ = by_head.split([heads, kv_heads, kv_heads], 1)
    for part, gain in ((queries, query_gain), (keys, key_gain))[: 2 if kv_heads else 1]:
        x = part.float()
        if gain is not None:
            runs = x.flatten(1).unflatten(1, (-1, len(gain)))
            x = functional.rms_norm(runs, gain.shape, gain, eps).view_as(part)
        a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        part.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin, rest], 2))
