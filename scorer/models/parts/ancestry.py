"""Works out what convolutions and recurrences must carry from one pack of a tree to the next.

At the edge between two packs, a *fork* is an earlier node that still has a child to come. All the
forks lie on one path. A pack's *slots* number the nodes that it inherits, and then its own.

A recurrence must be able to resume at every fork. A state is as large as the inputs of about a
hundred nodes, and every node of a path may be a fork. So states are kept only at *checkpoints*,
which lie SEGMENT levels apart, and the inputs from there down to each fork are run again. That
takes about as much memory as attention's keys and values at worst, and two states' worth for one
long text.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pairscore.kernels.recurrence_reference import Steps
from pairscore.plan.tree import Tree

SEGMENT = 128


class Resumption(NamedTuple):
    """Lists the nodes whose inputs, and those whose states, a recurrence needs at an edge."""

    rows: np.ndarray
    checkpoints: np.ndarray


def path_above(tree: Tree, edge: int) -> np.ndarray:
    """List the ancestors of node `edge`, by depth. Past the last node there are none."""
    return np.flatnonzero(tree.end[:edge] > edge)


def _fork_depths(tree: Tree, path: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(tree.end[path], append=0))


def near_forks(tree: Tree, edge: int, reach: int) -> np.ndarray:
    """List the nodes before the edge that are among the `reach` nearest ancestors of one after."""
    path = path_above(tree, edge)
    depths = np.unique(_fork_depths(tree, path)[:, None] - np.arange(reach))
    return path[depths[depths >= 0]]


def nearest_ancestors(tree: Tree, pack: slice, inherited: np.ndarray, reach: int) -> np.ndarray:
    """Give the slots [nodes, reach] of each node's ancestors, parent last, or -1 above a root."""
    nodes = np.r_[inherited, pack]
    slots, above = np.empty((pack.stop - pack.start, reach), np.int64), nodes[len(inherited) :]
    for column in reversed(range(reach)):
        above = np.where(above < 0, -1, tree.parent[above])
        slots[:, column] = np.where(above < 0, -1, np.searchsorted(nodes, above))
    return slots


def to_resume(tree: Tree, edge: int) -> Resumption:
    """Find the last checkpoint at or above each fork, and the nodes from there to the fork."""
    path = path_above(tree, edge)
    forks = _fork_depths(tree, path)
    tops = (forks + 1) // SEGMENT * SEGMENT
    needed = np.zeros(len(path), np.bool_)
    for top, fork in zip(tops, forks, strict=True):
        needed[top : fork + 1] = True
    return Resumption(path[needed], path[np.unique(tops[tops > 0]) - 1])


def steps(tree: Tree, pack: slice, inherited: Resumption) -> tuple[Steps, np.ndarray]:
    """Plan a recurrence over a pack. Return its steps, and the nodes of its checkpoints."""
    nodes = np.r_[inherited.rows, pack]
    segment, level = np.divmod(tree.depth[nodes].astype(np.int64), SEGMENT)
    parent, is_top = tree.parent[nodes], level == 0
    is_checkpoint = (level == SEGMENT - 1) & (tree.end[nodes] > nodes + 1)
    checkpoints = np.concatenate([inherited.checkpoints, nodes[is_checkpoint]])
    planned = Steps(
        order=np.argsort(segment, kind="stable"),
        segment=segment,
        level=level,
        parent=np.where(is_top, -1, np.searchsorted(nodes, parent)),
        load=np.where(is_top & (parent >= 0), np.searchsorted(checkpoints, parent), -1),
        store=np.where(is_checkpoint, np.searchsorted(checkpoints, nodes), -1),
        checkpoints=len(checkpoints),
    )
    return planned, checkpoints


def waves(planned: Steps) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the fields of each segment's `Runs`: one run from its top to each of its leaves."""
    order, parent, level = planned.order, planned.parent, planned.level
    starts_a_run = parent[order] != np.r_[-2, order[:-1]]
    firsts, lasts = order[starts_a_run], order[np.r_[starts_a_run[1:], True]]
    for segment in np.unique(planned.segment):
        first, last = (ends[planned.segment[ends] == segment] for ends in (firsts, lasts))
        paths, slot = np.zeros((len(last), level[last].max() + 1), np.int32), last
        for depth in reversed(range(paths.shape[1])):
            paths[:, depth] = slot
            slot = np.where(level[slot] == depth, parent[slot], slot)
        fields = level[first], level[last] + 1, planned.load[paths[:, 0]], planned.store[last]
        yield paths, *(field.astype(np.int32) for field in fields)
