"""Quantizes rows of float32 to int16, with one scale for each SPAN of terms.

A value is `int16 * scale`. The scale is so large that the integers of a span have a Euclidean norm
of at most _NORM. Rounding adds at most sqrt(SPAN) / 2 to that. By Cauchy-Schwarz no sum of products
of two such spans, nor any part of that sum, can then reach 2**31, which is 46,341 squared.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange
from numba.extending import register_jitable

from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.linear import flat, memory
from pairscore.kernels.norm_cpu import flat_or_absent, norm_row
from pairscore.kernels.simd import WIDTH, fma, lane_max, lane_sum, load, maximum, splat
from pairscore.kernels.simd_int16 import SPAN, store_rounded
from pairscore.kernels.tasks import threads

_NORM, _PEAK = 46_000, 32_767  # in units of the scale
# Squares of values below this underflow, and would hide from the norm; such values become 0.
_SMALLEST_SCALE = np.float32(2.0**-60)


class Int16Rows(NamedTuple):
    pairs: np.ndarray  # int32, flat [rows, padded(width) / 2]: two int16 each, padded with zeros
    scales: np.ndarray  # float32, flat [rows, spans(width)]
    rows: int
    width: int


@register_jitable(forceinline=True)
def padded(width: int) -> int:
    return (width + WIDTH - 1) // WIDTH * WIDTH


@register_jitable(forceinline=True)
def spans(width: int) -> int:
    return (width + SPAN - 1) // SPAN


def empty_rows(rows: int, width: int) -> Int16Rows:
    pairs = memory(rows * padded(width) // 2, torch.int32)
    return Int16Rows(pairs, memory(rows * spans(width), torch.float32), rows, width)


@njit(forceinline=True)
def quantize_span(out: Int16Rows, row: int, span: int, values: Any, at: int) -> None:
    """Fill one span of `out` from `values[at:]`. NaN or infinity gives a scale like itself."""
    stride = padded(out.width)
    terms = min(SPAN, stride - span * SPAN)
    squares, peaks = splat(0.0), splat(0.0)
    for lane in range(0, terms, WIDTH):
        value = load(values, at + lane)
        squares = fma(value, value, squares)
        peaks = maximum(peaks, value * value)
    # The larger of two squared scales; written so that a NaN in the sum survives.
    squared = np.float64(lane_sum(squares)) * (1 / _NORM**2)
    for_peak = np.float64(lane_max(peaks)) * (1 / _PEAK**2)
    if for_peak > squared:
        squared = for_peak
    scale = np.float32(np.sqrt(squared))
    if scale < _SMALLEST_SCALE:
        scale = _SMALLEST_SCALE
    out.scales[row * spans(out.width) + span] = scale
    inverse, first = splat(1.0) / splat(scale), row * stride + span * SPAN
    for lane in range(0, terms, WIDTH):
        store_rounded(out.pairs, (first + lane) // 2, load(values, at + lane) * inverse)


@kernel
def _some_rows(
    out: Int16Rows, stream: Any, delta: Any, gain: Any, shift: Any, eps: float, top: int, end: int
) -> None:
    width = out.width
    normed = np.zeros(padded(width), np.float32)
    for row in range(top, end):
        start = row * width
        if len(delta):
            for at in range(np.uint64(start), np.uint64(start + width)):  # unsigned: no wrap-around
                stream[at] += delta[at]
        norm_row(normed, 0, stream, start, width, gain, shift, eps)
        for span in range(spans(width)):
            quantize_span(out, row, span, normed, span * SPAN)


@parallel_kernel
def _all_rows(
    out: Int16Rows, stream: Any, delta: Any, gain: Any, shift: Any, eps: float, workers: int
) -> None:
    for worker in prange(workers):
        share = np.int64(worker)
        top, end = out.rows * share // workers, out.rows * (share + 1) // workers
        _some_rows(out, stream, delta, gain, shift, eps, top, end)


def quantize(
    stream: torch.Tensor,
    delta: torch.Tensor | None = None,
    gain: torch.Tensor | None = None,
    shift: torch.Tensor | None = None,
    eps: float = 0.0,
) -> Int16Rows:
    """Do as `norm_cpu.add_norm`, with the result in int16. By default, only quantize the rows."""
    if stream.dtype != torch.float32 or not stream.is_contiguous():
        raise ValueError("expected contiguous rows of float32")
    if delta is not None and delta.shape != stream.shape:
        raise ValueError(f"cannot add {tuple(delta.shape)} to {tuple(stream.shape)}")
    out = empty_rows(*stream.shape)
    if any(part is not None and len(part) != out.width for part in (gain, shift)):
        raise ValueError(f"the norm is not for rows of {out.width}")
    _all_rows(out, flat(stream), *map(flat_or_absent, (delta, gain, shift)), float(eps), threads())
    return out
