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


class Blocks(NamedTuple):
    """The shape of a batch of tree nodes, in int32.

    Slots number the ancestors carried over from earlier batches, then the batch's own nodes.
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
    scale: float,
    window: int | None = None,
    softcap: float | None = None,
) -> torch.Tensor:
    """Attention of q [nodes, heads, size] over its ancestors in k, v [slots, kv heads, size].

    A block of queries can see only itself and what lies above its first node.
    """
    n, slots = len(q), len(k)
    own = torch.arange(len(blocks.above) * BLOCK, device=q.device).view(-1, BLOCK) + slots - n
    queries = own.clamp(max=slots - 1)
    listed = torch.cat([blocks.above, own.where(own < slots, -1)], 1)
    keys = listed.clamp(min=0)
    i, j = queries[:, :, None], keys[:, None, :]
    visible = (listed[:, None, :] >= 0) & (j <= i) & (i < blocks.end[j])
    if window:
        visible &= blocks.depth[i] - blocks.depth[j] < window
    group = q.shape[1] // k.shape[1]
    q = q[queries - (slots - n)].transpose(1, 2)
    k, v = (t[keys].transpose(1, 2).repeat_interleave(group, 1) for t in (k, v))
    if softcap:
        scores = softcap * torch.tanh((q @ k.mT).float() * scale / softcap)
        out = scores.masked_fill(~visible[:, None], -torch.inf).softmax(-1).to(v.dtype) @ v
    else:
        out = functional.scaled_dot_product_attention(q, k, v, visible[:, None], scale=scale)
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
    for part, gain in ((queries, query_gain), (keys, key_gain)):
        x = part.float()
        if gain is not None:
            runs = x.flatten(1).unflatten(1, (-1, len(gain)))
            x = functional.rms_norm(runs, gain.shape, gain, eps).view_as(part)
        a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        part.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin, rest], 2))
