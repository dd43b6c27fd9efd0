"""Runs the steps between matrix products in Triton: sums, norms, activations and rotations.

An *operand* is what a product reads: rows [n, width] of one dtype, or with `split`, float16 rows
[n, 3 * width] holding (low, high, high), where high + low is the float32 value. Against weights
stored as (high, low, high), one 16-bit product then gives a result of float32's accuracy.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

FUSED = {"enable_fp_fusion": True}  # Triton 3.10 changes the default
_ACTIVATION_COLUMNS = 1024


class Format(NamedTuple):
    """Describes an operand."""

    dtype: torch.dtype
    split: bool = False

    def empty(self, like: torch.Tensor, rows: int, width: int) -> torch.Tensor:
        return like.new_empty(rows, width * (3 if self.split else 1), dtype=self.dtype)


@triton.jit
def store_operand(
    out: tl.tensor, row: tl.tensor, column: tl.tensor, x: tl.tensor, mask: tl.tensor,
    WIDTH: tl.constexpr, SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    high = x.to(out.dtype.element_ty)
    if SPLIT:
        # Past float16's range the halves are opposite infinities, so the product gives NaN.
        place = out + row * (3 * WIDTH) + column
        tl.store(place, (x - high.to(tl.float32)).to(out.dtype.element_ty), mask)
        tl.store(place + WIDTH, high, mask)
        tl.store(place + 2 * WIDTH, high, mask)
    else:
        tl.store(out + row * WIDTH + column, high, mask)


@triton.jit
def add_norm_kernel(
    stream: tl.tensor, delta: tl.tensor, gain: tl.tensor, shift: tl.tensor, out: tl.tensor,
    eps: float,
    WIDTH: tl.constexpr, WIDE: tl.constexpr, ADD: tl.constexpr, NORM: tl.constexpr,
    CENTRE: tl.constexpr, SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, WIDE)
    real = column < WIDTH
    x = tl.load(stream + row * WIDTH + column, real, 0.0).to(tl.float32)
    if ADD:
        x += tl.load(delta + row * WIDTH + column, real, 0.0).to(tl.float32)
        tl.store(stream + row * WIDTH + column, x.to(stream.dtype.element_ty), real)
    if CENTRE:
        x = tl.where(real, x - tl.sum(x, 0) / WIDTH, 0.0)
    if NORM:
        x = x * tl.rsqrt(tl.sum(x * x, 0) / WIDTH + eps) * tl.load(gain + column, real, 0.0)
    if CENTRE:
        x += tl.load(shift + column, real, 0.0)
    store_operand(out, row, column, x, real, WIDTH, SPLIT)


def add_norm_launch(width: int, add: bool, norm: bool, centre: bool, split: bool) -> dict[str, Any]:
    wide = triton.next_power_of_2(width)
    options = {"ADD": add, "NORM": norm, "CENTRE": centre, "SPLIT": split}
    return {
        "WIDTH": width,
        "WIDE": wide,
        **options,
        "num_warps": min(8, max(1, wide // 512)),
        **FUSED,
    }


def add_norm(
    stream: torch.Tensor,
    delta: torch.Tensor | None,
    gain: torch.Tensor | None,
    shift: torch.Tensor | None,
    eps: float,
    form: Format,
) -> torch.Tensor:
    """Do as `norm_cpu.add_norm`, but return an operand."""
    rows, width = stream.shape
    out = form.empty(stream, rows, width)
    add, norm, centre = (part is not None for part in (delta, gain, shift))
    with torch.cuda.device_of(stream):  # Triton launches on the current device
        add_norm_kernel[(rows,)](
            stream, delta, gain, shift, out, float(eps),
            **add_norm_launch(width, add, norm, centre, form.split),
        )  # fmt: skip
    return out


@triton.jit
def activation_kernel(
    x: tl.tensor, out: tl.tensor,
    WIDTH: tl.constexpr, KIND: tl.constexpr, GATED: tl.constexpr, SPLIT: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    parts: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    stride: tl.constexpr = 2 * WIDTH if GATED else WIDTH
    row = (tl.program_id(0) // parts).to(tl.int64)
    column = tl.program_id(0) % parts * COLUMNS + tl.arange(0, COLUMNS)
    real = column < WIDTH
    y = tl.load(x + row * stride + column, real, 0.0).to(tl.float32)
    if KIND == "silu":
        y *= tl.sigmoid(y)
    elif KIND == "gelu_tanh":  # 0.5 (1 + tanh u) is the sigmoid of 2u
        y *= tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))
    elif KIND == "gelu":
        y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
    else:
        y = tl.where(y < 0, 0.0, y)  # ReLU. Unlike `tl.maximum`, this passes NaN on
    if GATED:
        y *= tl.load(x + row * stride + WIDTH + column, real, 0.0).to(tl.float32)
    store_operand(out, row, column, y, real, WIDTH, SPLIT)


def activation_launch(width: int, kind: str, gated: bool, split: bool) -> dict[str, Any]:
    options = {"KIND": kind, "GATED": gated, "SPLIT": split}
    return {"WIDTH": width, **options, "COLUMNS": _ACTIVATION_COLUMNS, "num_warps": 4, **FUSED}


def activation(x: torch.Tensor, kind: str, gated: bool, form: Format) -> torch.Tensor:
    """Activate each row, or if `gated`, its first half, which then multiplies the second."""
    rows, width = len(x), x.shape[1] // (2 if gated else 1)
    out = form.empty(x, rows, width)
    with torch.cuda.device_of(x):
        activation_kernel[(rows * triton.cdiv(width, _ACTIVATION_COLUMNS),)](
            x, out, **activation_launch(width, kind, gated, form.split)
        )
    return out


@triton.jit
def _rotate_heads(
    first: tl.tensor, gain: tl.tensor, cos: tl.tensor, sin: tl.tensor, eps: float,
    HEADS: tl.constexpr, WIDE_HEADS: tl.constexpr, SIZE: tl.constexpr,
    PAIRS: tl.constexpr, WIDE_PAIRS: tl.constexpr, NORM: tl.constexpr,
) -> None:  # fmt: skip
    head, pair = tl.arange(0, WIDE_HEADS)[:, None], tl.arange(0, WIDE_PAIRS)[None, :]
    term, real = head * SIZE + pair, (head < HEADS) & (pair < PAIRS)
    a = tl.load(first + term, real, 0.0).to(tl.float32)
    b = tl.load(first + term + PAIRS, real, 0.0).to(tl.float32)
    if NORM == "each head":
        factor = tl.rsqrt(tl.sum(a * a + b * b, 1) / SIZE + eps)[:, None]
        a *= factor * tl.load(gain + pair, pair < PAIRS, 0.0)
        b *= factor * tl.load(gain + pair + PAIRS, pair < PAIRS, 0.0)
    elif NORM == "all heads":
        factor = tl.rsqrt(tl.sum(tl.sum(a * a + b * b, 1), 0) / (HEADS * SIZE) + eps)
        a *= factor * tl.load(gain + term, real, 0.0)
        b *= factor * tl.load(gain + term + PAIRS, real, 0.0)
    tl.store(first + term, (a * cos - b * sin).to(first.dtype.element_ty), real)
    tl.store(first + term + PAIRS, (b * cos + a * sin).to(first.dtype.element_ty), real)


@triton.jit
def rotate_kernel(
    qkv: tl.tensor, depth: tl.tensor, cos: tl.tensor, sin: tl.tensor,
    query_gain: tl.tensor, key_gain: tl.tensor, eps: float,
    HEADS: tl.constexpr, WIDE_HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr, WIDE_KV_HEADS: tl.constexpr, SIZE: tl.constexpr,
    PAIRS: tl.constexpr, WIDE_PAIRS: tl.constexpr, NORM: tl.constexpr,
) -> None:  # fmt: skip
    row, pair = tl.program_id(0).to(tl.int64), tl.arange(0, WIDE_PAIRS)[None, :]
    angle = tl.load(depth + row) * PAIRS + pair
    c, s = tl.load(cos + angle, pair < PAIRS, 0.0), tl.load(sin + angle, pair < PAIRS, 0.0)
    queries = qkv + row * ((HEADS + 2 * KV_HEADS) * SIZE)
    keys = queries + HEADS * SIZE
    _rotate_heads(queries, query_gain, c, s, eps, HEADS, WIDE_HEADS, SIZE, PAIRS, WIDE_PAIRS, NORM)
    _rotate_heads(keys, key_gain, c, s, eps, KV_HEADS, WIDE_KV_HEADS, SIZE, PAIRS, WIDE_PAIRS, NORM)


def rotate_launch(heads: int, kv_heads: int, size: int, pairs: int, norm: str) -> dict[str, Any]:
    counts = {"HEADS": heads, "KV_HEADS": kv_heads, "PAIRS": pairs}
    padded = {f"WIDE_{name}": triton.next_power_of_2(count) for name, count in counts.items()}
    return {**counts, **padded, "SIZE": size, "NORM": norm, "num_warps": 4, **FUSED}


def rotate(
    qkv: torch.Tensor,
    depth: torch.Tensor,
    table: tuple[torch.Tensor, torch.Tensor],
    heads: int,
    kv_heads: int,
    query_gain: torch.Tensor | None = None,
    key_gain: torch.Tensor | None = None,
    eps: float = 0.0,
) -> None:
    """Do as `norm_cpu.rotate`."""
    cos, sin = table
    size, pairs, norm = qkv.shape[1] // (heads + 2 * kv_heads), cos.shape[1], "none"
    if query_gain is not None:
        if 2 * pairs != size:
            raise NotImplementedError("it norms heads that it rotates only in part")
        norm = "each head" if len(query_gain) == size else "all heads"
    with torch.cuda.device_of(qkv):
        rotate_kernel[(len(qkv),)](
            qkv, depth, cos, sin, query_gain, key_gain, float(eps),
            **rotate_launch(heads, kv_heads, size, pairs, norm),
        )  # fmt: skip
