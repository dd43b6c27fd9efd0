"""Tree attention on CPUs.

Nodes arrive in preorder, so a node's ancestors are the latest nodes seen at each smaller depth.
Keys and values therefore live in a stack indexed by depth. The stack is also the cache between
batches, and nothing that the tree hides is ever multiplied.

Keys are stored less their root's key. That leaves a softmax as it is, unless its scores are capped,
but spares it much rounding: pythia-70m's scores reach 180,000, where float32 steps by 0.016.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange

from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.linear import flat, threads
from pairscore.kernels.simd import (
    ROWS,
    WIDTH,
    exp,
    lane_max,
    lane_sum,
    load,
    maximum,
    soft_cap,
    splat,
    store,
    tile,
)


class Head(NamedTuple):
    """One head's rows within a flat array."""

    data: np.ndarray
    start: int
    stride: int  # from one node to the next


class Stack(NamedTuple):
    """One head's keys and values on the current path."""

    root: np.ndarray  # [size]: the key that is taken from all of them
    keys: np.ndarray  # flat [levels / WIDTH, size, WIDTH], so that the tile reads them in order
    values: np.ndarray  # flat [levels, padded size]


class Scoring(NamedTuple):
    scale: float
    window: int
    cap: float  # 0 for none


@njit(forceinline=True)
def _padded(size: int) -> int:
    return (size + WIDTH - 1) // WIDTH * WIDTH


