"""A float32 linear layer for CPUs: weights packed once, bias and activation fused."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange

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

ACTIVATIONS = (None, "gelu", "gelu_tanh", "silu")
# A block of weights, DEPTH terms by GROUP panels, is 192 KB and stays in L2 while the rows pass.
DEPTH = 192
GROUP = 256 // WIDTH


@dataclass(frozen=True)
class Packed:
    """A weight matrix in panels of WIDTH outputs, so that the tile reads it in order."""

    weight: np.ndarray  # flat [panels, inputs, WIDTH]
    bias: np.ndarray  # [panels * WIDTH]
    inputs: int
    outputs: int


def flat(tensor: torch.Tensor) -> np.ndarray:
    return tensor.contiguous().view(-1).numpy()


def threads() -> int:
    """Make numba use as many threads as torch does, and return that number."""
    wanted = torch.get_num_threads()
    count = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(count)
    if torch.get_num_threads() != wanted:  # numba resets their shared OpenMP pool when it starts
        torch.set_num_threads(wanted)
    return count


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


@njit(forceinline=True)
def strip(out: Any, x: Any, layer: Any, panels: Any, k: int, rows: int, turn: int) -> None:
    """Add terms k to k + DEPTH to one tile of rows, over the panels `panels[0]:panels[1]`.

    `out` is (array, offset, stride), `x` (array, offset) and `layer` (weight, bias, inputs).
    Each `turn` over a block also fetches a slice of the next block from memory.
    """
    weight, bias, inputs = layer
    depth = min(DEPTH, inputs - k)
    for panel in range(panels[0], panels[1]):
        following = panel * inputs + k + depth if k + depth < inputs else (panel + GROUP) * inputs
        for term in range(turn * 6, min(DEPTH, turn * 6 + 6)):
            for lane in range(0, WIDTH, 16):
                prefetch(weight, (following + term) * WIDTH + lane)
        target = (out[0], out[1] + (panel - panels[0]) * WIDTH, out[2])
        start = (bias, panel * WIDTH, 0) if k == 0 else target
        columns = (weight, (panel * inputs + k) * WIDTH, WIDTH)
        tile(target, start, (x[0], x[1] + k, inputs), columns, rows, depth)


@njit(forceinline=True)
def _activate(x: Any, activation: int) -> Any:
    one = splat(1.0)
    if activation == 1:
        # Abramowitz and Stegun 7.1.26 gives the normal tail to within 8e-8.
        size = maximum(splat(0.0) - x, x)
        t = one / fma(size, splat(0.3275911 * 0.5**0.5), one)
        tail = fma(t, fma(t, splat(1.061405429), splat(-1.453152027)), splat(1.421413741))
        tail = t * fma(t, fma(t, tail, splat(-0.284496736)), splat(0.254829592))
        return maximum(splat(0.0), x) - splat(0.5) * size * tail * exp(splat(-0.5) * x * x)
    gate = x
    if activation == 2:  # 0.5 (1 + tanh u) is the sigmoid of 2u
        gate = x * fma(x * x, splat(0.044715 * 1.5957691216057308), splat(1.5957691216057308))
    return x / (one + exp(minimum(splat(60.0), splat(0.0) - gate)))


@njit(parallel=True, nogil=True, cache=True)
def _linear(
    out: Any, x: Any, weight: Any, bias: Any, n: int, activation: int, workers: int
) -> None:
    inputs, stride = len(x) // n, len(bias)
    n_panels, tiles = stride // WIDTH, (n + ROWS - 1) // ROWS
    # Splitting by panel reads each weight from memory once; a narrow layer is split by rows.
    by_panel = n_panels % workers == 0 or n_panels >= 16 * workers
    for worker in prange(workers):
        me = np.int64(worker)
        low, high = (
            (n_panels * me // workers, n_panels * (me + 1) // workers)
            if by_panel
            else (0, n_panels)
        )
        top, bottom = (
            (0, tiles) if by_panel else (tiles * me // workers, tiles * (me + 1) // workers)
        )
        for first in range(low, high, GROUP):
            last = min(first + GROUP, high)
            for k in range(0, inputs, DEPTH):
                for turn in range(bottom - top):
                    row = (top + turn) * ROWS
                    rows, corner = min(ROWS, n - row), row * stride + first * WIDTH
                    layer = (weight, bias, inputs)
                    strip(
                        (out, corner, stride),
                        (x, row * inputs),
                        layer,
                        (first, last),
                        k,
                        rows,
                        turn,
                    )
                    if activation and k + DEPTH >= inputs:
                        for line in range(corner, corner + rows * stride, stride):
                            for at in range(line, line + (last - first) * WIDTH, WIDTH):
                                store(out, at, _activate(load(out, at), activation))


def linear(x: torch.Tensor, layer: Packed, activation: str | None = None) -> torch.Tensor:
    """`activation(x @ weight.T + bias)` for float32 x [..., inputs]."""
    if x.shape[-1] != layer.inputs or x.dtype != torch.float32:
        raise ValueError(f"expected float32 [..., {layer.inputs}], got {x.dtype} {tuple(x.shape)}")
    out = x.new_empty(*x.shape[:-1], len(layer.bias))
    if n := x.numel() // layer.inputs:
        code = ACTIVATIONS.index(activation)
        _linear(flat(out), flat(x.detach()), layer.weight, layer.bias, n, code, threads())
    return out[..., : layer.outputs].contiguous()
