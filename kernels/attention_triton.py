"""Tree attention in Triton. A block of queries visits only its ancestors and itself.

Queries, keys and values are read where they lie, such as in the rows that one product wrote.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from pairscore.kernels.attention_reference import BLOCK, Blocks, Scoring
from pairscore.kernels.rows_triton import FUSED

WIDEST_HEAD = 256  # a wider one fits no tile into the registers
WIDEST_CENTRED = 128  # and past this, the key that is taken from the others does not fit
_LOG2_E = tl.constexpr(1.4426950408889634)  # scores are kept in bits, for exp2


class Tiles(NamedTuple):
    """A program takes some queries of a block, and meets its keys a few at a time."""

    queries: int
    own_keys: int  # at a time, of the block's own
    keys: int  # at a time, of the ancestors'
    warps: int


_TIMED = Tiles(64, 64, 32, 4)  # the fastest on an H200


def capability(device: torch.device) -> int:
    """Return 80 for an A100, 90 for an H100, and so on. Triton's interpreter counts as 90."""
    major, minor = torch.cuda.get_device_capability(device) if device.type == "cuda" else (9, 0)
    return 10 * major + minor


def _padded(size: int) -> int:
    return max(16, int(triton.next_power_of_2(size)))


@functools.cache
def launch(
    dtype: torch.dtype, size: int, value_size: int, by_depth: bool, capability: int
) -> dict[str, Any]:
    """Choose the timed tiles wherever they fit the registers, and elsewhere smaller ones.

    A window or ALiBi works `by_depth`, and needs registers for that.
    """
    wide, precision = _padded(max(size, value_size)), "ieee"
    if dtype != torch.float32:
        if wide > 128:
            tiles = Tiles(32, 16, 16, 8)
        else:
            tiles = (
                _TIMED
                if wide < 128 or (capability == 90 and not by_depth)
                else Tiles(64, 32, 32, 4)
            )
    elif wide > 64:
        tiles = Tiles(32 if wide <= 128 else 16, 16, 16, 8)
    else:
        tiles = _TIMED if capability == 90 else Tiles(64, 16, 16, 8)
        # Six bfloat16 products give float32's accuracy on tensor cores. The interpreter has none.
        precision = "ieee" if triton.knobs.runtime.interpret else "bf16x6"
    return {
        "SIZE": size, "WIDE": _padded(size), "V_SIZE": value_size, "V_WIDE": _padded(value_size),
        "BLOCK": BLOCK, "PRECISION": precision,
        "QUERIES": tiles.queries, "OWN": tiles.own_keys, "KEYS": tiles.keys,
        "num_warps": tiles.warps, "num_stages": 1, **FUSED,
        # Here ptxas would rather spill a little than take the last registers.
        **({"maxnreg": 255} if tiles.warps == 8 else {}),
    }  # fmt: skip


@triton.jit
def _load_heads(first: tl.tensor, SIZE: tl.constexpr, WIDE: tl.constexpr) -> tl.tensor:
    """Load the heads that begin at these addresses, padded with zeros to a power of two."""
    term = tl.arange(0, WIDE)[None, :]
    if SIZE == WIDE:  # noqa: SIM108 (Triton drops the dead branch only of a statement)
        heads = tl.load(first + term)
    else:
        heads = tl.load(first + term, term < SIZE, 0.0)
    return heads


