"""Fuses the head's product, log-sum-exp and gather on CPUs, one cache-sized tile at a time.

The vocabulary is cut into splits, which threads sweep on their own. Each tile of logits is folded
into its split's running results while it is still in cache, and is then overwritten.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange, types
from numba.extending import overload

from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.linear import DEPTH, GROUP, Packed, flat
from pairscore.kernels.linear import strip as float32_strip
from pairscore.kernels.linear_int16 import DEPTH as INT16_DEPTH
from pairscore.kernels.linear_int16 import GROUP as INT16_GROUP
from pairscore.kernels.linear_int16 import Int16Layer
from pairscore.kernels.linear_int16 import strip as int16_strip
from pairscore.kernels.quantize import quantize
from pairscore.kernels.scores import ONLY_LOGPROBS, Scores, Wanted
from pairscore.kernels.simd import (
    ROWS,
    WIDTH,
    exp,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    soft_cap,
    splat,
    store,
)
from pairscore.kernels.tasks import new_counters, next_task, threads

# A row's running sums. With term = exp(logit - peak), they are the peak, the sum of the terms, that
# sum over each of two subsets, and the sum of term * (logit - peak), which gives the entropy.
_PEAK, _TOTAL, _FIRST, _SECOND, _MOMENT = range(5)
_SPLITS = 32  # at least; a fixed number keeps the order of summation the same on most machines


class _Float32Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    inputs: int
    outputs: int


class _Task(NamedTuple):
    bounds: np.ndarray  # [rows + 1]: each row's share of `targets`
    targets: np.ndarray
    members: np.ndarray  # flat [2, padded vocabulary] of 0 and 1, or empty
    scale: float
    cap: float  # 0 for none
    entropy: bool
    group: int  # panels multiplied together
    depth: int  # terms multiplied together


class _Results(NamedTuple):
    picked: np.ndarray  # [edges]: each target's logit
    sums: np.ndarray  # [splits, rows, 5]
    larger: np.ndarray  # [splits, edges or 0]: how many logits exceed the target's
    top_logits: np.ndarray  # [splits, rows, k], largest first
    top_ids: np.ndarray


def _strip(out: Any, x: Any, layer: Any, panels: Any, k: int, top: int, rows: int) -> None:
    """Run the `strip` of the layer's own arithmetic. It exists only inside kernels."""


