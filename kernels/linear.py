"""Runs a float32 linear layer on CPUs, with packed weights and a fused bias and activation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numba import njit, prange

from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.simd import (
    ROWS,
    WIDTH,
    exp,
    fma,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    tile,
)
from pairscore.kernels.tasks import new_counters, next_task

ACTIVATIONS = (None, "gelu", "gelu_tanh", "silu", "relu")
_GELU, _GELU_TANH, _RELU = (ACTIVATIONS.index(name) for name in ("gelu", "gelu_tanh", "relu"))
# A block of weights, DEPTH terms by GROUP panels, is 192 KB and stays in L2 while the rows pass.
DEPTH = 768
GROUP = 64 // WIDTH
_TURNS = 32  # tiles of rows in one task
_BAND = _TURNS * ROWS


@dataclass(frozen=True)
class Packed:
    """Holds a weight matrix in panels of WIDTH outputs, so that the tile reads it in order."""

    weight: np.ndarray  # flat [panels, inputs, WIDTH]
    bias: np.ndarray  # [panels * WIDTH]
    inputs: int
    outputs: int
    gated: bool = False  # panels of gates and of values alternate; `outputs` counts their products


def flat(tensor: torch.Tensor) -> np.ndarray:
    return tensor.contiguous().view(-1).numpy()


def memory(count: int, dtype: torch.dtype, reuse: np.ndarray | None = None) -> np.ndarray:
    """Return `reuse` if it has that size, else a new array. Unlike NumPy's, it is aligned."""
    if reuse is not None and len(reuse) == count:
        return reuse
    return torch.empty(count, dtype=dtype, device="cpu").numpy()


def fill_panels(out: np.ndarray, parts: torch.Tensor, together: int = 1) -> None:
    """Write `parts` [1 or 2, outputs, terms] as panels [terms, WIDTH], padded with zeros.

    Two parts take turns, `together` panels at a time. Nothing is copied on the way.
    """
    count, outputs, terms = parts.shape
    panels = torch.from_numpy(out).view(-1, count, together, terms, WIDTH).transpose(0, 1).mT
    whole, rest = divmod(outputs, together * WIDTH)
    panels[:, :whole] = parts[:, : outputs - rest].unflatten(1, (whole, together, WIDTH))
    if rest:
        panels[:, whole] = 0
        for number, rows in enumerate(parts[:, outputs - rest :].split(WIDTH, 1)):
            panels[:, whole, number, : rows.shape[1]] = rows


def pack(
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    gated: bool = False,
    less: torch.Tensor | None = None,
    reuse: Packed | None = None,
) -> Packed:
    """Pack a weight [outputs, inputs] of any dtype, or if `gated`, [gates, then as many values].

    The row `less` is taken from every row. The memory of `reuse` is overwritten, if it fits.
    """
    parts, inputs = 2 if gated else 1, weight.shape[1]
    outputs = len(weight) // parts
    padded = parts * (outputs + -outputs % WIDTH)
    panels = memory(padded * inputs, torch.float32, reuse.weight if reuse else None)
    fill_panels(panels, weight.detach().unflatten(0, (parts, outputs)))
    if less is not None:
        torch.from_numpy(panels).view(-1, inputs, WIDTH).sub_(less[:, None])
    biases = np.zeros(padded, np.float32)
    if bias is not None:
        fill_panels(biases, bias.detach().reshape(parts, outputs, 1))
    return Packed(panels, biases, inputs, outputs, gated)


