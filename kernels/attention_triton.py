"""Tree attention in Triton. A block of queries visits only its ancestors and itself."""

import torch
import triton
import triton.language as tl

from pairscore.kernels.gather_triton import FUSED, capped, finite
from pairscore.kernels.reference import BLOCK, Blocks


def launch(dtype: torch.dtype, size: int) -> dict[str, int]:
    wide = max(16, triton.next_power_of_2(size))
    heavy = dtype == torch.float32 or wide > 128
    return {
        "SIZE": size,
        "WIDE": wide,
        "BLOCK": BLOCK,
        "KEYS": 16 if heavy else 32,
        "num_warps": 8 if heavy else 4,
        "num_stages": 2,
        **FUSED,
    }


@triton.jit
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor,
    depth: tl.tensor, end: tl.tensor, above: tl.tensor,
    carried: int, slots: int, levels: int, group: int, window: int, scale: float, cap: float,
    SIZE: tl.constexpr, WIDE: tl.constexpr, BLOCK: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    block, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    top = carried + block * BLOCK
    i = tl.minimum(top + tl.arange(0, BLOCK), slots - 1)  # rows past the end repeat the last
    term = tl.arange(0, WIDE)[None, :]
    mine = ((i - carried).to(tl.int64) * heads + head)[:, None] * SIZE + term
    queries, level = tl.load(q + mine, term < SIZE, 0.0), tl.load(depth + i)
    ancestors = tl.load(depth + top)
    peak = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    result = tl.zeros([BLOCK, WIDE], tl.float32)
    # The keys are one list: the first query's ancestors by depth, then the block's own nodes.
    count = ancestors + tl.minimum(BLOCK, slots - top)
    for start in range(0, count, KEYS):
        place = start + tl.arange(0, KEYS)
        listed = tl.load(above + block.to(tl.int64) * levels + place, place < ancestors, 0)
        j = tl.minimum(tl.where(place < ancestors, listed, top + place - ancestors), slots - 1)
        theirs = (j.to(tl.int64) * (heads // group) + head // group)[:, None] * SIZE + term
        keys = tl.load(k + theirs, term < SIZE, 0.0)
        scores = capped(tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale, cap)
        visible = (place < count)[None, :] & (j[None, :] <= i[:, None])
        visible &= i[:, None] < tl.load(end + j)[None, :]
        visible &= level[:, None] - tl.load(depth + j)[None, :] < window
        scores = tl.where(visible, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        decay, terms = tl.exp(peak - finite(higher)), tl.exp(scores - finite(higher)[:, None])
        peak, total = higher, total * decay + tl.sum(terms, 1)
        values = tl.load(v + theirs, term < SIZE, 0.0)
        result = tl.dot(
            terms.to(values.dtype), values, result * decay[:, None], input_precision="ieee"
        )
    real = (top + tl.arange(0, BLOCK) < slots)[:, None] & (term < SIZE)
    tl.store(out + mine, (result / total[:, None]).to(out.dtype.element_ty), real)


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
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    n, heads, size = q.shape
    out = torch.empty_like(q)
    with torch.cuda.device_of(q):  # Triton launches on the current device
        attention_kernel[(len(blocks.above), heads)](
            q, k, v, out, *blocks, len(k) - n, len(k), blocks.above.shape[1],
            heads // k.shape[1], window or 2**30, float(scale), float(softcap or 0),
            **launch(q.dtype, size),
        )  # fmt: skip
    return out
