"""Merges sequences into a prefix tree, so that each distinct prefix is encoded once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pairscore.kernels.jit import kernel
from pairscore.plan.sequences import Sequences


@dataclass(frozen=True)
class Tree:
    """Holds the prefixes that need a forward pass, in preorder. A leaf is a target, not a node.

    Node j is an ancestor of node i, or i itself, when `j <= i < end[j]`. Depth is the position.
    """

    token: np.ndarray  # int32 [nodes], as are the next three
    depth: np.ndarray
    parent: np.ndarray  # -1 at a root
    end: np.ndarray
    predicts: np.ndarray  # bool [nodes]: its distribution over next tokens is needed
    edge_bounds: np.ndarray  # int64 [nodes + 1]: each node's share of `targets`
    targets: np.ndarray  # int32 [edges]: the distinct scored tokens that follow a node
    edge_of: np.ndarray  # int32 [tokens]: the edge that scores each input token, or -1
    node_of: np.ndarray  # int32 [tokens]: the node that each input token ends, or -1

    def __len__(self) -> int:
        return len(self.token)


@kernel
def _merge(ids: Any, bounds: Any) -> tuple[Any, Any, Any, Any]:
    """List every distinct prefix in preorder, by a radix sort from the first token."""
    n = len(bounds) - 1
    token, depth, parent = np.empty_like(ids), np.empty_like(ids), np.empty_like(ids)
    node_of = np.empty_like(ids)
    order, keys = np.arange(n), np.empty(n, np.int32)
    # Each entry is a run of `order` that shares a prefix: its ends, last level and parent node.
    pending = [(0, n, -1, -1)]
    count = 0
    while pending:
        low, high, level, above = pending.pop()
        while True:
            if level >= 0:
                token[count], depth[count], parent[count] = keys[low], level, above
                for place in range(low, high):
                    node_of[bounds[order[place]] + level] = count
                above, count = count, count + 1
            level += 1
            alike, rising = True, True
            for place in range(low, high):
                at = bounds[order[place]] + level
                keys[place] = ids[at] if at < bounds[order[place] + 1] else -1
                alike &= keys[place] == keys[low]
                rising &= place == low or keys[place - 1] <= keys[place]
            if not alike or high == low or keys[low] < 0:
                break
        if not rising:
            ranks = np.argsort(keys[low:high])
            order[low:high], keys[low:high] = order[low:high][ranks], keys[low:high][ranks]
        for place in range(high - 1, low - 1, -1):
            if keys[place] >= 0 and (place == low or keys[place - 1] != keys[place]):
                pending.append((place, high, level, above))
                high = place
    return token[:count], depth[:count], parent[:count], node_of


@kernel
def _build(ids: Any, bounds: Any, first: Any, after_last: bool) -> Any:
    token, depth, parent, node_of = _merge(ids, bounds)
    scored, predicts = np.zeros(len(token), np.bool_), np.zeros(len(token), np.bool_)
    for sequence in range(len(first)):
        for at in range(bounds[sequence] + max(first[sequence], 1), bounds[sequence + 1]):
            scored[node_of[at]] = predicts[node_of[at - 1]] = True
            predicts[node_of[at]] |= after_last
    size = np.zeros(len(token), np.int32)  # of the subtree that needs a forward pass
    for node in range(len(token) - 1, -1, -1):
        if predicts[node] or size[node]:
            size[node] += 1
            if parent[node] >= 0:
                size[parent[node]] += size[node]
    kept = np.flatnonzero(size)
    number = np.full(len(token) + 1, -1, np.int32)  # the spare entry maps parent -1 to itself
    number[kept] = np.arange(len(kept))

    edge_bounds = np.zeros(len(kept) + 1, np.int64)
    children = np.flatnonzero(scored)
    for child in children:
        edge_bounds[number[parent[child]] + 1] += 1
    edge_bounds = np.cumsum(edge_bounds)
    targets, edge = np.empty(edge_bounds[-1], np.int32), np.empty(len(token), np.int32)
    free = edge_bounds.copy()
    for child in children:
        edge[child] = free[number[parent[child]]]
        targets[edge[child]] = token[child]
        free[number[parent[child]]] += 1
    edge_of = np.full(len(ids), -1, np.int32)
    for sequence in range(len(first)):
        for at in range(bounds[sequence] + max(first[sequence], 1), bounds[sequence + 1]):
            edge_of[at] = edge[node_of[at]]
    nodes = token[kept], depth[kept], number[parent[kept]], number[kept] + size[kept]
    return nodes, (predicts[kept], edge_bounds, targets, edge_of, number[node_of])


def prefix_numbers(ids: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Number each token, alike just where two sequences are equal up to there."""
    return _merge(ids.astype(np.int32), bounds)[3]


def build_tree(sequences: Sequences, after_last: bool = False) -> Tree:
    """Plan the sequences. With `after_last`, each one's last token predicts as well."""
    ids, first = sequences.ids.astype(np.int32), sequences.first.astype(np.int64)
    (token, depth, parent, end), rest = _build(ids, sequences.bounds, first, after_last)
    return Tree(token, depth, parent, end.astype(np.int32, copy=False), *rest)


def shortest_tree() -> Tree:
    """Plan one sequence of three tokens that every vocabulary has, for a trial run."""
    return build_tree(Sequences(np.zeros(3, np.int32), np.array([0, 3]), np.array([2])))
