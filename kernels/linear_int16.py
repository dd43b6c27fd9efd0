"""Runs an int16 linear layer on x86 CPUs. Its activation quantizes its result for the next."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange

from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.linear import (
    ACTIVATIONS,
    Packed,
    activate,
    fill_panels,
    flat,
    memory,
    unpack,
)
from pairscore.kernels.quantize import (
    Int16Rows,
    empty_rows,
    padded,
    quantize,
    quantize_span,
    spans,
)
from pairscore.kernels.simd import ROWS, WIDTH, load, prefetch, store
from pairscore.kernels.simd_int16 import SPAN, tile
from pairscore.kernels.tasks import new_counters, next_task, threads

# DEPTH terms of a group of panels take 192 KB, and stay in L2 while the rows pass. A group's
# outputs are one span of the next layer's input.
DEPTH = 6 * SPAN
GROUP = SPAN // WIDTH
_TURNS = 32  # tiles of rows in one task
_BAND = _TURNS * ROWS
_WEIGHTS_AT_ONCE = 2**20  # that are converted together


class Int16Layer(NamedTuple):
    """Holds a weight matrix in panels of WIDTH outputs, so that the tile reads it in order."""

    weight: np.ndarray  # int32, flat [panels, padded(inputs) / 2, WIDTH]
    scales: np.ndarray  # float32, flat [panels, spans(inputs), WIDTH]
    bias: np.ndarray  # float32 [panels * WIDTH]
    inputs: int
    outputs: int
    gated: bool  # groups of gates and of values alternate; `outputs` counts their products


def _packed(
    rows: Callable[[int, int], tuple[torch.Tensor, torch.Tensor | None]],
    inputs: int,
    outputs: int,
    gated: bool,
    reuse: Int16Layer | None,
) -> Int16Layer:
    """Quantize a few outputs at a time. `rows(first, end)` gives their weights and biases."""
    parts, together = (2, GROUP) if gated else (1, 1)
    length, n_spans = padded(inputs) // 2, spans(inputs)
    count = parts * (outputs + -outputs % (together * WIDTH))
    pairs = memory(count * length, torch.int32, reuse.weight if reuse else None)
    scales = memory(count * n_spans, torch.float32, reuse.scales if reuse else None)
    biases = np.zeros(count, np.float32)
    step = max(1, _WEIGHTS_AT_ONCE // (inputs * SPAN)) * SPAN
    for first in range(0, outputs, step):
        weight, bias = rows(first, first + step)
        found = quantize(weight.float().contiguous())
        sources = [(pairs, found.pairs, length), (scales, found.scales, n_spans)]
        if bias is not None:
            sources.append((biases, flat(bias.float()), 1))
        for out, values, terms in sources:
            place = out[parts * first * terms : parts * (first + step) * terms]
            fill_panels(place, torch.from_numpy(values).view(parts, -1, terms), together)
    return Int16Layer(pairs, scales, biases, inputs, outputs, gated)


def pack(
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    gated: bool = False,
    reuse: Int16Layer | None = None,
) -> Int16Layer:
    """Pack a weight as `linear.pack` does, in int16."""
    parts = 2 if gated else 1

    def some(whole: torch.Tensor, first: int, end: int) -> torch.Tensor:
        return whole.detach().unflatten(0, (parts, -1))[:, first:end].flatten(0, 1)

    def rows(first: int, end: int) -> tuple[torch.Tensor, torch.Tensor | None]:
        return some(weight, first, end), None if bias is None else some(bias, first, end)

    return _packed(rows, weight.shape[1], len(weight) // parts, gated, reuse)


def repack(layer: Packed) -> Int16Layer:
    """Convert a float32 layer, without a whole copy of it."""
    rows = functools.partial(unpack, layer)
    return _packed(rows, layer.inputs, layer.outputs, layer.gated, None)


@njit(forceinline=True)
def strip(
    out: Any, x: Int16Rows, layer: Int16Layer, panels: Any, k: int, top: int, rows: int, turn: int
) -> None:
    """Add terms k to k + DEPTH to the tile of rows from `top`, over a group of panels.

    Each of the first _TURNS turns over a block of weights fetches a slice of the next block.
    """
    out_array, corner, out_stride = out
    first_panel, end_panel, next_group = panels  # the next group follows the last block of terms
    length, n_spans = padded(layer.inputs) // 2, spans(layer.inputs)
    first_pair, first_span = k // 2, k // SPAN
    pairs = min(DEPTH // 2, length - first_pair)
    x_pairs = (x.pairs, top * length + first_pair, length)
    x_scales = (x.scales, top * n_spans + first_span, n_spans)
    for nth in range(end_panel - first_panel):
        panel = first_panel + nth
        here = panel * length + first_pair
        ahead = here + pairs if first_pair + pairs < length else (next_group + nth) * length
        if ahead != here:
            share = DEPTH // 2 // _TURNS
            for pair in range(turn * share, min(DEPTH // 2, length, (turn + 1) * share)):
                for lane in range(0, WIDTH, 16):
                    prefetch(layer.weight, (ahead + pair) * WIDTH + lane)
        target = (out_array, corner + nth * WIDTH, out_stride)
        for row in range(ROWS):
            for lane in range(0, WIDTH, 16):
                prefetch(out_array, corner + nth * WIDTH + row * out_stride + lane)
        start = (layer.bias, panel * WIDTH, 0) if k == 0 else target
        weight = (layer.weight, here * WIDTH)
        weight_scales = (layer.scales, (panel * n_spans + first_span) * WIDTH)
        tile(target, start, x_pairs, x_scales, weight, weight_scales, rows, pairs)


@njit(forceinline=True)
def _activate_band(
    out: Int16Rows, sums: Any, span: int, band: Any, activation: int, gated: bool
) -> None:
    """Activate `sums` [gates or outputs, then values][_BAND, SPAN] into one span of `out`."""
    top, bottom = band
    columns = min(SPAN, padded(out.width) - span * SPAN)
    for row in range(top, bottom):
        line = (row - top) * SPAN
        for at in range(line, line + columns, WIDTH):
            value = activate(load(sums, at), activation)
            store(sums, at, value * load(sums, at + _BAND * SPAN) if gated else value)
    for row in range(top, bottom):
        quantize_span(out, row, span, sums, (row - top) * SPAN)


@kernel
def _work(
    sums: Any, out: Int16Rows, x: Int16Rows, layer: Int16Layer, activation: int, taken: Any, me: int
) -> None:
    """Do tasks until none is left. A task is a band of rows by a span of outputs.

    With no activation, `sums` is the whole result. With one, it is this worker's own space for one
    task, and the result goes to `out`.
    """
    bands, parts = (x.rows + _BAND - 1) // _BAND, 2 if layer.gated else 1
    width = padded(layer.outputs)
    tasks = spans(layer.outputs) * bands
    while True:
        task = next_task(taken, me, tasks)
        if task < 0:
            break
        span, top = task // bands, task % bands * _BAND
        bottom, n_panels = min(top + _BAND, x.rows), min(SPAN, width - span * SPAN) // WIDTH
        for part in range(parts):
            first = (span * parts + part) * GROUP
            next_group = first + GROUP if part + 1 < parts else (task + 1) // bands * parts * GROUP
            panels = (first, first + n_panels, next_group)
            corner, stride = top * width + span * SPAN, width
            if activation:
                corner, stride = part * _BAND * SPAN, SPAN
            for k in range(0, layer.inputs, DEPTH):
                for row in range(top, bottom, ROWS):
                    target = (sums, corner + (row - top) * stride, stride)
                    rows, turn = min(ROWS, bottom - row), (row - top) // ROWS
                    strip(target, x, layer, panels, k, row, rows, turn)
        if activation:
            _activate_band(out, sums, span, (top, bottom), activation, layer.gated)


@parallel_kernel
def _linear(
    sums: Any, out: Int16Rows, x: Int16Rows, layer: Int16Layer, activation: int, taken: Any
) -> None:
    for worker in prange(len(taken)):
        me = np.int64(worker)
        _work(sums[me if activation else 0], out, x, layer, activation, taken, me)


def _run(sums: torch.Tensor, out: Int16Rows, x: Int16Rows, layer: Int16Layer, code: int) -> None:
    if x.width != layer.inputs:
        raise ValueError(f"expected rows of {layer.inputs}, got rows of {x.width}")
    _linear(sums.numpy(), out, x, layer, code, new_counters())


def product(x: Int16Rows, layer: Int16Layer) -> torch.Tensor:
    """Compute `x @ weight.T + bias`, in float32."""
    if layer.gated:
        raise ValueError("a gated layer needs an activation")
    sums = torch.empty(x.rows, padded(layer.outputs), dtype=torch.float32)
    _run(sums.view(1, sums.numel()), empty_rows(0, 0), x, layer, 0)
    return sums[:, : layer.outputs].contiguous()


def activated(x: Int16Rows, layer: Int16Layer, activation: str) -> Int16Rows:
    """Compute `activation(x @ weight.T + bias)`, or its gated form, for the next product."""
    out = empty_rows(x.rows, layer.outputs)
    sums = torch.empty(threads(), 2 * _BAND * SPAN, dtype=torch.float32)
    _run(sums, out, x, layer, ACTIVATIONS.index(activation))
    return out
