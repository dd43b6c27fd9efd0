"""The plain form of each kernel: the standard for tests, and the path of last resort."""

from typing import NamedTuple

import torch
from torch.nn import functional

BLOCK = 64  # nodes per block of queries


def log_softmax_gather(
    logits: torch.Tensor,
    rows: torch.Tensor,
    targets: torch.Tensor,
    subsets: torch.Tensor | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Log probabilities [edges] of `targets[e]` in row `rows[e]` (ascending) of logits [rows, V].

    With `subsets`, bool [2, at most V], also each row's log mass in the two subsets: [rows, 2].
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)) * scale
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    logprobs = logits.log_softmax(-1)
    if subsets is None:
        return logprobs[rows, targets], None
    known = logprobs[:, : subsets.shape[1]]
    masses = [known.masked_fill(~members, -torch.inf).logsumexp(-1) for members in subsets]
    return logprobs[rows, targets], torch.stack(masses, 1)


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
