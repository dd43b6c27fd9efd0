"""Tree attention in Triton. A block of queries visits only its ancestors and itself.

Queries, keys and values are read where they lie, such as in the rows that one product wrote.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from pairscore.kernels.attention_reference import BLOCK, Blocks
from pairscore.kernels.rows_triton import FUSED, Format, store_operand

_LOG2_E = 1.4426950408889634  # scores are kept in bits, for exp2


class Tiles(NamedTuple):
    """A program takes some queries of a block, and meets its keys a few at a time."""

    queries: int
    own_keys: int  # at a time, of the block's own
    keys: int  # at a time, of the ancestors'
    warps: int


_TIMED = Tiles(64, 64, 32, 4)  # the fastest on an H200


def capability(device: torch.device) -> int:
    """Such as 80 for an A100, and 90 for an H100. Triton's interpreter stands in for the latter."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)
    return 10 * major + minor


@functools.cache
def launch(dtype: torch.dtype, size: int, split: bool, capability: int) -> dict[str, Any]:
    """The timed tiles wherever they fit the registers, and elsewhere smaller ones that do."""
    wide, precision = max(16, triton.next_power_of_2(size)), "ieee"
    if dtype != torch.float32:
        if wide > 128:
            tiles = Tiles(32, 16, 16, 8)
        else:
            tiles = _TIMED if capability == 90 or wide < 128 else Tiles(64, 32, 32, 4)
    elif wide > 64 or capability < 80:
        tiles = Tiles(32 if wide <= 128 else 16, 16, 16, 8)
    else:
        tiles = _TIMED if capability == 90 and split else Tiles(64, 16, 16, 4)
        # Six bfloat16 products give float32's accuracy on tensor cores. The interpreter has none.
        precision = "ieee" if triton.knobs.runtime.interpret else "bf16x6"
    return {
        "SIZE": size, "WIDE": wide, "BLOCK": BLOCK, "PRECISION": precision,
        "QUERIES": tiles.queries, "OWN": tiles.own_keys, "KEYS": tiles.keys,
        "num_warps": tiles.warps, "num_stages": 1, **FUSED,
    }  # fmt: skip


@triton.jit
def _load_heads(first: tl.tensor, SIZE: tl.constexpr, WIDE: tl.constexpr) -> tl.tensor:
    """The heads that begin at these addresses, padded with zeros to a power of two."""
    term = tl.arange(0, WIDE)[None, :]
    if SIZE == WIDE:  # noqa: SIM108 (Triton drops the dead branch only of a statement)
        heads = tl.load(first + term)
    else:
        heads = tl.load(first + term, term < SIZE, 0.0)
    return heads


