"""The masked copies of sequences that a masked LM must read, with identical copies merged."""

from dataclasses import dataclass

import numpy as np

from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.plan.tree import prefix_numbers


@dataclass(frozen=True)
class MaskPlan:
    """Copy c is the sequence `ids[start[c]:stop[c]]` with `ids[low[c]:high[c]]` masked.

    It predicts at its first mask the tokens `scored[edge_bounds[c]:edge_bounds[c + 1]]`.
    """

    ids: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    low: np.ndarray
    high: np.ndarray
    edge_bounds: np.ndarray
    scored: np.ndarray
    n_forward: int
    n_unshared: int  # tokens that one copy for each scored token would take


def plan_masks(sequences: Sequences) -> MaskPlan:
    ids, bounds, groups = sequences.ids, sequences.bounds, sequences.groups
    assert groups is not None
    owner = np.repeat(np.arange(len(sequences)), sequences.lengths)
    low = np.flatnonzero(groups >= 0)
    run_ends = np.flatnonzero((np.diff(groups, append=-1) != 0) | (np.diff(owner, append=-1) != 0))
    high = run_ends[np.searchsorted(run_ends, low)] + 1
    start, stop = bounds[owner[low]], bounds[owner[low] + 1]
    # Two copies are the same if they agree before the masks, after them, and in their number.
    prefixes = prefix_numbers(ids, bounds)
    suffixes = np.append(prefix_numbers(ids[::-1], len(ids) - bounds[::-1])[::-1], -1)
    before, after = (
        np.where(low > start, prefixes[low - 1], -1),
        np.where(high < stop, suffixes[high], -1),
    )
    keys = np.stack([before, after, high - low], 1)
    _, first, copy, counts = np.unique(
        keys, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    scored, sizes = low[np.argsort(copy.ravel(), kind="stable")], stop - start
    kept = start[first], stop[first], low[first], high[first]
    return MaskPlan(
        ids, *kept, bounds_of(counts), scored, int(sizes[first].sum()), int(sizes.sum())
    )
