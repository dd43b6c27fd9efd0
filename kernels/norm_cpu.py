"""Runs the steps between matrix products on CPUs: residual sums, norms and rotations."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange

from pairscore.kernels.jit import parallel_kernel
from pairscore.kernels.linear import flat
from pairscore.kernels.tasks import threads

ABSENT = np.empty(0, np.float32)  # stands for a gain, shift or delta that is not there
_ANY_ORDER = {"reassoc", "contract"}  # lets sums use vectors, and still honours NaN and infinity


def flat_or_absent(tensor: torch.Tensor | None) -> np.ndarray:
    return ABSENT if tensor is None else flat(tensor)


@njit(forceinline=True, fastmath=_ANY_ORDER)
def norm_row(
    out: Any, at: int, stream: Any, start: int, width: int, gain: Any, shift: Any, eps: float
) -> None:
    """Write the norm of `stream[start:start + width]` at `out[at:]`, which may be the same place.

    It is a LayerNorm; with an empty `shift`, an RMSNorm; and with an empty `gain`, a copy.
    """
    source, target = stream[start : start + width], out[at : at + width]
    if not len(gain):
        for i in range(width):
            target[i] = source[i]
        return
    mean, squares = np.float32(0), np.float32(0)
    if len(shift):
        for i in range(width):
            mean += source[i]
        mean /= np.float32(width)
    for i in range(width):
        squares += (source[i] - mean) * (source[i] - mean)
    factor = np.float32(1 / np.sqrt(squares / width + eps))
    if len(shift):
        for i in range(width):
            target[i] = (source[i] - mean) * factor * gain[i] + shift[i]
    else:
        for i in range(width):
            target[i] = source[i] * factor * gain[i]


@parallel_kernel
def _add_norm(
    out: Any, stream: Any, delta: Any, width: int, gain: Any, shift: Any, eps: float
) -> None:
    for row in prange(len(stream) // width):
        start = np.int64(row) * width
        if len(delta):
            for at in range(np.uint64(start), np.uint64(start + width)):  # unsigned: no wrap-around
                stream[at] += delta[at]
        norm_row(out, start, stream, start, width, gain, shift, eps)


def add_norm(
    stream: torch.Tensor,
    delta: torch.Tensor | None,
    gain: torch.Tensor | None,
    shift: torch.Tensor | None,
    eps: float,
) -> torch.Tensor:
    """Add `delta` to the contiguous float32 `stream` in place, and return each row's `norm_row`."""
    width = stream.shape[1]
    if delta is not None and delta.shape != stream.shape:
        raise ValueError(f"cannot add {tuple(delta.shape)} to {tuple(stream.shape)}")
    if any(vector is not None and len(vector) != width for vector in (gain, shift)):
        raise ValueError(f"the norm is not for rows of {width}")
    out = torch.empty_like(stream)
    threads()
    delta_, gain_, shift_ = map(flat_or_absent, (delta, gain, shift))
    _add_norm(flat(out), stream.view(-1).numpy(), delta_, width, gain_, shift_, float(eps))
    return out


@parallel_kernel
def _rotate(
    qkv: Any,
    depth: Any,
    cos: Any,
    sin: Any,
    heads: int,
    kv_heads: int,
    query_gain: Any,
    key_gain: Any,
    eps: float,
) -> None:
    stride, pairs = len(qkv) // len(depth), np.uint64(cos.shape[1])
    size = stride // (heads + 2 * kv_heads)
    for row in prange(len(depth)):
        queries = np.int64(row) * stride
        keys = queries + heads * size
        values = keys + kv_heads * size
        if len(query_gain):
            no_shift = query_gain[:0]
            for at in range(queries, keys, len(query_gain)):
                norm_row(qkv, at, qkv, at, len(query_gain), query_gain, no_shift, eps)
            for at in range(keys, values, len(key_gain)):
                norm_row(qkv, at, qkv, at, len(key_gain), key_gain, no_shift, eps)
        position = np.uint64(depth[row])
        for head in range(queries, values, size):
            for pair in range(pairs):
                first = np.uint64(head) + pair
                a, b = qkv[first], qkv[first + pairs]
                qkv[first] = a * cos[position, pair] - b * sin[position, pair]
                qkv[first + pairs] = b * cos[position, pair] + a * sin[position, pair]


def rotate(
    qkv: torch.Tensor,
    depth: np.ndarray,
    table: tuple[torch.Tensor, torch.Tensor],
    heads: int,
    kv_heads: int,
    query_gain: torch.Tensor | None = None,
    key_gain: torch.Tensor | None = None,
    eps: float = 0.0,
) -> None:
    """Rotate the queries and keys in contiguous rows of `qkv`, in place, each row by its depth.

    `table` holds cosines and sines [depths, pairs]. With the two gains, an
    RMSNorm comes first, over each run of terms as long as the gain.
    """
    cos, sin = (part.numpy() for part in table)
    gains = flat_or_absent(query_gain), flat_or_absent(key_gain)
    threads()
    _rotate(qkv.view(-1).numpy(), depth, cos, sin, heads, kv_heads, *gains, float(eps))
