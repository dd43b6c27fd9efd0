"""Scores any number of targets in each row of logits, in Triton."""

import torch
import triton
import triton.language as tl

from pairscore.kernels.rows_triton import FUSED
from pairscore.kernels.scores import Scores

LAUNCH = {"COLUMNS": 2048, "num_warps": 8, **FUSED}


@triton.jit
def capped(logits: tl.tensor, cap: tl.tensor) -> tl.tensor:
    """Return cap * tanh(logits / cap), or the logits where cap is 0."""
    if cap > 0:
        logits = cap * (2 * tl.sigmoid(2 * logits / cap) - 1)
    return logits


@triton.jit
def finite(peak: tl.tensor) -> tl.tensor:
    """Return a shift for exp. Subtracting a maximum of -inf would give NaN."""
    return tl.where(peak == float("-inf"), 0.0, peak)


@triton.jit
def gather_kernel(
    logits: tl.tensor, bounds: tl.tensor, targets: tl.tensor, members: tl.tensor,
    logprob: tl.tensor, mass: tl.tensor,
    vocabulary: int, stride: int, scale: float, cap: float,
    SUBSETS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)  # row * stride can pass 2**31
    logits += row * stride
    peak, total, first, second = float("-inf"), 0.0, 0.0, 0.0
    for start in range(0, vocabulary, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        real = column < vocabulary
        line = capped(tl.load(logits + column, real, 0.0).to(tl.float32) * scale, cap)
        line = tl.where(real, line, float("-inf"))
        higher = tl.maximum(peak, tl.max(line, 0))
        decay, terms = tl.exp(peak - finite(higher)), tl.exp(line - finite(higher))
        peak, total = higher, total * decay + tl.sum(terms, 0)
        if SUBSETS:
            bits = tl.load(members + column, real, 0)
            first = first * decay + tl.sum(tl.where((bits & 1) != 0, terms, 0.0), 0)
            second = second * decay + tl.sum(tl.where((bits & 2) != 0, terms, 0.0), 0)
    if SUBSETS:
        tl.store(mass + 2 * row, tl.log(first / total))
        tl.store(mass + 2 * row + 1, tl.log(second / total))
    last = tl.load(bounds + row + 1)
    for start in range(tl.load(bounds + row), last, 32):
        edge = start + tl.arange(0, 32)
        picked = tl.load(logits + tl.load(targets + edge, edge < last, 0)).to(tl.float32)
        tl.store(logprob + edge, capped(picked * scale, cap) - peak - tl.log(total), edge < last)


def member_bits(subsets: torch.Tensor, vocabulary: int) -> torch.Tensor:
    """Give each word a byte, whose bit s says that it is in subset s."""
    bits = subsets[0].to(torch.uint8) + 2 * subsets[1].to(torch.uint8)
    return torch.nn.functional.pad(bits, (0, vocabulary - len(bits)))


def log_softmax_gather(
    logits: torch.Tensor,
    rows: torch.Tensor,
    targets: torch.Tensor,
    subsets: torch.Tensor | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
) -> Scores[torch.Tensor]:
    """Do as `reference.log_softmax_gather`. Edges of rows outside `logits` are left as zeros.

    Each row of `logits` must be contiguous, but there may be gaps between rows.
    """
    n, vocabulary = logits.shape
    bounds = torch.searchsorted(rows, torch.arange(n + 1, device=rows.device), out_int32=True)
    logprob = logits.new_zeros(len(targets), dtype=torch.float32)
    mass = logits.new_empty(n, 2, dtype=torch.float32)
    members = None if subsets is None else member_bits(subsets, vocabulary)
    with torch.cuda.device_of(logits):  # Triton launches on the current device
        gather_kernel[(n,)](
            logits, bounds, targets, members, logprob, mass, vocabulary, logits.stride(0),
            float(scale), float(softcap or 0), SUBSETS=subsets is not None, **LAUNCH,
        )  # fmt: skip
    return Scores(logprob, None if subsets is None else mass)
