"""Attention over a tree, pack by pack. A layer's state keeps what later packs need of its keys."""

import numpy as np
import torch
from torch import Tensor

from pairscore.kernels import attention_reference
from pairscore.kernels.attention_cpu import KeyValueStack
from pairscore.kernels.attention_reference import Scoring
from pairscore.models.device import upload
from pairscore.models.parts.pack import Pack, State


def attend(
    pack: Pack,
    state: State,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    rows: Tensor | None = None,
) -> Tensor:
    """Attend over each node's path. Tensors are [nodes, heads, size]. Return `rows`, or all."""
    if pack.kernels == "numba":
        mixed = _on_stack(pack, state, (q, k, v), scoring, rows)
    else:
        mixed = _in_blocks(pack, state, q, k, v, scoring)
    return mixed if rows is None else mixed.index_select(0, rows)


def pairs_seen(depths: np.ndarray, scoring: Scoring) -> int:
    """Count the keys that queries at these depths see."""
    return int(np.minimum(depths + 1, scoring.window or 2**30).sum(dtype=np.int64))


def _on_stack(
    pack: Pack,
    state: State,
    qkv: tuple[Tensor, Tensor, Tensor],
    scoring: Scoring,
    rows: Tensor | None,
) -> Tensor:
    if "stack" not in state:
        (_, heads, size), levels = qkv[0].shape, int(pack.tree.depth.max()) + 1
        state["stack"] = KeyValueStack(heads, size, qkv[2].shape[2], levels)
    stack: KeyValueStack = state["stack"]
    wanted = np.full(len(pack), rows is None)
    if rows is not None:
        wanted[rows.numpy()] = True
    return stack.attend(qkv, pack.depth, wanted, scoring)


def _in_blocks(
    pack: Pack, state: State, q: Tensor, k: Tensor, v: Tensor, scoring: Scoring
) -> Tensor:
    kernel, kernel_centres = attention_reference.tree_attention, False
    if pack.kernels == "triton":
        from pairscore.kernels import attention_triton

        if max(k.shape[2], v.shape[2]) <= attention_triton.WIDEST_HEAD:
            kernel = attention_triton.tree_attention
            kernel_centres = k.shape[2] <= attention_triton.WIDEST_CENTRED
    if not kernel_centres and k.dtype == torch.float32 and scoring.allows_centring:
        k = _centred(pack, state, k)  # narrower keys would be rounded twice
    keys, values = above = state.get("path", (k[:0], v[:0]))
    state["path"] = pack.next_path.keep(keys, k), pack.next_path.keep(values, v)
    return kernel(q, k, v, pack.blocks, scoring, above)


def _centred(pack: Pack, state: State, k: Tensor) -> Tensor:
    """Take from each key its root's, for the reason given in `kernels.attention_cpu`."""
    # Each node's root, counted from 1. Root 0 lies in an earlier pack.
    root_of = np.maximum.accumulate((pack.depth == 0) * np.arange(1, len(pack) + 1))
    roots = torch.cat([state.get("root", k[:1]), k]).index_select(0, upload(root_of, pack.device))
    state["root"] = roots[-1:].clone()
    return k - roots
