"""Tree attention on CPUs.

Nodes arrive in preorder, so a node's ancestors are the latest nodes seen at each smaller depth.
Keys and values therefore live in a stack indexed by depth. The stack is also the cache between
packs, and nothing that the tree hides is ever multiplied.

Keys are stored less their root's key. That leaves a softmax with no cap or sink as it is,
but spares it much rounding: pythia-70m's scores reach 180,000, where float32 steps by 0.016.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange

from pairscore.kernels.attention_reference import Scoring
from pairscore.kernels.jit import kernel, parallel_kernel
from pairscore.kernels.linear import flat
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
    tile,
)
from pairscore.kernels.tasks import threads


class Head(NamedTuple):
    """Locates one head's rows within a flat array."""

    data: np.ndarray
    start: int
    stride: int  # from one node to the next


class Stack(NamedTuple):
    """Holds one head's keys and values on the current path."""

    root: np.ndarray  # [size]: the key that is taken from all of them
    keys: np.ndarray  # flat [levels / WIDTH, size, WIDTH], so that the tile reads them in order
    values: np.ndarray  # flat [levels, padded value size]
    value_size: int


class HeadScoring(NamedTuple):
    scale: float
    window: int
    cap: float  # 0 for none
    centred: bool
    sink: float  # -inf for none
    slope: float


@njit(forceinline=True)
def _padded(size: int) -> int:
    return (size + WIDTH - 1) // WIDTH * WIDTH