@triton.jit
def _absorb(
    queries: tl.tensor, key_rows: tl.tensor, value_rows: tl.tensor, visible: tl.tensor,
    penalty: tl.tensor, centre: tl.tensor, scale: float, cap: float,
    peak: tl.tensor, total: tl.tensor, result: tl.tensor,
    SIZE: tl.constexpr, WIDE: tl.constexpr, V_SIZE: tl.constexpr, V_WIDE: tl.constexpr,
    CENTRED: tl.constexpr, CAPPED: tl.constexpr, SLOPED: tl.constexpr, PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Fold some keys and values into a running softmax: its peak, its total and its result."""
    keys = _load_heads(key_rows, SIZE, WIDE)
    if CENTRED:
        keys -= centre
    scores = tl.dot(queries, tl.trans(keys), input_precision=PRECISION) * scale
    if CAPPED:
        scores = cap * (2 * tl.sigmoid(2 * scores / cap) - 1)  # cap * tanh(scores / cap)
    if SLOPED:
        scores -= penalty
    scores = tl.where(visible, scores, -1e30)  # finite, and forgotten once a visible key comes
    higher = tl.maximum(peak, tl.max(scores, 1))
    decay, terms = tl.exp2(peak - higher), tl.exp2(scores - higher[:, None])
    # A value that overflowed is dropped, for the reason given in `attention_reference`, and
    # spoils the weight of each query that sees it.
    values = _load_heads(value_rows, V_SIZE, V_WIDE)
    zero_or_nan = tl.sum(values.to(tl.float32) * 0.0, 1)
    values = tl.where(zero_or_nan[:, None] == 0, values, tl.zeros_like(values))
    terms += tl.where(visible, zero_or_nan[None, :], 0.0)
    result = tl.dot(
        terms.to(values.dtype), values, result * decay[:, None], input_precision=PRECISION
    )
    return higher, total * decay + tl.sum(terms, 1), result


@triton.jit
def _row(
    own: tl.tensor, carried_rows: tl.tensor, slot: tl.tensor, carried: int,
    STRIDE: tl.constexpr, CARRIED_STRIDE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Find where a slot's key or value lies: among the carried rows, or the pack's own."""
    slot = slot.to(tl.int64)
    return tl.where(
        slot < carried, carried_rows + slot * CARRIED_STRIDE, own + (slot - carried) * STRIDE
    )


@triton.jit(do_not_specialize=["carried", "slots", "levels", "window"])
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, k_above: tl.tensor, v_above: tl.tensor,
    out: tl.tensor, depth: tl.tensor, end: tl.tensor, above: tl.tensor,
    sinks: tl.tensor, slopes: tl.tensor,
    carried: int, slots: int, levels: int, window: int, scale: float, cap: float,
    Q_STRIDE: tl.constexpr, K_STRIDE: tl.constexpr, V_STRIDE: tl.constexpr,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr, WIDE: tl.constexpr, V_SIZE: tl.constexpr, V_WIDE: tl.constexpr,
    BLOCK: tl.constexpr, QUERIES: tl.constexpr, OWN: tl.constexpr, KEYS: tl.constexpr,
    WINDOWED: tl.constexpr, CENTRED: tl.constexpr, CAPPED: tl.constexpr,
    SINKS: tl.constexpr, SLOPED: tl.constexpr, PRECISION: tl.constexpr,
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
    kv_head = head // (HEADS // KV_HEADS)
    k, k_above = k + kv_head * SIZE, k_above + kv_head * SIZE
    v, v_above = v + kv_head * V_SIZE, v_above + kv_head * V_SIZE
    centre, penalty = 0.0, 0.0
    if CENTRED:  # on the key of the block's root, for the reason given in `attention_cpu`
        root = tl.where(ancestors > 0, tl.load(path), top)
        centre = _load_heads(_row(k, k_above, root, carried, K_STRIDE, KV_HEADS * SIZE), SIZE, WIDE)
        centre = tl.where(centre * 0.0 == 0, centre, 0.0)  # the block may hold other roots too
    if WINDOWED or SLOPED:
        position = tl.load(depth + i)[:, None]
    if SLOPED:
        slope = tl.load(slopes + head) * _LOG2_E

    peak, total = tl.full([QUERIES], -1e30, tl.float32), tl.zeros([QUERIES], tl.float32)
    if SINKS:
        peak, total = total + tl.load(sinks + head) * _LOG2_E, total + 1
    result = tl.zeros([QUERIES, V_WIDE], tl.float32)
    for start in range(0, BLOCK, OWN):
        own = top + start + tl.arange(0, OWN)
        j = tl.minimum(own, slots - 1)
        visible = (own[None, :] <= i[:, None]) & (i[:, None] < tl.load(end + j)[None, :])
        if WINDOWED:
            visible &= tl.load(depth + j)[None, :] > position - window
        node = (j - carried).to(tl.int64)[:, None]
        peak, total, result = _absorb(
            queries, k + node * K_STRIDE, v + node * V_STRIDE, visible,
            slope * (position - tl.load(depth + j)[None, :]) if SLOPED else penalty,
            centre, scale, cap, peak, total, result,
            SIZE, WIDE, V_SIZE, V_WIDE, CENTRED, CAPPED, SLOPED, PRECISION,
        )  # fmt: skip
    for start in range(0, ancestors, KEYS):
        level = start + tl.arange(0, KEYS)
        ancestor = tl.load(path + level, level < ancestors, 0)
        seen = i[:, None] < tl.load(end + ancestor, level < ancestors, 0)[None, :]
        if WINDOWED:
            seen &= level[None, :] > position - window
        peak, total, result = _absorb(
            queries, _row(k, k_above, ancestor[:, None], carried, K_STRIDE, KV_HEADS * SIZE),
            _row(v, v_above, ancestor[:, None], carried, V_STRIDE, KV_HEADS * V_SIZE), seen,
            slope * (position - level[None, :]) if SLOPED else penalty,
            centre, scale, cap, peak, total, result,
            SIZE, WIDE, V_SIZE, V_WIDE, CENTRED, CAPPED, SLOPED, PRECISION,
        )  # fmt: skip

    term = tl.arange(0, V_WIDE)[None, :]
    real = (mine < slots)[:, None]
    if V_SIZE != V_WIDE:
        real &= term < V_SIZE
    mixed = (result / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + (row * HEADS + head) * V_SIZE + term, mixed, real)


def heads_side_by_side(x: torch.Tensor) -> torch.Tensor:
    return x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous()


def tree_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    blocks: Blocks,
    scoring: Scoring,
    above: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> torch.Tensor:
    """Do what `attention_reference.tree_attention` does."""
    q, k, v = map(heads_side_by_side, (q, k, v))
    (n, heads, size), slots = q.shape, len(blocks.depth)
    k_above, v_above = (part.contiguous() for part in above) if above and slots > n else (k, v)
    sinks, slopes = (None if t is None else t.float() for t in (scoring.sinks, scoring.slopes))
    out = q.new_empty(n, heads, v.shape[2])
    by_depth = bool(scoring.window) or slopes is not None
    settings = launch(q.dtype, size, v.shape[2], by_depth, capability(q.device))
    with torch.cuda.device_of(q):  # Triton launches on the current device
        attention_kernel[(triton.cdiv(n, settings["QUERIES"]) * heads,)](
            q, k, v, k_above, v_above, out, *blocks, sinks, slopes,
            slots - n, slots, blocks.above.shape[1], scoring.window or 0,
            scoring.scale * _LOG2_E.value, (scoring.softcap or 0) * _LOG2_E.value,
            Q_STRIDE=q.stride(0), K_STRIDE=k.stride(0), V_STRIDE=v.stride(0),
            HEADS=heads, KV_HEADS=k.shape[1],
            WINDOWED=bool(scoring.window), CAPPED=bool(scoring.softcap),
            SINKS=sinks is not None, SLOPED=slopes is not None,
            # 16-bit keys would be rounded a second time.
            CENTRED=q.dtype == torch.float32 and scoring.allows_centring and size <= WIDEST_CENTRED,
            **settings,
        )  # fmt: skip
    return out
