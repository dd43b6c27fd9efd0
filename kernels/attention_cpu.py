"""Tree attention on CPUs.

Nodes arrive in preorder, so a node's ancestors are the latest nodes seen at each smaller depth.
Keys and values therefore live in a stack indexed by depth. The stack is also the cache between
batches, and nothing that the tree hides is ever multiplied.

Keys are stored less their root's key. That leaves a softmax as it is, unless its scores are capped,
but spares it much rounding: pythia-70m's scores reach 180,000, where float32 steps by 0.016.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange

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


@njit(forceinline=True)
def _padded(size: int) -> int:
    return (size + WIDTH - 1) // WIDTH * WIDTH


@njit(forceinline=True)
def _softmax(scores: Any, low: int, high: int, seen: Any, scale: float, cap: float) -> float:
    """Exponentiate scores[low:high], hiding all but `seen[0]:seen[1]`, and return their sum."""
    for at in range(low, high, WIDTH):
        scaled = load(scores, at) * splat(scale)
        store(scores, at, soft_cap(scaled, cap) if cap else scaled)
    for at in range(low, seen[0]):
        scores[at] = -np.inf
    store(scores, seen[1], splat(-np.inf))
    store(scores, seen[1] + WIDTH, splat(-np.inf))
    peaks = load(scores, low)
    for at in range(low + WIDTH, high, WIDTH):
        peaks = maximum(peaks, load(scores, at))
    shift, total = splat(lane_max(peaks)), splat(0.0)
    for at in range(low, high, WIDTH):
        terms = exp(load(scores, at) - shift)
        store(scores, at, terms)
        total = total + terms
    store(scores, seen[1], splat(0.0))
    return lane_sum(total)


@njit(nogil=True, cache=True)
def _one_head(
    out: Any, q: Any, k: Any, v: Any, keys: Any, values: Any, depth: Any, wanted: Any, shape: Any
) -> None:
    """`out`, `q`, `k` and `v` are (array, offset of this head, stride between nodes)."""
    size, window, scale, cap = shape
    wide, root, keys = _padded(size), keys[:size], keys[size:]
    stride = len(keys) // size + 2 * WIDTH
    scores, zeros = np.empty(ROWS * stride, np.float32), np.zeros(WIDTH, np.float32)
    totals = np.empty(ROWS, np.float32)
    node = 0
    while node < len(depth):
        top, rows, needed = np.int64(depth[node]), 1, wanted[node]
        while rows < ROWS and node + rows < len(depth) and depth[node + rows] == top + rows:
            needed |= wanted[node + rows]
            rows += 1  # a chain of descendants shares one tile
        for row in range(rows):
            level = top + row
            column = np.uint64(level // WIDTH * size * WIDTH + level % WIDTH)
            key = np.uint64(k[1] + (node + row) * k[2])
            value = np.uint64(v[1] + (node + row) * v[2])
            if level == 0 and not cap:
                for i in range(np.uint64(size)):
                    root[i] = k[0][key + i]
            for i in range(np.uint64(size)):  # unsigned indices need no wrap-around check
                keys[column + i * np.uint64(WIDTH)] = k[0][key + i] - root[i]
            for i in range(np.uint64(size)):
                values[np.uint64(level * wide) + i] = v[0][value + i]
        if needed:
            low, high = max(0, top + 1 - window) // WIDTH * WIDTH, top + rows
            queries, corner = (q[0], q[1] + node * q[2], q[2]), out[1] + node * out[2]
            for at in range(low, high, WIDTH):
                tile(
                    (scores, at, stride),
                    (zeros, 0, 0),
                    queries,
                    (keys, at * size, WIDTH),
                    rows,
                    size,
                )
            for row in range(rows):
                line, end = row * stride, top + row + 1
                seen = (line + end - window, line + end)
                totals[row] = _softmax(scores, line + low, line + _padded(high), seen, scale, cap)
            for at in range(0, wide, WIDTH):
                stack = (values, low * wide + at, wide)
                tile(
                    (out[0], corner + at, out[2]),
                    (zeros, 0, 0),
                    (scores, low, stride),
                    stack,
                    rows,
                    high - low,
                )
                for row in range(rows):
                    place = corner + row * out[2] + at
                    store(out[0], place, load(out[0], place) / splat(totals[row]))
        else:
            for row in range(node, node + rows):
                for at in range(0, wide, WIDTH):
                    store(out[0], out[1] + row * out[2] + at, splat(0.0))
        node += rows


@njit(parallel=True, nogil=True, cache=True)
def _attend(
    out: Any,
    q: Any,
    k: Any,
    v: Any,
    strides: Any,
    keys: Any,
    values: Any,
    depth: Any,
    wanted: Any,
    group: int,
    size: int,
    window: int,
    scale: float,
    cap: float,
) -> None:
    heads, wide = len(keys), _padded(size)
    for index in prange(heads):
        head = np.int64(index)
        _one_head(
            (out, head * wide, heads * wide),
            (q, head * strides[0, 1], strides[0, 0]),
            (k, head // group * strides[1, 1], strides[1, 0]),
            (v, head // group * strides[2, 1], strides[2, 0]),
            keys[head],
            values[head],
            depth,
            wanted,
            (size, window, scale, cap),
        )


def _storage(tensor: torch.Tensor) -> np.ndarray:
    """The memory that a strided tensor spans, flat and uncopied."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).numpy()


class KeyValueStack:
    """One layer's keys and values along the current path. Each query head has its own copy."""

    def __init__(self, heads: int, size: int, levels: int) -> None:
        levels, self._wide = (-(-n // WIDTH) * WIDTH for n in (levels, size))
        # The root's key, then [panel, size, WIDTH].
        self._keys = np.zeros((heads, (1 + levels) * size), np.float32)
        self._values = np.zeros((heads, levels * self._wide), np.float32)  # [level, wide]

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
        strides = np.array([t.stride() for t in (q, k, v)])
        threads()
        _attend(
            flat(out),
            _storage(q),
            _storage(k),
            _storage(v),
            strides,
            self._keys,
            self._values,
            depth,
            wanted,
            heads // k.shape[1],
            size,
            window or 2**31,
            float(scale),
            float(softcap or 0),
        )
        return out[..., :size].to(qkv[0].dtype)