@njit(forceinline=True)
def _push(stack: Any, level: int, k: Any, v: Any, node: int, is_root: bool) -> None:
    # Unsigned indices spare numba's check for negative ones, which would stop vectorizing.
    size, step = np.uint64(len(stack.root)), np.uint64(WIDTH)
    key, value = np.uint64(k.start + node * k.stride), np.uint64(v.start + node * v.stride)
    column = np.uint64(level // WIDTH * len(stack.root) * WIDTH + level % WIDTH)
    line = np.uint64(level * _padded(stack.value_size))
    if is_root:
        for i in range(size):
            stack.root[i] = k.data[key + i]
    for i in range(size):
        stack.keys[column + i * step] = k.data[key + i] - stack.root[i]
    finite = True
    for i in range(np.uint64(stack.value_size)):
        stack.values[line + i] = v.data[value + i]
        finite &= abs(v.data[value + i]) < np.float32(np.inf)
    if not finite:  # spoil the key instead, for the reason given in `attention_reference`
        stack.values[line : line + np.uint64(stack.value_size)] = 0
        stack.keys[column] = np.nan


@njit(forceinline=True)
def _softmax(scores: Any, low: int, high: int, end: int, scoring: Any, lanes: Any) -> Any:
    """Exponentiate scores[low:high], hiding all but the window before `end`; return their sum."""
    for at in range(low, high, WIDTH):
        scaled = load(scores, at) * splat(scoring.scale)
        if scoring.cap:
            scaled = soft_cap(scaled, scoring.cap)
        if scoring.slope:
            scaled = fma(lanes + splat(at + 1 - end), splat(scoring.slope), scaled)
        store(scores, at, scaled)
    for at in range(low, end - scoring.window):
        scores[at] = -np.inf
    store(scores, end, splat(-np.inf))
    store(scores, end + WIDTH, splat(-np.inf))
    peaks = splat(scoring.sink)
    for at in range(low, high, WIDTH):
        peaks = maximum(peaks, load(scores, at))
    peak, total = lane_max(peaks), splat(0.0)
    for at in range(low, high, WIDTH):
        terms = exp(load(scores, at) - splat(peak))
        store(scores, at, terms)
        total = total + terms
    store(scores, end, splat(0.0))
    if scoring.sink > -np.inf:
        return np.float32(lane_sum(total) + np.exp(scoring.sink - peak))
    return lane_sum(total)


@kernel
def _one_head(
    out: Any, q: Any, k: Any, v: Any, stack: Any, depth: Any, wanted: Any, scoring: Any
) -> None:
    size = len(stack.root)
    wide, stride = _padded(stack.value_size), len(stack.keys) // size + 2 * WIDTH
    scores, totals = np.empty(ROWS * stride, np.float32), np.empty(ROWS, np.float32)
    zero = (np.zeros(WIDTH, np.float32), 0, 0)
    lanes = load(np.arange(WIDTH).astype(np.float32), 0)
    node = 0
    while node < len(depth):
        top, rows, needed = np.int64(depth[node]), 1, wanted[node]
        while rows < ROWS and node + rows < len(depth) and depth[node + rows] == top + rows:
            needed |= wanted[node + rows]
            rows += 1  # a chain of descendants shares one tile
        for row in range(rows):
            _push(stack, top + row, k, v, node + row, top + row == 0 and scoring.centred)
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
                totals[row] = _softmax(
                    scores, line + low, line + _padded(high), end, scoring, lanes
                )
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
    value_size: int,
    scale: float,
    window: int,
    cap: float,
    centred: bool,
    sinks: Any,
    slopes: Any,
) -> None:
    """`node_strides` and `head_strides` are those of q, k and v. A `group` of heads shares keys."""
    heads, wide = len(roots), _padded(value_size)
    q_node, k_node, v_node = node_strides
    q_head, k_head, v_head = head_strides
    for index in prange(heads):
        head = np.int64(index)
        _one_head(
            Head(out, head * wide, heads * wide),
            Head(q, head * q_head, q_node),
            Head(k, head // group * k_head, k_node),
            Head(v, head // group * v_head, v_node),
            Stack(roots[head], keys[head], values[head], value_size),
            depth,
            wanted,
            HeadScoring(scale, window, cap, centred, sinks[head], slopes[head]),
        )


def storage(tensor: torch.Tensor) -> np.ndarray:
    """Return the memory that a strided tensor spans, flat and uncopied."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).numpy()


def float_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor in float32 with its last dimension contiguous, as it is if it can be."""
    return tensor.float() if tensor.stride(-1) == 1 else tensor.float().contiguous()


class KeyValueStack:
    """Keeps one layer's keys and values along the current path, in a copy for each query head."""

    def __init__(self, heads: int, size: int, value_size: int, levels: int) -> None:
        levels, self._wide = (-(-n // WIDTH) * WIDTH for n in (levels, value_size))
        self._roots = np.zeros((heads, size), np.float32)
        self._keys = np.zeros((heads, levels * size), np.float32)
        self._values = np.zeros((heads, levels * self._wide), np.float32)

    def attend(
        self,
        qkv: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
        depth: np.ndarray,
        wanted: np.ndarray,
        scoring: Scoring,
    ) -> torch.Tensor:
        """Attend for the next nodes in preorder. Tensors are [nodes, heads, size].

        Rows that are not `wanted` only leave their keys and values, and may come back as zeros.
        """
        q, k, v = map(float_rows, qkv)
        (n, heads, _), value_size = q.shape, v.shape[2]
        out = q.new_empty(n, heads, self._wide)
        node_strides, head_strides, _ = zip(q.stride(), k.stride(), v.stride(), strict=True)

        def by_head(given: torch.Tensor | None, otherwise: float) -> np.ndarray:
            return np.full(heads, otherwise, np.float32) if given is None else flat(given.float())

        threads()
        _attend(
            flat(out),
            storage(q),
            storage(k),
            storage(v),
            node_strides,
            head_strides,
            self._roots,
            self._keys,
            self._values,
            depth,
            wanted,
            heads // k.shape[1],
            value_size,
            float(scoring.scale),
            scoring.window or 2**31,
            float(scoring.softcap or 0),
            scoring.allows_centring,
            by_head(scoring.sinks, -np.inf),
            by_head(scoring.slopes, 0.0),
        )
        return out[..., :value_size].to(qkv[0].dtype)
