"""The head in Triton: matrix product, log-sum-exp and gather, with no logits in memory."""

import torch
import triton
import triton.language as tl

from pairscore.kernels.gather_triton import FUSED, capped, finite, member_bits

SPLIT = 2048  # words of the vocabulary per program
EDGE_LAUNCH = {"EDGES": 16, "TERMS": 128, "num_warps": 4, **FUSED}


def launch(dtype: torch.dtype) -> dict[str, int]:
    if dtype == torch.float32:  # exact products use no tensor cores, and more registers
        return {"ROWS": 64, "COLUMNS": 64, "TERMS": 16, "num_warps": 8, "num_stages": 2, **FUSED}
    return {"ROWS": 128, "COLUMNS": 128, "TERMS": 64, "num_warps": 8, "num_stages": 3, **FUSED}


@triton.jit
def sums_kernel(
    hidden: tl.tensor, weight: tl.tensor, bias: tl.tensor, members: tl.tensor, sums: tl.tensor,
    n: int, vocabulary: int, scale: float, cap: float,
    SIZE: tl.constexpr, SPLIT: tl.constexpr, SUBSETS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
) -> None:  # fmt: skip
    """sums [splits, n, 3]: log-sum-exp over one split of the vocabulary, and over two subsets."""
    split = tl.program_id(1)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    term = tl.arange(0, TERMS)
    left = hidden + tl.minimum(row, n - 1).to(tl.int64)[:, None] * SIZE + term[None, :]
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    first = tl.zeros([ROWS], tl.float32)
    second = tl.zeros([ROWS], tl.float32)
    for start in range(split * SPLIT, tl.minimum((split + 1) * SPLIT, vocabulary), COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        word = tl.minimum(column, vocabulary - 1)
        right = weight + word.to(tl.int64)[None, :] * SIZE + term[:, None]
        logits = tl.zeros([ROWS, COLUMNS], tl.float32)
        for k in range(0, SIZE, TERMS):
            a = tl.load(left + k, term[None, :] < SIZE - k, 0.0)
            b = tl.load(right + k, term[:, None] < SIZE - k, 0.0)
            logits = tl.dot(a, b, logits, input_precision="ieee")
        logits = capped((logits + tl.load(bias + word)[None, :]) * scale, cap)
        logits = tl.where(column[None, :] < vocabulary, logits, float("-inf"))
        higher = tl.maximum(peak, tl.max(logits, 1))
        decay, terms = tl.exp(peak - finite(higher)), tl.exp(logits - finite(higher)[:, None])
        peak, total = higher, total * decay + tl.sum(terms, 1)
        if SUBSETS:
            bits = tl.load(members + word)[None, :]
            first = first * decay + tl.sum(tl.where((bits & 1) != 0, terms, 0.0), 1)
            second = second * decay + tl.sum(tl.where((bits & 2) != 0, terms, 0.0), 1)
    out = sums + (split.to(tl.int64) * n + row) * 3
    tl.store(out, peak + tl.log(total), row < n)
    if SUBSETS:
        tl.store(out + 1, peak + tl.log(first), row < n)
        tl.store(out + 2, peak + tl.log(second), row < n)


@triton.jit
def edges_kernel(
    hidden: tl.tensor, weight: tl.tensor, bias: tl.tensor, rows: tl.tensor, targets: tl.tensor,
    totals: tl.tensor, logprob: tl.tensor, n: int, scale: float, cap: float,
    SIZE: tl.constexpr, EDGES: tl.constexpr, TERMS: tl.constexpr,
) -> None:  # fmt: skip
    """Each target's own logit, less its row's log-sum-exp."""
    edge = tl.program_id(0) * EDGES + tl.arange(0, EDGES)
    row, word = tl.load(rows + edge, edge < n, 0), tl.load(targets + edge, edge < n, 0)
    logit = tl.load(bias + word)
    for k in range(0, SIZE, TERMS):
        term = k + tl.arange(0, TERMS)[None, :]
        a = tl.load(hidden + row[:, None] * SIZE + term, term < SIZE, 0.0)
        b = tl.load(weight + word[:, None] * SIZE + term, term < SIZE, 0.0)
        logit += tl.sum(a.to(tl.float32) * b.to(tl.float32), 1)
    result = capped(logit * scale, cap) - tl.load(totals + row)
    tl.store(logprob + edge, tl.where(result > 0, 0.0, result), edge < n)


def fused_head(
    hidden: torch.Tensor,
    layer: tuple[torch.Tensor, torch.Tensor],
    rows: torch.Tensor,
    targets: torch.Tensor,
    subsets: torch.Tensor | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """As `head_cpu.fused_head`. `layer` is a contiguous weight [V, size] and a float32 bias."""
    weight, bias = layer
    hidden, n, (vocabulary, size) = hidden.contiguous(), len(hidden), weight.shape
    after = (float(scale), float(softcap or 0))
    settings, splits = launch(hidden.dtype), triton.cdiv(vocabulary, SPLIT)
    sums = bias.new_zeros(splits, n, 3)
    with torch.cuda.device_of(hidden):  # Triton launches on the current device
        sums_kernel[(triton.cdiv(n, settings["ROWS"]), splits)](
            hidden, weight, bias, member_bits(subsets, vocabulary, hidden.device), sums, n,
            vocabulary, *after, SIZE=size, SPLIT=SPLIT, SUBSETS=subsets is not None, **settings,
        )  # fmt: skip
    merged = sums.logsumexp(0)  # in a fixed order, unlike atomics
    logprob = bias.new_empty(len(targets))
    with torch.cuda.device_of(hidden):  # Triton launches on the current device
        edges_kernel[(triton.cdiv(len(targets), EDGE_LAUNCH["EDGES"]),)](
            hidden, weight, bias, rows, targets, merged[:, 0].contiguous(), logprob, len(targets),
            *after, SIZE=size, **EDGE_LAUNCH,
        )  # fmt: skip
    return logprob, None if subsets is None else merged[:, 1:] - merged[:, :1]
