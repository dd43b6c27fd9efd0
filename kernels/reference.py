"""Gives the head in plain torch: the standard for tests, and the path of last resort."""

from collections.abc import Callable

import torch

from pairscore.kernels.scores import ONLY_LOGPROBS, Scores, Wanted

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
