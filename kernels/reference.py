"""The plain form of each kernel: the standard for tests, and the path of last resort."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from pairscore.kernels.scores import ONLY_LOGPROBS, Scores, Wanted

BLOCK = 64  # nodes per block of queries
_CHUNK = 2**24  # logits that `in_chunks` holds at once


def typical_row(weight: torch.Tensor) -> torch.Tensor:
    """Return the mean of some rows of a head's weight, in float32.

    Taking it from every row changes no softmax, but spares much rounding: the logits of pythia-70m
    lie near 1,000, and those of GPT-2 near -100.
    """
    return weight[:: 1 + len(weight) // 512].detach().float().mean(0)


def scaled_and_capped(logits: torch.Tensor, scale: float, softcap: float | None) -> torch.Tensor:
    if softcap:
        return softcap * torch.tanh(logits * (scale / softcap))
    return logits if scale == 1 else logits * scale


def log_softmax_gather(
    logits: torch.Tensor,
    rows: torch.Tensor,
    targets: torch.Tensor,
    wanted: Wanted[torch.Tensor] = ONLY_LOGPROBS,
    scale: float = 1.0,
    softcap: float | None = None,
) -> Scores[torch.Tensor]:
    """Score `targets[e]` in row `rows[e]` (ascending) of logits [rows, vocabulary]."""
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    logits = scaled_and_capped(wide, scale, softcap)
    logprobs = logits.log_softmax(-1)
    mass = entropy = rank = top_ids = top_logprobs = None
    if wanted.subsets is not None:
        known = logprobs[:, : wanted.subsets.shape[1]]
        masked = (known.masked_fill(~members, -torch.inf) for members in wanted.subsets)
        mass = torch.stack([part.logsumexp(-1) for part in masked], 1)
    if wanted.entropy:
        entropy = torch.special.entr(logprobs.exp()).sum(-1)
    if wanted.rank:
        # A row may have any number of targets, so only as many edges as rows are held at once.
        step = max(1, len(logits))
        larger = [
            (logits[some_rows] > logits[some_rows, some_targets, None]).sum(-1)
            for some_rows, some_targets in zip(rows.split(step), targets.split(step), strict=True)
        ]
        rank = 1 + torch.cat(larger)
    if wanted.top_k:
        top_logprobs, top_ids = logprobs.topk(wanted.top_k)
    return Scores(logprobs[rows, targets], mass, entropy, rank, top_ids, top_logprobs)


def in_chunks(
    logits_of: Callable[[torch.Tensor], torch.Tensor],
    vocabulary: int,
    hidden: torch.Tensor,
    rows: torch.Tensor,
    targets: torch.Tensor,
    wanted: Wanted[torch.Tensor],
    scale: float = 1.0,
    softcap: float | None = None,
) -> Scores[torch.Tensor]:
    """Run `log_softmax_gather` on `logits_of(hidden)`, a few rows at a time."""
    step = max(1, _CHUNK // vocabulary)
    chunks = hidden.split(step)
    bounds = torch.searchsorted(rows, step * torch.arange(len(chunks) + 1).to(rows)).tolist()
    parts = []
    for number, chunk in enumerate(chunks):
        edges = slice(bounds[number], bounds[number + 1])
        local_rows = rows[edges] - number * step
        parts.append(
            log_softmax_gather(logits_of(chunk), local_rows, targets[edges], wanted, scale, softcap)
        )
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    logprob, *others = (None if field[0] is None else torch.cat(field) for field in fields)
    assert logprob is not None
    return Scores(logprob, *others)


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
