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
    take_next,
    tile,
)

ACTIVATIONS = (None, "gelu", "gelu_tanh", "silu")
# A block of weights, DEPTH terms by GROUP panels, is 192 KB and stays in L2 while the rows pass.
DEPTH = 768
GROUP = 64 // WIDTH
_BAND = 32 * ROWS  # rows in one task
_APART = 16  # keeps the workers' counters in separate cache lines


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
    Each of the first 32 turns over a block fetches a slice of the next, which starts at the panel
    `panels[2]` once all terms are done.
    """
    weight, bias, inputs = layer
    depth = min(DEPTH, inputs - k)
    for step in range(panels[1] - panels[0]):
        panel = panels[0] + step
        following = (
            panel * inputs + k + depth if k + depth < inputs else (panels[2] + step) * inputs
        )
        if following != panel * inputs + k:
            for term in range(turn * (DEPTH // 32), min(DEPTH, inputs, (turn + 1) * (DEPTH // 32))):
                for lane in range(0, WIDTH, 16):
                    prefetch(weight, (following + term) * WIDTH + lane)
        target = (out[0], out[1] + step * WIDTH, out[2])
        for row in range(ROWS):
            prefetch(out[0], target[1] + row * out[2])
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


@njit(nogil=True, cache=True)
def _work(out: Any, x: Any, layer: Any, activation: int, taken: Any, me: int) -> None:
    """Do this worker's run of tasks, then help the others. A task is a band of rows by a group.

    Neighbouring tasks share their weights. Who does a task does not change its result.
    """
    stride, inputs, workers = len(layer[1]), layer[2], len(taken) // _APART
    n, n_panels = len(x) // inputs, stride // WIDTH
    bands = (n + _BAND - 1) // _BAND
    tasks = (n_panels + GROUP - 1) // GROUP * bands
    for other in range(workers):
        owner = (me + other) % workers
        begin, end = tasks * owner // workers, tasks * (owner + 1) // workers
        while True:
            task = begin + take_next(taken, owner * _APART)
            if task >= end:
                break
            first, top = task // bands * GROUP, task % bands * _BAND
            panels = (first, min(first + GROUP, n_panels), (task + 1) // bands * GROUP)
            for k in range(0, inputs, DEPTH):
                for row in range(top, min(top + _BAND, n), ROWS):
                    rows, corner = min(ROWS, n - row), row * stride + first * WIDTH
                    turn = (row - top) // ROWS
                    strip((out, corner, stride), (x, row * inputs), layer, panels, k, rows, turn)
                    if activation and k + DEPTH >= inputs:
                        for line in range(corner, corner + rows * stride, stride):
                            for at in range(line, line + (panels[1] - first) * WIDTH, WIDTH):
                                store(out, at, _activate(load(out, at), activation))


@njit(parallel=True, nogil=True, cache=True)
def _linear(out: Any, x: Any, weight: Any, bias: Any, activation: int, taken: Any) -> None:
    for worker in prange(len(taken) // _APART):
        layer = (weight, bias, len(weight) // len(bias))
        _work(out, x, layer, activation, taken, np.int64(worker))


def linear(x: torch.Tensor, layer: Packed, activation: str | None = None) -> torch.Tensor:
    """`activation(x @ weight.T + bias)` for float32 x [..., inputs]."""
    if x.shape[-1] != layer.inputs or x.dtype != torch.float32:
        raise ValueError(f"expected float32 [..., {layer.inputs}], got {x.dtype} {tuple(x.shape)}")
    out = x.new_empty(*x.shape[:-1], len(layer.bias))
    code, taken = ACTIVATIONS.index(activation), np.zeros(threads() * _APART, np.int64)
    _linear(flat(out), flat(x.detach()), layer.weight, layer.bias, code, taken)
    return out[..., : layer.outputs].contiguous()
