"""Fuses the head's product, log-sum-exp and gather in Triton, so that no logits reach memory.

Its operands are 16-bit floats, for the tensor cores. A row's logits are
`cap(factor * (hidden @ weight.T) + bias)`, with a positive factor for each row.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from pairscore.kernels.gather_triton import capped, member_bits
from pairscore.kernels.rows_triton import FUSED
from pairscore.kernels.scores import ONLY_LOGPROBS, Scores, Wanted

SPLIT = 2048  # words of the vocabulary per program
EDGE_LAUNCH = {"EDGES": 64, "TERMS": 64, "num_warps": 4, **FUSED}
_LOG2_E = tl.constexpr(math.log2(math.e))
_LOW = tl.constexpr(-1e30)  # stands for -infinity, whose differences would be NaN


def launch(plain: bool, hopper: bool) -> dict[str, int]:
    """Choose a tile. On Hopper a wider one fits a `plain` sweep, which sums and does no more."""
    tile = {"ROWS": 128, "COLUMNS": 256 if plain and hopper else 128, "TERMS": 64}
    return {**tile, "GROUP": 32, "num_warps": 8, "num_stages": 3, **FUSED}


class Operands(NamedTuple):
    hidden: torch.Tensor  # contiguous [rows, size], as is the next
    weight: torch.Tensor  # [vocabulary, size]
    factors: torch.Tensor  # float32 [rows]
    bias: torch.Tensor | None  # float32 [vocabulary]
    softcap: float | None


@triton.jit
def _product(
    left: tl.tensor, right: tl.tensor,
    SIZE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    term = tl.arange(0, TERMS)
    product = tl.zeros([ROWS, COLUMNS], tl.float32)
    for k in range(0, SIZE, TERMS):
        if SIZE % TERMS == 0:
            a, b = tl.load(left + k), tl.load(right + k)
        else:
            a = tl.load(left + k, term[None, :] < SIZE - k, 0.0)
            b = tl.load(right + k, term[:, None] < SIZE - k, 0.0)
        product = tl.dot(a, b, product)
    return product


@triton.jit
def _count_larger(
    logits: tl.tensor, column: tl.tensor, first: tl.tensor, count: tl.tensor,
    targets: tl.tensor, picked: tl.tensor, larger: tl.tensor,
) -> None:  # fmt: skip
    """For each row's `count` edges from `first`, add to `larger` the logits above the target's."""
    for turn in range(tl.max(count, 0)):
        edge, real = first + turn, turn < count
        # The target itself is left out: its two computations may differ by a rounding.
        other = column[None, :] != tl.load(targets + edge, real, 0).to(tl.int32)[:, None]
        above = other & (logits > tl.load(picked + edge, real, 0.0)[:, None])
        tl.atomic_add(larger + edge, tl.sum(above.to(tl.int32), 1), real, sem="relaxed")


@triton.jit
def _keep_largest(
    logits: tl.tensor, column: tl.tensor, best: tl.tensor, best_ids: tl.tensor, TOP: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Keep each row's TOP largest of `best` and `logits`, in no order."""
    slots = tl.arange(0, TOP)[None, :]
    for _ in range(TOP):
        largest, least = tl.max(logits, 1)[:, None], tl.min(best, 1)[:, None]
        word = tl.min(tl.where(logits == largest, column[None, :], 2**30), 1)[:, None]
        slot = tl.min(tl.where(best == least, slots, TOP), 1)[:, None]
        replaced = (slots == slot) & (largest > least)
        best, best_ids = tl.where(replaced, largest, best), tl.where(replaced, word, best_ids)
        logits = tl.where(column[None, :] == word, _LOW, logits)
    return best, best_ids


