"""A float32 linear layer for CPUs: weights packed once, bias and activation fused."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch.nn import functional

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
from pairscore.kernels.tasks import new_counters, next_task, threads  # noqa: F401 MOVED

ACTIVATIONS = (None, "gelu", "gelu_tanh", "silu", "relu")
_GELU, _GELU_TANH, _RELU = (ACTIVATIONS.index(name) for name in ("gelu", "gelu_tanh", "relu"))
# A block of weights, DEPTH terms by GROUP panels, is 192 KB and stays in L2 while the rows pass.
DEPTH = 768
GROUP = 64 // WIDTH
_TURNS = 32  # tiles of rows in one task
_BAND = _TURNS * ROWS


@dataclass(frozen=True)
class Packed:
    """A weight matrix in panels of WIDTH outputs, so that the tile reads it in order."""

    weight: np.ndarray  # flat [panels, inputs, WIDTH]
    bias: np.ndarray  # [panels * WIDTH]
    inputs: int
    outputs: int
    gated: bool = False  # panels of gates and of values alternate; `outputs` counts their products


def flat(tensor: torch.Tensor) -> np.ndarray:
    return tensor.contiguous().view(-1).numpy()


def pack(weight: torch.Tensor, bias: torch.Tensor | None = None, centre: bool = False) -> Packed:
    """Pack a weight [outputs, inputs].

    `centre` takes a typical row from every row. A softmax does not change, but loses less to
    rounding: the logits of pythia-70m lie near 1,000, and those of GPT-2 near -100.
    """
    outputs, inputs = weight.shape
    weight, whole, rest = weight.detach(), outputs // WIDTH, outputs % WIDTH
    panels = torch.empty(whole + bool(rest), inputs, WIDTH, dtype=torch.float32)
    panels[:whole] = weight[: whole * WIDTH].unflatten(0, (whole, WIDTH)).transpose(1, 2)
    if rest:
        panels[whole] = 0
        panels[whole, :, :rest] = weight[whole * WIDTH :].T
    if centre:
        panels -= weight[:: 1 + outputs // 512].float().mean(0)[:, None]
    padded = torch.zeros(len(panels) * WIDTH, dtype=torch.float32)
    if bias is not None:
        padded[:outputs] = bias.detach()
    return Packed(flat(panels), flat(padded), inputs, outputs)


def pack_gated(weight: torch.Tensor, bias: torch.Tensor | None = None) -> Packed:
    """Pack a weight [gates, then as many values], with each panel of gates before its values."""
    outputs = len(weight) // 2

    def alternated(rows: torch.Tensor) -> torch.Tensor:
        halves = functional.pad(rows.unflatten(0, (2, outputs)), (0, 0, 0, -outputs % WIDTH))
        return halves.unflatten(1, (-1, WIDTH)).transpose(0, 1).flatten(0, 2)

    packed = pack(alternated(weight), None if bias is None else alternated(bias[:, None])[:, 0])
    return replace(packed, outputs=outputs, gated=True)


def unpack(layer: Packed) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and the bias that `pack` or `pack_gated` was given."""
    halves = 2 if layer.gated else 1

    def in_order(packed: np.ndarray, columns: int) -> torch.Tensor:
        panels = torch.from_numpy(packed).view(-1, halves, columns, WIDTH)
        return panels.permute(1, 0, 3, 2).flatten(1, 2)[:, : layer.outputs].flatten(0, 1)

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
    """A vector's activation, by its place in ACTIVATIONS."""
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
    """Gates and values are summed in `sums` [_BAND, GROUP * WIDTH], and never reach memory."""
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
    """`activation(x @ weight.T + bias)` for float32 x [..., inputs], or its gated form."""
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