@overload(_strip, jit_options={"forceinline": True})
def _choose_strip(out: Any, x: Any, layer: Any, panels: Any, k: int, top: int, rows: int) -> Any:
    def float32(out: Any, x: Any, layer: Any, panels: Any, k: int, top: int, rows: int) -> None:
        weights = (layer.weight, layer.bias, layer.inputs)
        float32_strip(out, (x, top * layer.inputs), weights, panels, k, rows, top // ROWS)

    def int16(out: Any, x: Any, layer: Any, panels: Any, k: int, top: int, rows: int) -> None:
        int16_strip(out, x, layer, panels, k, top, rows, top // ROWS)

    return float32 if isinstance(x, types.Array) else int16


@njit(forceinline=True)
def _scale_and_cap(logits: Any, start: int, end: int, scale: float, cap: float) -> None:
    if scale != 1.0 or cap:
        for at in range(start, end, WIDTH):
            scaled = load(logits, at) * splat(scale)
            store(logits, at, soft_cap(scaled, cap) if cap else scaled)


@njit(forceinline=True)
def _largest(logits: Any, start: int, end: int) -> float:
    peaks = load(logits, start)
    for at in range(start + WIDTH, end, WIDTH):
        peaks = maximum(peaks, load(logits, at))
    return lane_max(peaks)


@njit(forceinline=True)
def _raise_peak(sums: Any, row: int, peak: float) -> None:
    drop = sums[row, _PEAK] - peak
    if drop > -np.inf:  # else nothing has been summed yet
        sums[row, _MOMENT] += drop * sums[row, _TOTAL]
        for field in range(_TOTAL, _MOMENT + 1):
            sums[row, field] *= math.exp(drop)
    sums[row, _PEAK] = peak


@njit(forceinline=True)
def _add_terms(sums: Any, row: int, logits: Any, line: Any, members: Any, entropy: bool) -> None:
    start, end, column = line
    shift, total = splat(sums[row, _PEAK]), splat(0.0)
    first, second, moment = splat(0.0), splat(0.0), splat(0.0)
    for at in range(start, end, WIDTH):
        below = load(logits, at) - shift
        terms = exp(below)
        total = total + terms
        if len(members):
            word = column + at - start
            first = fma(terms, load(members, word), first)
            second = fma(terms, load(members, len(members) // 2 + word), second)
        if entropy:  # the floor keeps an impossible word from adding infinity
            moment = fma(terms, maximum(splat(-100.0), below), moment)
    sums[row, _TOTAL] += lane_sum(total)
    if len(members):
        sums[row, _FIRST] += lane_sum(first)
        sums[row, _SECOND] += lane_sum(second)
    if entropy:
        sums[row, _MOMENT] += lane_sum(moment)


@njit(forceinline=True)
def _count_larger(logits: Any, start: int, end: int, threshold: float) -> int:
    count = 0
    for at in range(np.uint64(start), np.uint64(end)):  # unsigned: no wrap-around, so vectors
        count += logits[at] > threshold
    return count


@njit(forceinline=True)
def _keep_largest(best: Any, ids: Any, row: int, logits: Any, line: Any) -> None:
    """Insert a line's logits into the row's sorted list of the largest so far."""
    start, end, column = line
    last = best.shape[1] - 1
    for at in range(start, end):
        if logits[at] > best[row, last]:
            place = last
            while place and logits[at] > best[row, place - 1]:
                best[row, place], ids[row, place] = best[row, place - 1], ids[row, place - 1]
                place -= 1
            best[row, place], ids[row, place] = logits[at], column + at - start


@kernel
def _sweep(results: _Results, x: Any, layer: Any, task: _Task, split: int) -> None:
    """Sweep one split of the vocabulary, for all rows."""
    bounds, targets, members, scale, cap, entropy, group, depth = task
    picked, sums, larger = results.picked, results.sums[split], results.larger[split]
    best, best_ids = results.top_logits[split], results.top_ids[split]
    n, splits = len(sums), len(results.sums)
    n_panels, stride = len(layer.bias) // WIDTH, group * WIDTH
    groups = (n_panels + group - 1) // group
    # One tile of rows at a time is enough, unless its sums must wait for further terms.
    held = n if layer.inputs > depth else ROWS
    logits = np.empty(held * stride, np.float32)
    for number in range(groups * split // splits, groups * (split + 1) // splits):
        first, last = number * group, min((number + 1) * group, n_panels)
        column, width = first * WIDTH, (last - first) * WIDTH
        for k in range(0, layer.inputs, depth):
            for top in range(0, n, ROWS):
                rows, corner = min(ROWS, n - top), top * stride if top < held else 0
                _strip((logits, corner, stride), x, layer, (first, last, last), k, top, rows)
                if k + depth < layer.inputs:
                    continue
                for row in range(top, top + rows):
                    start = corner + (row - top) * stride
                    end = start + width
                    _scale_and_cap(logits, start, end, scale, cap)
                    for padding in range(start + layer.outputs - column, end):
                        logits[padding] = -np.inf
                    peak = _largest(logits, start, end)
                    for edge in range(bounds[row], bounds[row + 1]):
                        if len(larger) and peak > picked[edge]:
                            larger[edge] += _count_larger(logits, start, end, picked[edge])
                        if not len(larger) and column <= targets[edge] < column + width:
                            picked[edge] = logits[start + targets[edge] - column]
                    if peak == -np.inf:
                        continue
                    if peak > sums[row, _PEAK]:
                        _raise_peak(sums, row, peak)
                    _add_terms(sums, row, logits, (start, end, column), members, entropy)
                    if best.shape[1] and peak > best[row, best.shape[1] - 1]:
                        _keep_largest(best, best_ids, row, logits, (start, end, column))


@kernel
def _sweep_some(results: _Results, x: Any, layer: Any, task: _Task, taken: Any, me: int) -> None:
    """Sweep splits until none is left. Whoever sweeps them, they are merged in a fixed order."""
    while True:
        split = next_task(taken, me, len(results.sums))
        if split < 0:
            break
        _sweep(results, x, layer, task, split)


@parallel_kernel
def _sweep_all(results: _Results, x: Any, layer: Any, task: _Task, taken: Any) -> None:
    for worker in prange(len(taken)):
        _sweep_some(results, x, layer, task, taken, np.int64(worker))


@kernel
def _pick_one(x: Any, layer: Any, task: _Task, row: int, target: int) -> float:
    """Find a target's logit by the same tile as the sweep, so that the two agree to the bit."""
    logits, panel = np.empty(WIDTH, np.float32), target // WIDTH
    for k in range(0, layer.inputs, task.depth):
        _strip((logits, 0, WIDTH), x, layer, (panel, panel + 1, panel), k, row, 1)
    _scale_and_cap(logits, 0, WIDTH, task.scale, task.cap)
    return logits[target % WIDTH]


@parallel_kernel
def _pick_all(picked: Any, x: Any, layer: Any, task: _Task, rows: Any) -> None:
    for edge in prange(len(picked)):
        picked[edge] = _pick_one(x, layer, task, rows[edge], task.targets[edge])


def _merged(
    results: _Results, rows: torch.Tensor, wanted: Wanted[torch.Tensor]
) -> Scores[torch.Tensor]:
    sums = torch.from_numpy(results.sums)
    peak = sums[..., _PEAK].amax(0)
    drop = (sums[..., _PEAK] - peak).clamp(min=-1000)  # an empty split's peak is -infinity
    merged = (sums[..., _TOTAL:] * drop.exp()[..., None]).sum(0)
    total, subsets, moment = merged[:, 0], merged[:, 1:3], merged[:, 3]
    log_total = peak + total.log()
    logprob = (torch.from_numpy(results.picked) - log_total[rows]).float()
    mass = entropy = rank = top_ids = top_logprobs = None
    if wanted.subsets is not None:
        mass = (subsets / total[:, None]).log().float()
    if wanted.entropy:
        moment = moment + (sums[..., _TOTAL] * drop * drop.exp()).sum(0)
        entropy = (total.log() - moment / total).float()
    if wanted.rank:
        rank = 1 + torch.from_numpy(results.larger).sum(0)
    if wanted.top_k:
        logits = torch.from_numpy(results.top_logits).transpose(0, 1).flatten(1)
        ids = torch.from_numpy(results.top_ids).transpose(0, 1).flatten(1)
        top_logits, places = logits.topk(wanted.top_k)
        top_ids, top_logprobs = ids.gather(1, places), (top_logits - log_total[:, None]).float()
    return Scores(logprob, mass, entropy, rank, top_ids, top_logprobs)


def fused_head(
    hidden: torch.Tensor,
    layer: Packed | Int16Layer,
    rows: torch.Tensor,
    targets: torch.Tensor,
    wanted: Wanted[torch.Tensor] = ONLY_LOGPROBS,
    scale: float = 1.0,
    softcap: float | None = None,
) -> Scores[torch.Tensor]:
    """Do as `reference.log_softmax_gather` on `hidden @ weight.T + bias`, holding no logits."""
    if hidden.shape[1] != layer.inputs:
        raise ValueError(f"expected [rows, {layer.inputs}], got {tuple(hidden.shape)}")
    hidden, n, splits = hidden.float().contiguous(), len(hidden), max(_SPLITS, 2 * threads())
    operands: tuple[object, object]
    if isinstance(layer, Int16Layer):
        operands, group, depth = (quantize(hidden), layer), INT16_GROUP, INT16_DEPTH
    else:
        arrays = _Float32Layer(layer.weight, layer.bias, layer.inputs, layer.outputs)
        operands, group, depth = (flat(hidden), arrays), GROUP, DEPTH
    members = torch.zeros(2, 0 if wanted.subsets is None else len(layer.bias), dtype=torch.float32)
    if wanted.subsets is not None:
        members[:, : wanted.subsets.shape[1]] = wanted.subsets
    task = _Task(
        bounds=np.searchsorted(rows.numpy(), np.arange(n + 1)),
        targets=flat(targets),
        members=flat(members),
        scale=float(scale),
        cap=float(softcap or 0),
        entropy=bool(wanted.entropy),
        group=group,
        depth=depth,
    )
    results = _Results(
        picked=np.full(len(targets), np.nan, np.float32),
        sums=np.zeros((splits, n, 5)),
        larger=np.zeros((splits, len(targets) if wanted.rank else 0), np.int32),
        top_logits=np.full((splits, n, wanted.top_k), -np.inf, np.float32),
        top_ids=np.full((splits, n, wanted.top_k), -1, np.int32),
    )
    results.sums[..., _PEAK] = -np.inf
    if wanted.rank:  # the sweep compares with the targets' logits, so they come first
        _pick_all(results.picked, *operands, task, flat(rows))
    _sweep_all(results, *operands, task, new_counters())
    return _merged(results, rows, wanted)
