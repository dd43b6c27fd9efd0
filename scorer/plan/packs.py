"""Cuts work into packs and buckets under a token budget."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pairscore.kernels.jit import kernel
from pairscore.plan.tree import Tree


def tree_packs(tree: Tree, budget: int) -> Iterator[slice]:
    """Cut the preorder into runs. A run needs no padding, and only its first node's ancestors."""
    for start in range(0, len(tree), budget):
        yield slice(start, min(start + budget, len(tree)))


def length_buckets(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Group the sequences' indices by length, longest first, so that memory fails early.

    A bucket holds at most `budget` tokens, or a single sequence. As nothing is padded, no model
    needs a mask, and no sequence can change another's result.
    """
    order = np.argsort(-lengths, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else ():
        parts = -(-len(alike) // max(1, budget // lengths[alike[0]]))
        yield from np.array_split(alike, parts)


@kernel
def _paths(parent: Any, depth: Any, nodes: Any, start: int, levels: int) -> Any:
    """List each node's ancestors by depth, as slots of the pack that begins at `start`; then -1."""
    paths = np.full((len(nodes), levels), -1, np.int32)
    for row, node in enumerate(nodes):
        above = parent[node]
        while above >= 0:
            paths[row, depth[above]] = (
                depth[above] if above < start else above - start + depth[start]
            )
            above = parent[above]
    return paths


def pack_blocks(tree: Tree, pack: slice, block: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Make a pack's `Blocks` for attention, and the slots that the next pack must inherit."""
    start, carried = pack.start, int(tree.depth[pack.start])
    inherited = _paths(tree.parent, tree.depth, np.array([start]), 0, carried)[0]  # slot = node
    nodes = np.concatenate([inherited, np.arange(start, pack.stop)])
    firsts = np.arange(start, pack.stop, block)
    above = _paths(tree.parent, tree.depth, firsts, start, max(1, tree.depth[firsts].max()))
    keep = np.empty(0, np.int32)
    if pack.stop < len(tree):
        keep = _paths(tree.parent, tree.depth, np.array([pack.stop]), start, tree.depth[pack.stop])[
            0
        ]
    return (tree.depth[nodes], tree.end[nodes] - np.int32(start - carried), above), keep