@triton.jit
def _absorb(
    queries: tl.tensor, key_rows: tl.tensor, value_rows: tl.tensor, visible: tl.tensor,
    centre: tl.tensor, scale: float, cap: float,
    peak: tl.tensor, total: tl.tensor, result: tl.tensor,
    SIZE: tl.constexpr, WIDE: tl.constexpr,
    CENTRED: tl.constexpr, CAPPED: tl.constexpr, PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Fold some keys and values into a running softmax: its peak, its total and its result."""
    keys = _load_heads(key_rows, SIZE, WIDE)
    if CENTRED:
        keys -= centre
    scores = tl.dot(queries, tl.trans(keys), input_precision=PRECISION) * scale
    if CAPPED:
        scores = cap * (2 * tl.sigmoid(2 * scores / cap) - 1)  # cap * tanh(scores / cap)
    scores = tl.where(visible, scores, -1e30)  # finite, and forgotten once a visible key comes
    higher = tl.maximum(peak, tl.max(scores, 1))
    decay, terms = tl.exp2(peak - higher), tl.exp2(scores - higher[:, None])
    values = _load_heads(value_rows, SIZE, WIDE)
    result = tl.dot(
        terms.to(values.dtype), values, result * decay[:, None], input_precision=PRECISION
    )
    return higher, total * decay + tl.sum(terms, 1), result


@triton.jit(do_not_specialize=["carried", "slots", "levels", "window"])
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor,
    depth: tl.tensor, end: tl.tensor, above: tl.tensor,
    carried: int, slots: int, levels: int, window: int, scale: float, cap: float,
    Q_STRIDE: tl.constexpr, K_STRIDE: tl.constexpr, V_STRIDE: tl.constexpr,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, WIDE: tl.constexpr,
    BLOCK: tl.constexpr, QUERIES: tl.constexpr, OWN: tl.constexpr, KEYS: tl.constexpr,
    WINDOWED: tl.constexpr, CENTRED: tl.constexpr, CAPPED: tl.constexpr,
    SPLIT: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    # Heads vary fastest, so that neighbouring programs read the same rows.
    first, head = tl.program_id(0) // HEADS * QUERIES, tl.program_id(0) % HEADS
    block = first // BLOCK
    top, path = carried + block * BLOCK, above + block.to(tl.int64) * levels
    ancestors = tl.load(depth + top)
    mine = carried + first + tl.arange(0, QUERIES)
    i = tl.minimum(mine, slots - 1)  # rows past the end repeat the last
    row = (i - carried).to(tl.int64)[:, None]
    queries = _load_heads(q + row * Q_STRIDE + head * SIZE, SIZE, WIDE)
    k += head // (HEADS // KV_HEADS) * SIZE
    v += head // (HEADS // KV_HEADS) * SIZE
    centre = 0.0
    if CENTRED:  # on the key of the block's root, for the reason given in `attention_cpu`
        root = tl.where(ancestors > 0, tl.load(path), top)
        centre = _load_heads(k + root.to(tl.int64) * K_STRIDE, SIZE, WIDE)
    if WINDOWED:
        too_old = tl.load(depth + i)[:, None] - window

    peak, total = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
    result = tl.zeros([QUERIES, WIDE], tl.float32)
    for start in range(0, BLOCK, OWN):
        own = top + start + tl.arange(0, OWN)
        j = tl.minimum(own, slots - 1)
        visible = (own[None, :] <= i[:, None]) & (i[:, None] < tl.load(end + j)[None, :])
        if WINDOWED:
            visible &= tl.load(depth + j)[None, :] > too_old
        slot = j.to(tl.int64)[:, None]
        peak, total, result = _absorb(
            queries, k + slot * K_STRIDE, v + slot * V_STRIDE, visible, centre, scale, cap,
            peak, total, result, SIZE, WIDE, CENTRED, CAPPED, PRECISION,
        )  # fmt: skip
    for start in range(0, ancestors, KEYS):
        level = start + tl.arange(0, KEYS)
        ancestor = tl.load(path + level, level < ancestors, 0)
        seen = i[:, None] < tl.load(end + ancestor, level < ancestors, 0)[None, :]
        if WINDOWED:
            seen &= level[None, :] > too_old
        higher_slot = ancestor.to(tl.int64)[:, None]
        peak, total, result = _absorb(
            queries, k + higher_slot * K_STRIDE, v + higher_slot * V_STRIDE, seen, centre,
            scale, cap, peak, total, result, SIZE, WIDE, CENTRED, CAPPED, PRECISION,
        )  # fmt: skip

    term = tl.arange(0, WIDE)[None, :]
    real = (mine < slots)[:, None]
    if SIZE != WIDE:
        real &= term < SIZE
    store_operand(out, row, head * SIZE + term, result / total[:, None], real, HEADS * SIZE, SPLIT)


def _heads_side_by_side(x: torch.Tensor) -> torch.Tensor:
    return x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous()


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    blocks: Blocks,
    scale: float,
    window: int | None,
    softcap: float | None,
    form: Format,
) -> torch.Tensor:
    """`reference.tree_attention`, with the heads side by side in an operand."""
    q, k, v = map(_heads_side_by_side, (q, k, v))
    n, heads, size = q.shape
    out = form.empty(q, n, heads * size)
    settings = launch(q.dtype, size, form.split, capability(q.device))
    with torch.cuda.device_of(q):  # Triton launches on the current device
        attention_kernel[(triton.cdiv(n, settings["QUERIES"]) * heads,)](
            q, k, v, out, *blocks, len(k) - n, len(k), blocks.above.shape[1],
            window or 0, scale * _LOG2_E, (softcap or 0) * _LOG2_E,
            Q_STRIDE=q.stride(0), K_STRIDE=k.stride(0), V_STRIDE=v.stride(0),
            HEADS=heads, KV_HEADS=k.shape[1], WINDOWED=bool(window), CAPPED=bool(softcap),
            # A cap needs the true scores, and 16-bit keys would be rounded a second time.
            CENTRED=q.dtype == torch.float32 and not softcap,
            SPLIT=form.split, **settings,
        )  # fmt: skip
    return out


def tree_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    blocks: Blocks,
    scale: float,
    window: int | None = None,
    softcap: float | None = None,
) -> torch.Tensor:
    """As `reference.tree_attention`."""
    return attend(q, k, v, blocks, scale, window, softcap, Format(q.dtype)).view(q.shape)
