"""The head on CPUs: matrix product, log-sum-exp and gather, one cache-sized tile at a time."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit, prange

from pairscore.kernels.linear import DEPTH, GROUP, Packed, flat, strip, threads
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
    take_next,
)

_COLUMNS = GROUP * WIDTH


@njit(forceinline=True)
def _fold(
    state: Any, at: int, logits: Any, line: int, width: int, subsets: Any, column: int
) -> None:
    """Fold a line of logits into state[at:at + 4]: their maximum, their sum, two subsets' sums."""
    peaks = load(logits, line)
    for lane in range(WIDTH, width, WIDTH):
        peaks = maximum(peaks, load(logits, line + lane))
    peak = lane_max(peaks)
    if peak == -np.inf:
        return
    if peak > state[at]:
        for field in range(1, 4):
            state[at + field] *= math.exp(state[at] - peak)
        state[at] = peak
    shift, total, first, second = splat(state[at]), splat(0.0), splat(0.0), splat(0.0)
    for lane in range(0, width, WIDTH):
        terms = exp(load(logits, line + lane) - shift)
        total = total + terms
        if len(subsets):
            first = fma(terms, load(subsets, column + lane), first)
            second = fma(terms, load(subsets, len(subsets) // 2 + column + lane), second)
    state[at + 1] += lane_sum(total)
    if len(subsets):
        state[at + 2] += lane_sum(first)
        state[at + 3] += lane_sum(second)


@njit(nogil=True, cache=True)
def _sweep(
    state: Any, picked: Any, x: Any, layer: Any, edges: Any, subsets: Any, shape: Any, panels: Any
) -> None:
    """One split of the vocabulary, for all rows."""
    bounds, targets = edges
    vocabulary, scale, cap = shape
    n, inputs = len(bounds) - 1, layer[2]
    logits = np.empty(n * _COLUMNS, np.float32)
    for first in range(panels[0], panels[1], GROUP):
        last = min(first + GROUP, panels[1])
        column, width = first * WIDTH, (last - first) * WIDTH
        for k in range(0, inputs, DEPTH):
            for top in range(0, n, ROWS):
                rows = min(ROWS, n - top)
                out = (logits, top * _COLUMNS, _COLUMNS)
                strip(out, (x, top * inputs), layer, (first, last, last), k, rows, top // ROWS)
                if k + DEPTH < inputs:
                    continue
                for row in range(top, top + rows):
                    line = row * _COLUMNS
                    if scale != 1.0 or cap:
                        for at in range(line, line + width, WIDTH):
                            scaled = load(logits, at) * splat(scale)
                            store(logits, at, soft_cap(scaled, cap) if cap else scaled)
                    for lane in range(vocabulary - column, width):  # padding, after the cap
                        logits[line + lane] = -np.inf
                    for edge in range(bounds[row], bounds[row + 1]):
                        if column <= targets[edge] < column + width:
                            picked[edge] = logits[line + targets[edge] - column]
                    _fold(state, 4 * row, logits, line, width, subsets, column)


@njit(parallel=True, nogil=True, cache=True)
def _head(
    states: Any,
    picked: Any,
    x: Any,
    weight: Any,
    bias: Any,
    bounds: Any,
    targets: Any,
    subsets: Any,
    vocabulary: int,
    scale: float,
    cap: float,
    taken: Any,
) -> None:
    splits, groups = len(states), (len(bias) + _COLUMNS - 1) // _COLUMNS
    for _ in prange(splits):
        # Splits go to whichever thread is free, but are merged in a fixed order.
        while True:
            split = take_next(taken, 0)
            if split >= splits:
                break
            low, high = groups * split // splits * GROUP, groups * (split + 1) // splits * GROUP
            layer, shape = (weight, bias, len(weight) // len(bias)), (vocabulary, scale, cap)
            panels = (low, min(high, len(bias) // WIDTH))
            _sweep(states[split], picked, x, layer, (bounds, targets), subsets, shape, panels)


def fused_head(
    hidden: torch.Tensor,
    layer: Packed,
    rows: torch.Tensor,
    targets: torch.Tensor,
    subsets: torch.Tensor | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """`reference.log_softmax_gather` of `hidden @ weight.T + bias`, without those logits."""
    n = len(hidden)
    if hidden.shape[1] != layer.inputs:
        raise ValueError(f"expected [rows, {layer.inputs}], got {tuple(hidden.shape)}")
    members = torch.zeros(2, 0 if subsets is None else len(layer.bias), dtype=torch.float32)
    if subsets is not None:
        members[:, : subsets.shape[1]] = subsets
    states = np.zeros((max(32, 2 * threads()), n, 4))
    states[..., 0] = -np.inf
    picked = np.full(len(targets), np.nan, np.float32)
    bounds = np.searchsorted(rows.numpy(), np.arange(n + 1))
    _head(
        states.reshape(len(states), -1),
        picked,
        flat(hidden.float()),
        layer.weight,
        layer.bias,
        bounds,
        flat(targets),
        flat(members),
        layer.outputs,
        float(scale),
        float(softcap or 0),
        np.zeros(1, np.int64),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        peak = states[..., :1].max(0)
        sums = peak + np.log((states[..., 1:] * np.exp(states[..., :1] - peak)).sum(0))
        logprob = torch.from_numpy(picked - sums[rows.numpy(), 0]).float()
        return logprob, None if subsets is None else torch.from_numpy(
            sums[:, 1:] - sums[:, :1]
        ).float()