@triton.jit(do_not_specialize=["n"])
def sums_kernel(
    hidden: tl.tensor, weight: tl.tensor, factors: tl.tensor, bias: tl.tensor, sums: tl.tensor,
    members: tl.tensor, masses: tl.tensor, means: tl.tensor,
    bounds: tl.tensor, targets: tl.tensor, picked: tl.tensor, larger: tl.tensor,
    top_logits: tl.tensor, top_ids: tl.tensor, n: int,
    VOCABULARY: tl.constexpr, SIZE: tl.constexpr, CAP: tl.constexpr, TOP: tl.constexpr,
    SPLIT: tl.constexpr, GROUP: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, TERMS: tl.constexpr,
) -> None:  # fmt: skip
    """Sweep one split of the vocabulary for a tile of rows. A pointer that is None is not used.

    sums [splits, n] gets the log-sum-exp, masses [splits, n, 2] that of two subsets, means
    [splits, n] the expected logit less the log-sum-exp, and top_* [splits, n, TOP] the largest.
    """
    splits: tl.constexpr = (VOCABULARY + SPLIT - 1) // SPLIT
    # GROUP tiles of rows sweep the vocabulary together, so that their rows stay in L2.
    first_tile = tl.program_id(0) // (GROUP * splits) * GROUP
    within = tl.program_id(0) % (GROUP * splits)
    group = tl.minimum(tl.cdiv(n, ROWS) - first_tile, GROUP)
    split, top = within // group, (first_tile + within % group) * ROWS
    # The last tile of rows or of words steps back, and what it repeats is hidden. Evenly spaced
    # addresses take fewer registers than clamped ones. `hidden` has at least ROWS rows.
    first_row, term = tl.maximum(tl.minimum(top, n - ROWS), 0), tl.arange(0, TERMS)
    row = first_row + tl.arange(0, ROWS)
    real = (row >= top) & (row < n)
    corner = hidden + first_row.to(tl.int64) * SIZE
    left = corner + (tl.arange(0, ROWS)[:, None] * SIZE + term[None, :])
    # Logits are `values * unit` in base 2. In the common case that costs no pass over the tile.
    factor = tl.load(factors + row, real, 1.0)
    rescaled: tl.constexpr = bias is not None or larger is not None or CAP > 0 or TOP > 0
    unit = tl.full([ROWS], _LOG2_E, tl.float32) if rescaled else factor * _LOG2_E
    peak, total = tl.full([ROWS], _LOW, tl.float32), tl.zeros([ROWS], tl.float32)
    first, second = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    moment = tl.zeros([ROWS], tl.float32)
    if larger is not None:
        first_edge = tl.load(bounds + row, real, 0)
        n_edges = tl.load(bounds + row + 1, real, 0) - first_edge
    if TOP > 0:
        best, best_ids = tl.full([ROWS, TOP], _LOW, tl.float32), tl.full([ROWS, TOP], -1, tl.int32)

    for start in range(split * SPLIT, tl.minimum((split + 1) * SPLIT, VOCABULARY), COLUMNS):
        origin = tl.maximum(tl.minimum(start, VOCABULARY - COLUMNS), 0)
        place = tl.arange(0, COLUMNS)
        column = origin + place
        if VOCABULARY < COLUMNS:
            place = tl.minimum(place, VOCABULARY - 1)
        word = origin + place
        right = weight + origin.to(tl.int64) * SIZE + (place[None, :] * SIZE + term[:, None])
        values = _product(left, right, SIZE, ROWS, COLUMNS, TERMS)
        if rescaled:
            values *= factor[:, None]
        if bias is not None:
            values += tl.load(bias + word)[None, :]
        if CAP > 0:
            values = capped(values, CAP)
        if start + COLUMNS > VOCABULARY:
            fresh = (column >= start) & (column < VOCABULARY)
            values = tl.where(fresh[None, :], values, float("-inf"))
        higher = tl.maximum(peak, tl.max(values, 1) * unit)
        below = values * unit[:, None] - higher[:, None]
        decay, terms = tl.exp2(peak - higher), tl.exp2(below)
        if means is not None:
            moment = (moment + (peak - higher) * total) * decay
            moment += tl.sum(terms * tl.maximum(below, -200.0), 1)
        peak, total = higher, total * decay + tl.sum(terms, 1)
        if members is not None:
            bits = tl.load(members + word)[None, :]
            first = first * decay + tl.sum(tl.where((bits & 1) != 0, terms, 0.0), 1)
            second = second * decay + tl.sum(tl.where((bits & 2) != 0, terms, 0.0), 1)
        if larger is not None:
            _count_larger(values, column, first_edge, n_edges, targets, picked, larger)
        if TOP > 0:
            best, best_ids = _keep_largest(values, column, best, best_ids, TOP)

    out = split.to(tl.int64) * n + row
    tl.store(sums + out, (peak + tl.log2(total)) / _LOG2_E, real)
    if members is not None:
        tl.store(masses + 2 * out, (peak + tl.log2(first)) / _LOG2_E, real)
        tl.store(masses + 2 * out + 1, (peak + tl.log2(second)) / _LOG2_E, real)
    if means is not None:
        mean = tl.where(total == 0, 0.0, moment / total - tl.log2(total))
        tl.store(means + out, mean / _LOG2_E, real)
    if TOP > 0:
        slots = out[:, None] * TOP + tl.arange(0, TOP)[None, :]
        tl.store(top_logits + slots, best, real[:, None])
        tl.store(top_ids + slots, best_ids, real[:, None])


