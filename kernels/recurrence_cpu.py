"""The recurrence and the convolution of `recurrence_reference`, on CPUs.

A column of the state never meets another. So a task takes one strip of one head's state,
[key size, WIDTH], which stays in the L1 cache while it runs through the whole pack. In preorder a
node follows its parent except after a leaf, so the strip is copied only at forks and checkpoints.
Whole states exist only for the checkpoints that pass from one pack to the next.
"""

from typing import Any

import numpy as np
from numba import njit, prange
from torch import Tensor
from torch.nn import functional

from pairscore.kernels.attention_cpu import Head, float_rows, storage
from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.linear import ACTIVATIONS, activate, flat
from pairscore.kernels.recurrence_reference import Inputs, Steps
from pairscore.kernels.simd import WIDTH, fma, load, prefetch, splat, store
from pairscore.kernels.tasks import threads

_SUMS = 4  # kept apart, so that no multiply-add waits for the one before
_AHEAD = 3  # slots. The rows lie too far apart for the CPU to foresee them
_SILU = ACTIVATIONS.index("silu")


@njit(forceinline=True)
def _term(head: Any, at: int) -> Any:
    return splat(head.data[np.uint64(at)])  # unsigned, to spare the check for a negative index


@njit(forceinline=True)
def _remembered(strip: Any, size: int, k: Any, key: int) -> Any:
    """Multiply the key by the strip."""
    a = b = c = d = splat(0.0)
    for i in range(0, size, _SUMS):
        a = fma(_term(k, key + i), load(strip, i * WIDTH), a)
        b = fma(_term(k, key + i + 1), load(strip, (i + 1) * WIDTH), b)
        c = fma(_term(k, key + i + 2), load(strip, (i + 2) * WIDTH), c)
        d = fma(_term(k, key + i + 3), load(strip, (i + 3) * WIDTH), d)
    return (a + b) + (c + d)


@njit(forceinline=True)
def _update_line(strip: Any, i: int, key_term: Any, decay: Any, change: Any) -> Any:
    line = fma(key_term, change, load(strip, i * WIDTH) * decay)
    store(strip, i * WIDTH, line)
    return line


@njit(forceinline=True)
def _copy(target: Any, at: int, step: int, source: Any, start: int, stride: int, size: int) -> None:
    for i in range(size):
        store(target, at + i * step, load(source, start + i * stride))


@kernel
def _one_strip(
    out: Any, q: Any, k: Any, v: Any, decay: Any, rate: Any, corrects: bool,
    size: int, steps: Any, is_fork: Any, space: Any, checkpoints: Any,
) -> None:  # fmt: skip
    order, level, parent, loads, stores = steps
    terms = size * WIDTH
    strip, forks = space[:terms], space[terms:]  # the latter by level
    previous = -1
    for slot in order:
        if parent[slot] < 0 and loads[slot] < 0:
            strip[:] = 0
        elif parent[slot] < 0:
            _copy(strip, 0, WIDTH, checkpoints, loads[slot] * terms, WIDTH, size)
        elif parent[slot] != previous:
            _copy(strip, 0, WIDTH, forks, (level[slot] - 1) * terms, WIDTH, size)
        query, key = q.start + slot * q.stride, k.start + slot * k.stride
        for i in range(0, size, 16):
            prefetch(q.data, query + _AHEAD * q.stride + i)
            prefetch(k.data, key + _AHEAD * k.stride + i)
        prefetch(v.data, v.start + (slot + _AHEAD) * v.stride)
        prefetch(out.data, out.start + (slot + _AHEAD) * out.stride)

        kept, change = splat(decay[slot]), load(v.data, v.start + slot * v.stride)
        if corrects:
            change = change - _remembered(strip, size, k, key) * kept
        change = change * splat(rate[slot])
        even = odd = splat(0.0)
        for i in range(0, size, 2):
            upper = _update_line(strip, i, _term(k, key + i), kept, change)
            lower = _update_line(strip, i + 1, _term(k, key + i + 1), kept, change)
            even = fma(_term(q, query + i), upper, even)
            odd = fma(_term(q, query + i + 1), lower, odd)
        store(out.data, out.start + slot * out.stride, even + odd)

        if is_fork[slot]:
            _copy(forks, level[slot] * terms, WIDTH, strip, 0, WIDTH, size)
        if stores[slot] >= 0:
            _copy(checkpoints, stores[slot] * terms, WIDTH, strip, 0, WIDTH, size)
        previous = slot


