"""The recurrence of `recurrence_reference`, in Triton.

A program keeps some columns of one head's state in registers, and takes them down one run.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pairscore.kernels.attention_triton import heads_side_by_side
from pairscore.kernels.recurrence_reference import Inputs, Runs
from pairscore.kernels.rows_triton import FUSED

_STATE_TERMS = 2048  # in one program of one warp, so that its sums need no shared memory


@triton.jit(do_not_specialize=["levels"])
def recurrence_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, decay: tl.tensor, rate: tl.tensor,
    out: tl.tensor, checkpoints: tl.tensor,
    paths: tl.tensor, first: tl.tensor, length: tl.tensor, load: tl.tensor, store: tl.tensor,
    levels: int, Q_STRIDE: tl.constexpr, K_STRIDE: tl.constexpr, V_STRIDE: tl.constexpr,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, WIDE: tl.constexpr,
    V_SIZE: tl.constexpr, COLUMNS: tl.constexpr, CORRECTS: tl.constexpr,
) -> None:  # fmt: skip
    # Strips and heads vary fastest, so that neighbouring programs read the same rows.
    strips: tl.constexpr = (V_SIZE + COLUMNS - 1) // COLUMNS
    run, head = tl.program_id(0) // (strips * HEADS), tl.program_id(0) // strips % HEADS
    term, column = tl.arange(0, WIDE), tl.program_id(0) % strips * COLUMNS + tl.arange(0, COLUMNS)
    in_key, in_value = term < SIZE, column < V_SIZE
    key_terms, value_terms = head // (HEADS // KEY_HEADS) * SIZE + term, head * V_SIZE + column
    strip = checkpoints + (head * SIZE + term[:, None]) * V_SIZE + column[None, :]
    in_strip = in_key[:, None] & in_value[None, :]

    source = tl.load(load + run).to(tl.int64)
    state = tl.zeros([WIDE, COLUMNS], tl.float32)
    if source >= 0:
        state = tl.load(strip + source * (HEADS * SIZE * V_SIZE), in_strip, 0.0)
    path, own = paths + run.to(tl.int64) * levels, tl.load(first + run)
    for level in range(tl.load(length + run)):
        slot = tl.load(path + level).to(tl.int64)
        key = tl.load(k + slot * K_STRIDE + key_terms, in_key, 0.0).to(tl.float32)[:, None]
        change = tl.load(v + slot * V_STRIDE + value_terms, in_value, 0.0).to(tl.float32)
        state *= tl.load(decay + slot * HEADS + head)
        if CORRECTS:
            change -= tl.sum(key * state, 0)
        state += key * (change * tl.load(rate + slot * HEADS + head))[None, :]
        if level >= own:
            query = tl.load(q + slot * Q_STRIDE + key_terms, in_key, 0.0).to(tl.float32)[:, None]
            tl.store(
                out + slot * (HEADS * V_SIZE) + value_terms, tl.sum(query * state, 0), in_value
            )
    target = tl.load(store + run).to(tl.int64)
    if target >= 0:
        tl.store(strip + target * (HEADS * SIZE * V_SIZE), state, in_strip)


def launch(size: int, value_size: int) -> dict[str, Any]:
    wide = triton.next_power_of_2(size)
    columns = min(triton.next_power_of_2(value_size), max(1, _STATE_TERMS // wide))
    sizes = {"SIZE": size, "WIDE": wide, "V_SIZE": value_size, "COLUMNS": columns}
    return {**sizes, "num_warps": 1, "num_stages": 1, **FUSED}


def recur(inputs: Inputs, corrects: bool, checkpoints: Tensor, waves: list[Runs]) -> Tensor:
    """Do what `recurrence_reference.recur` does."""
    q, k, v = map(heads_side_by_side, inputs[:3])
    decay, rate = inputs.decay.contiguous(), inputs.rate.contiguous()
    out, heads = v.new_empty(v.shape, dtype=torch.float32), v.shape[1]
    settings = launch(k.shape[2], v.shape[2])
    programs = heads * triton.cdiv(v.shape[2], settings["COLUMNS"])
    with torch.cuda.device_of(v):  # Triton launches on the current device
        for runs in waves:
            recurrence_kernel[(len(runs.paths) * programs,)](
                q, k, v, decay, rate, out, checkpoints if len(checkpoints) else out, *runs,
                runs.paths.shape[1], Q_STRIDE=q.stride(0), K_STRIDE=k.stride(0),
                V_STRIDE=v.stride(0), HEADS=heads, KEY_HEADS=k.shape[1], CORRECTS=corrects,
                **settings,
            )  # fmt: skip
    return out