def unpack(
    layer: Packed, first: int = 0, end: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weight and the bias that were packed, or those of the outputs `first` to `end`.

    `first` is a multiple of WIDTH.
    """
    parts, end = 2 if layer.gated else 1, min(end or layer.outputs, layer.outputs)

    def in_order(packed: np.ndarray, terms: int) -> torch.Tensor:
        panels = torch.from_numpy(packed).view(-1, parts, terms, WIDTH)
        some = panels[first // WIDTH : -(-end // WIDTH)]
        return some.permute(1, 0, 3, 2).flatten(1, 2)[:, : end - first].flatten(0, 1)

    return in_order(layer.weight, layer.inputs), in_order(layer.bias, 1)[:, 0]


@njit(forceinline=True)
def strip(out: Any, x: Any, layer: Any, panels: Any, k: int, rows: int, turn: int) -> None:
    """Add terms k to k + DEPTH to one tile of rows, over a group of panels.

    Each of the first _TURNS turns over a block of weights fetches a slice of the next block.
    """
    out_array, corner, out_stride = out
    x_array, x_start = x
    weight, bias, inputs = layer
    first_panel, end_panel, next_group = panels  # the next group follows the last block of terms
    depth = min(DEPTH, inputs - k)
    for step in range(end_panel - first_panel):
        panel = first_panel + step
        block = panel * inputs + k
        next_block = block + depth if k + depth < inputs else (next_group + step) * inputs
        if next_block != block:
            share = DEPTH // _TURNS
            for term in range(turn * share, min(DEPTH, inputs, (turn + 1) * share)):
                for lane in range(0, WIDTH, 16):
                    prefetch(weight, (next_block + term) * WIDTH + lane)
        place = corner + step * WIDTH
        for row in range(ROWS):
            prefetch(out_array, place + row * out_stride)
        target = (out_array, place, out_stride)
        start = (bias, panel * WIDTH, 0) if k == 0 else target
        columns = (weight, block * WIDTH, WIDTH)
        tile(target, start, (x_array, x_start + k, inputs), columns, rows, depth)


@njit(forceinline=True)
def activate(x: Any, activation: int) -> Any:
    """Activate a vector. The function is named by its place in ACTIVATIONS."""
    one = splat(1.0)
    if activation == _RELU:
        return maximum(splat(0.0), x)
    if activation == _GELU:
        # Abramowitz and Stegun 7.1.26 gives the normal tail to within 8e-8.
        size = maximum(splat(0.0) - x, x)
        t = one / fma(size, splat(0.3275911 * 0.5**0.5), one)
        tail = fma(t, fma(t, splat(1.061405429), splat(-1.453152027)), splat(1.421413741))
        tail = t * fma(t, fma(t, tail, splat(-0.284496736)), splat(0.254829592))
        return maximum(splat(0.0), x) - splat(0.5) * size * tail * exp(splat(-0.5) * x * x)
    gate = x
    if activation == _GELU_TANH:  # 0.5 (1 + tanh u) is the sigmoid of 2u
        gate = x * fma(x * x, splat(0.044715 * 1.5957691216057308), splat(1.5957691216057308))
    return x / (one + exp(minimum(splat(60.0), splat(0.0) - gate)))


@njit(forceinline=True)
def _plain_task(out: Any, x: Any, layer: Any, activation: int, panels: Any, band: Any) -> None:
    _, bias, inputs = layer
    first_panel, end_panel, _ = panels
    top, bottom = band
    stride, columns = len(bias), (end_panel - first_panel) * WIDTH
    for k in range(0, inputs, DEPTH):
        for row in range(top, bottom, ROWS):
            rows, turn = min(ROWS, bottom - row), (row - top) // ROWS
            corner = row * stride + first_panel * WIDTH
            strip((out, corner, stride), (x, row * inputs), layer, panels, k, rows, turn)
            if activation and k + DEPTH >= inputs:
                for line in range(corner, corner + rows * stride, stride):
                    for at in range(line, line + columns, WIDTH):
                        store(out, at, activate(load(out, at), activation))


@njit(forceinline=True)
def _gated_task(
    out: Any, x: Any, layer: Any, activation: int, panels: Any, band: Any, sums: Any
) -> None:
    """Sum gates and values in `sums` [_BAND, GROUP * WIDTH], so that they never reach memory."""
    _, bias, inputs = layer
    first_panel, end_panel, _ = panels
    top, bottom = band
    stride, wide = len(bias) // 2, GROUP * WIDTH
    for k in range(0, inputs, DEPTH):
        for row in range(top, bottom, ROWS):
            rows, turn = min(ROWS, bottom - row), (row - top) // ROWS
            strip((sums, (row - top) * wide, wide), (x, row * inputs), layer, panels, k, rows, turn)
            if k + DEPTH < inputs:
                continue
            for line in range(row, row + rows):
                for panel in range(first_panel, end_panel, 2):
                    at = (line - top) * wide + (panel - first_panel) * WIDTH
                    gate, value = activate(load(sums, at), activation), load(sums, at + WIDTH)
                    store(out, line * stride + panel // 2 * WIDTH, gate * value)


@kernel
def _work(out: Any, x: Any, layer: Any, activation: int, sums: Any, taken: Any, me: int) -> None:
    """Do tasks until none is left. A task is a band of rows by a group of panels."""
    _, bias, inputs = layer
    n, n_panels = len(x) // inputs, len(bias) // WIDTH
    bands = (n + _BAND - 1) // _BAND
    while True:
        task = next_task(taken, me, (n_panels + GROUP - 1) // GROUP * bands)
        if task < 0:
            break
        first, top = task // bands * GROUP, task % bands * _BAND
        panels = (first, min(first + GROUP, n_panels), (task + 1) // bands * GROUP)
        band = (top, min(top + _BAND, n))
        if len(sums):
            _gated_task(out, x, layer, activation, panels, band, sums)
        else:
            _plain_task(out, x, layer, activation, panels, band)


@parallel_kernel
def _linear(
    out: Any, x: Any, weight: Any, bias: Any, activation: int, sums: Any, taken: Any
) -> None:
    for worker in prange(len(sums)):
        layer = (weight, bias, len(weight) // len(bias))
        _work(out, x, layer, activation, sums[worker], taken, np.int64(worker))


def linear(x: torch.Tensor, layer: Packed, activation: str | None = None) -> torch.Tensor:
    """Compute `activation(x @ weight.T + bias)` for float32 x [..., inputs], or its gated form."""
    if x.shape[-1] != layer.inputs or x.dtype != torch.float32:
        raise ValueError(f"expected float32 [..., {layer.inputs}], got {x.dtype} {tuple(x.shape)}")
    if layer.gated and activation is None:
        raise ValueError("a gated layer needs an activation")
    taken = new_counters()
    out = x.new_empty(*x.shape[:-1], len(layer.bias) // (2 if layer.gated else 1))
    sums = x.new_empty(len(taken), _BAND * GROUP * WIDTH if layer.gated else 0).numpy()
    code = ACTIVATIONS.index(activation)
    _linear(flat(out), flat(x.detach()), layer.weight, layer.bias, code, sums, taken)
    return out[..., : layer.outputs].contiguous()