@parallel_kernel
def _recur(
    out: Any, q: Any, k: Any, v: Any, slot_strides: Any, head_strides: Any, decay: Any, rate: Any,
    corrects: bool, group: int, shape: Any, order: Any, level: Any, parent: Any, loads: Any,
    stores: Any, is_fork: Any, space: Any, checkpoints: Any, inherited: Any, kept: Any, left: Any,
) -> None:  # fmt: skip
    """Each worker has a row of `space`, and one of `checkpoints` for its current strip."""
    heads, size, wide = shape
    q_slot, k_slot, v_slot = slot_strides
    q_head, k_head, v_head = head_strides
    strips, workers, terms = wide // WIDTH, len(space), size * WIDTH
    for index in prange(workers):
        me = np.int64(index)
        for task in range(heads * strips * me // workers, heads * strips * (me + 1) // workers):
            head, column = task // strips, task % strips * WIDTH
            corner = head * size * wide + column
            for n in range(len(inherited)):
                _copy(checkpoints[me], n * terms, WIDTH, inherited[n], corner, wide, size)
            _one_strip(
                Head(out, head * wide + column, heads * wide),
                Head(q, head // group * q_head, q_slot),
                Head(k, head // group * k_head, k_slot),
                Head(v, head * v_head + column, v_slot),
                decay[head], rate[head], corrects, size,
                (order, level, parent, loads, stores), is_fork, space[me], checkpoints[me],
            )  # fmt: skip
            for n in range(len(kept)):
                _copy(left[n], corner, wide, checkpoints[me], kept[n] * terms, WIDTH, size)


def recur(
    inputs: Inputs, corrects: bool, steps: Steps, inherited: Tensor | None, kept: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `recurrence_reference.recur`'s result, and the checkpoints whose numbers are `kept`.

    `inherited` has those that the pack before kept, which are the first of this one's.
    """

    def padded(part: Tensor, multiple: int) -> Tensor:
        missing = -part.shape[2] % multiple
        return float_rows(functional.pad(part, (0, missing)) if missing else part)

    q, k, v = padded(inputs.q, _SUMS), padded(inputs.k, _SUMS), padded(inputs.v, WIDTH)
    heads, size, wide = shape = v.shape[1], k.shape[2], v.shape[2]
    out, left = v.new_empty(v.shape), v.new_empty(len(kept), heads * size * wide)
    slot_strides, head_strides, _ = zip(q.stride(), k.stride(), v.stride(), strict=True)
    decay, rate = (part.T.contiguous().numpy() for part in (inputs.decay, inputs.rate))
    is_fork = np.bincount(steps.parent + 1, minlength=len(v) + 1)[1:] > 1
    space, checkpoints = (
        v.new_empty(threads(), strips * size * WIDTH).numpy()
        for strips in (steps.level.max() + 2, steps.checkpoints + 1)
    )
    _recur(
        flat(out), storage(q), storage(k), storage(v), slot_strides, head_strides, decay, rate,
        corrects, heads // k.shape[1], shape, steps.order, steps.level, steps.parent, steps.load,
        steps.store, is_fork, space, checkpoints,
        (left[:0] if inherited is None else inherited).numpy(), kept.numpy(), left.numpy(),
    )  # fmt: skip
    return out[..., : inputs.v.shape[2]], left


@njit(forceinline=True, fastmath={"contract"})
def _add_product(total: Any, row: Any, tap: Any) -> None:
    for channel in range(len(tap)):
        total[channel] += row[channel] * tap[channel]


@parallel_kernel
def _convolve(
    out: Any, inherited: Any, x: Any, stride: int, ancestors: Any, taps: Any, bias: Any, silu: bool
) -> None:
    for index in prange(len(out)):
        node, total = np.int64(index), out[index]
        for at in range(0, len(total), WIDTH):
            store(total, at, load(bias, at))
        _add_product(total, x[node * stride :], taps[len(taps) - 1])
        for tap in range(len(taps) - 1):
            slot = ancestors[node, tap]
            if slot >= len(inherited):
                _add_product(total, x[(slot - len(inherited)) * stride :], taps[tap])
            elif slot >= 0:
                _add_product(total, inherited[slot], taps[tap])
        if silu:
            for at in range(0, len(total), WIDTH):
                store(total, at, activate(load(total, at), _SILU))


def convolve(
    inherited: Tensor, x: Tensor, ancestors: Tensor, weight: Tensor, bias: Tensor | None, silu: bool
) -> Tensor:
    """Do what `recurrence_reference.convolve` does."""
    rows, channels = float_rows(x), x.shape[1]
    out = rows.new_empty(len(x), channels + -channels % WIDTH)
    start, taps = rows.new_zeros(out.shape[1]), weight.float().T.contiguous().numpy()
    if bias is not None:
        start[:channels] = bias
    threads()
    _convolve(
        out.numpy(), inherited.float().contiguous().numpy(), storage(rows), rows.stride(0),
        ancestors.numpy(), taps, start.numpy(), silu,
    )  # fmt: skip
    return out[:, :channels].to(x.dtype)