@njit(forceinline=True)
def _push(stack: Any, level: int, k: Any, v: Any, node: int, is_root: bool) -> None:
    # Unsigned indices spare numba's check for negative ones, which would stop vectorizing.
    size, step = np.uint64(len(stack.root)), np.uint64(WIDTH)
    key, value = np.uint64(k.start + node * k.stride), np.uint64(v.start + node * v.stride)
    column = np.uint64(level // WIDTH * len(stack.root) * WIDTH + level % WIDTH)
    line = np.uint64(level * _padded(len(stack.root)))
    if is_root:
        for i in range(size):
            stack.root[i] = k.data[key + i]
    for i in range(size):
        stack.keys[column + i * step] = k.data[key + i] - stack.root[i]
    for i in range(size):
        stack.values[line + i] = v.data[value + i]


@njit(forceinline=True)
def _softmax(scores: Any, low: int, high: int, end: int, scoring: Any) -> float:
    """Exponentiate scores[low:high], hiding all but the window before `end`; return their sum."""
    for at in range(low, high, WIDTH):
        scaled = load(scores, at) * splat(scoring.scale)
        store(scores, at, soft_cap(scaled, scoring.cap) if scoring.cap else scaled)
    for at in range(low, end - scoring.window):
        scores[at] = -np.inf
    store(scores, end, splat(-np.inf))
    store(scores, end + WIDTH, splat(-np.inf))
    peaks = load(scores, low)
    for at in range(low + WIDTH, high, WIDTH):
        peaks = maximum(peaks, load(scores, at))
    shift, total = splat(lane_max(peaks)), splat(0.0)
    for at in range(low, high, WIDTH):
        terms = exp(load(scores, at) - shift)
        store(scores, at, terms)
        total = total + terms
    store(scores, end, splat(0.0))
    return lane_sum(total)


@kernel
def _one_head(
    out: Any, q: Any, k: Any, v: Any, stack: Any, depth: Any, wanted: Any, scoring: Any
) -> None:
    size = len(stack.root)
    wide, stride = _padded(size), len(stack.keys) // size + 2 * WIDTH
    scores, totals = np.empty(ROWS * stride, np.float32), np.empty(ROWS, np.float32)
    zero = (np.zeros(WIDTH, np.float32), 0, 0)
    node = 0
    while node < len(depth):
        top, rows, needed = np.int64(depth[node]), 1, wanted[node]
        while rows < ROWS and node + rows < len(depth) and depth[node + rows] == top + rows:
            needed |= wanted[node + rows]
            rows += 1  # a chain of descendants shares one tile
        for row in range(rows):
            _push(stack, top + row, k, v, node + row, top + row == 0 and not scoring.cap)
        corner = out.start + node * out.stride
        if needed:
            low, high = max(0, top + 1 - scoring.window) // WIDTH * WIDTH, top + rows
            queries = (q.data, q.start + node * q.stride, q.stride)
            for at in range(low, high, WIDTH):
                keys = (stack.keys, at * size, WIDTH)
                tile((scores, at, stride), zero, queries, keys, rows, size)
            for row in range(rows):
                line = row * stride
                end = line + top + row + 1
                totals[row] = _softmax(scores, line + low, line + _padded(high), end, scoring)
            for at in range(0, wide, WIDTH):
                mixed, values = (
                    (out.data, corner + at, out.stride),
                    (stack.values, low * wide + at, wide),
                )
                tile(mixed, zero, (scores, low, stride), values, rows, high - low)
                for row in range(rows):
                    place = corner + row * out.stride + at
                    store(out.data, place, load(out.data, place) / splat(totals[row]))
        else:
            for row in range(rows):
                for at in range(0, wide, WIDTH):
                    store(out.data, corner + row * out.stride + at, splat(0.0))
        node += rows


@parallel_kernel
def _attend(
    out: Any,
    q: Any,
    k: Any,
    v: Any,
    node_strides: Any,
    head_strides: Any,
    roots: Any,
    keys: Any,
    values: Any,
    depth: Any,
    wanted: Any,
    group: int,
    scale: float,
    window: int,
    cap: float,
) -> None:
    """`node_strides` and `head_strides` are those of q, k and v. A `group` of heads shares keys."""
    heads, wide = len(roots), _padded(roots.shape[1])
    q_node, k_node, v_node = node_strides
    q_head, k_head, v_head = head_strides
    for index in prange(heads):
        head = np.int64(index)
        _one_head(
            Head(out, head * wide, heads * wide),
            Head(q, head * q_head, q_node),
            Head(k, head // group * k_head, k_node),
            Head(v, head // group * v_head, v_node),
            Stack(roots[head], keys[head], values[head]),
            depth,
            wanted,
            Scoring(scale, window, cap),
        )


def _storage(tensor: torch.Tensor) -> np.ndarray:
    """The memory that a strided tensor spans, flat and uncopied."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).numpy()


class KeyValueStack:
    """One layer's keys and values along the current path. Each query head has its own copy."""

    def __init__(self, heads: int, size: int, levels: int) -> None:
        levels, self._wide = (-(-n // WIDTH) * WIDTH for n in (levels, size))
        self._roots = np.zeros((heads, size), np.float32)
        self._keys = np.zeros((heads, levels * size), np.float32)
        self._values = np.zeros((heads, levels * self._wide), np.float32)

    def attend(
        self,
        qkv: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
        depth: np.ndarray,
        wanted: np.ndarray,
        scale: float,
        window: int | None = None,
        softcap: float | None = None,
    ) -> torch.Tensor:
        """Attend for the next nodes in preorder. Tensors are [nodes, heads, size].

        Rows that are not `wanted` only leave their keys and values, and may come back as zeros.
        """
        q, k, v = (t.float() if t.stride(2) == 1 else t.float().contiguous() for t in qkv)
        n, heads, size = q.shape
        out = q.new_empty(n, heads, self._wide)
        node_strides, head_strides, _ = zip(q.stride(), k.stride(), v.stride(), strict=True)
        threads()
        _attend(
            flat(out),
            _storage(q),
            _storage(k),
            _storage(v),
            node_strides,
            head_strides,
            self._roots,
            self._keys,
            self._values,
            depth,
            wanted,
            heads // k.shape[1],
            float(scale),
            window or 2**31,
            float(softcap or 0),
        )
        return out[..., :size].to(qkv[0].dtype)