@triton.jit(do_not_specialize=["n"])
def edges_kernel(
    hidden: tl.tensor, weight: tl.tensor, factors: tl.tensor, bias: tl.tensor,
    rows: tl.tensor, targets: tl.tensor, picked: tl.tensor, n: int,
    SIZE: tl.constexpr, CAP: tl.constexpr, EDGES: tl.constexpr, TERMS: tl.constexpr,
) -> None:  # fmt: skip
    """Find each target's logit, on the diagonal of a product of rows by their targets' weights.

    Tensor cores cut their sums toward zero. Taken from other cores, the target's logit would lack
    the bias that the log-sum-exp has, and a sentence's error would grow with its length.
    """
    place, term = tl.arange(0, EDGES), tl.arange(0, TERMS)
    edge = tl.program_id(0) * EDGES + place
    row, word = tl.load(rows + edge, edge < n, 0), tl.load(targets + edge, edge < n, 0)
    left = hidden + (row[:, None] * SIZE + term[None, :])
    right = weight + (word[None, :] * SIZE + term[:, None])
    products = _product(left, right, SIZE, EDGES, EDGES, TERMS)
    logit = tl.sum(tl.where(place[:, None] == place[None, :], products, 0.0), 1)
    logit *= tl.load(factors + row)
    if bias is not None:
        logit += tl.load(bias + word)
    if CAP > 0:
        logit = capped(logit, CAP)
    tl.store(picked + edge, logit, edge < n)


def fused_head(
    operands: Operands,
    rows: torch.Tensor,
    targets: torch.Tensor,
    wanted: Wanted[torch.Tensor] = ONLY_LOGPROBS,
) -> Scores[torch.Tensor]:
    """Do as `reference.log_softmax_gather`, on the operands' logits."""
    hidden, weight, factors, bias, softcap = operands
    n, (vocabulary, size), device = len(hidden), weight.shape, hidden.device
    splits, cap = triton.cdiv(vocabulary, SPLIT), float(softcap or 0)
    top = triton.next_power_of_2(wanted.top_k) if wanted.top_k else 0
    picked, sums = factors.new_empty(len(targets)), factors.new_empty(splits, n)
    members = masses = means = bounds = larger = top_logits = top_ids = None
    if wanted.subsets is not None:
        members, masses = member_bits(wanted.subsets, vocabulary), factors.new_empty(splits, n, 2)
    if wanted.entropy:
        means = factors.new_empty(splits, n)
    if wanted.rank:
        bounds = torch.searchsorted(rows, torch.arange(n + 1, device=device), out_int32=True)
        larger = bounds.new_zeros(len(targets))
    if top:
        top_logits = factors.new_empty(splits, n, top)
        top_ids = factors.new_empty(splits, n, top, dtype=torch.int32)
    plain = not (wanted.entropy or wanted.rank or top or cap) and members is None and bias is None
    hopper = hidden.is_cuda and torch.cuda.get_device_capability(device)[0] == 9
    settings = launch(plain, hopper)
    if n < settings["ROWS"]:
        hidden = torch.nn.functional.pad(hidden, (0, 0, 0, settings["ROWS"] - n))
    with torch.cuda.device_of(hidden):  # Triton launches on the current device
        edges_kernel[(triton.cdiv(len(targets), EDGE_LAUNCH["EDGES"]),)](
            hidden, weight, factors, bias, rows, targets, picked, len(targets),
            SIZE=size, CAP=cap, **EDGE_LAUNCH,
        )  # fmt: skip
        sums_kernel[(triton.cdiv(n, settings["ROWS"]) * splits,)](
            hidden, weight, factors, bias, sums, members, masses, means,
            bounds, targets, picked, larger, top_logits, top_ids, n,
            VOCABULARY=vocabulary, SIZE=size, CAP=cap, TOP=top, SPLIT=SPLIT, **settings,
        )  # fmt: skip

    log_total = sums.logsumexp(0)  # in a fixed order, unlike atomics
    logprob = (picked - log_total[rows]).clamp(max=0)
    mass = entropy = top_logprobs = None
    if masses is not None:
        mass = masses.logsumexp(0) - log_total[:, None]
    if means is not None:
        shares = sums.softmax(0)
        entropy = (torch.special.entr(shares) - shares * means).sum(0)
    if top_logits is not None and top_ids is not None:
        best, places = top_logits.transpose(0, 1).flatten(1).topk(wanted.top_k)
        top_ids = top_ids.transpose(0, 1).flatten(1).gather(1, places)
        top_logprobs = (best - log_total[:, None]).clamp(max=0)
    rank = None if larger is None else 1 + larger
    return Scores(logprob, mass, entropy, rank, top_ids, top_logprobs)
