"""Computes statistics of ranks: Spearman's rho, and the area under the ROC curve."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pairscore.stats.bootstrap import BLOCKS, DEFAULT, Bootstrap
from pairscore.stats.estimates import Estimate, complete, notes


def spearman(
    first: ArrayLike,
    second: ArrayLike,
    bootstrap: Bootstrap = DEFAULT,
    items: ArrayLike | None = None,
) -> Estimate:
    """Estimate Spearman's rank correlation, with mid-ranks for ties.

    Entries with the same number in `items` are resampled together.
    """
    x, y, item, note = ranked(first, second, items)
    if len(x) < 3:
        return Estimate(None, n=len(x), note=notes("a correlation needs three items", note))
    if not x.any() or not y.any():
        return Estimate(None, n=len(x), note=notes("one side is the same for every item", note))
    return _estimate(
        lambda weights: _weighted_spearman(x, y, weights),
        lambda rho: _spearman_influence(x, y, rho),
        item,
        bootstrap,
        note,
        lowest=-1,
    )


def auc(
    scores: ArrayLike,
    labels: ArrayLike,
    bootstrap: Bootstrap = DEFAULT,
    items: ArrayLike | None = None,
) -> Estimate:
    """Estimate the chance that a true entry outscores a false one. A tie counts half.

    Entries with the same number in `items` are resampled together.
    """
    x, label, item, note = ranked(scores, labels, items)
    if label.max(initial=0) != 1:
        return Estimate(None, n=len(x), note=notes("AUC needs items of two labels", note))
    return _estimate(
        lambda weights: _weighted_auc(x, label, weights),
        lambda area: _auc_influence(x, label == 1, area),
        item,
        bootstrap,
        note,
        lowest=0,
    )


def ranked(
    first: ArrayLike, second: ArrayLike, items: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, str | None]:
    """Give the complete entries' dense ranks on both sides, their items from 0, and a note.

    Items are numbered by their values, so that the order of the entries changes no resample.
    """
    (a, b, *given), note = complete(first, second, *([] if items is None else [items]))
    x, y, *shared = (np.unique(side, return_inverse=True)[1] for side in (a, b, *given))
    item = shared[0] if shared else np.arange(len(x))
    moments = [np.bincount(item, moment) for moment in (x * y, y * y, x * x, x, y)]
    order = np.lexsort([np.bincount(item), *moments])
    return x, y, np.argsort(order)[item], note


def _estimate(
    weighted: Callable[[np.ndarray], np.ndarray],
    influence: Callable[[float], np.ndarray],
    item: np.ndarray,
    bootstrap: Bootstrap,
    note: str | None,
    lowest: float,
) -> Estimate:
    """Estimate a statistic between `lowest` and 1, with its interval.

    `weighted` computes it for each row of weights on the entries. `influence` gives each entry's
    first-order effect on it, which stands in for new ranks where the entries are many.
    """
    n, n_items = len(item), item.max() + 1
    value = float(weighted(np.ones((1, n)))[0])
    if n_items == 1:
        return Estimate(value, n=n, note=notes("one item gives no interval", note))
    if n <= BLOCKS:
        replicates = weighted(bootstrap.weights(n_items)[:, item])
    else:
        effects = np.bincount(item, influence(value)) * n_items / n
        replicates = np.clip(value + bootstrap.means(effects), lowest, 1)
    return Estimate(value, *bootstrap.bounds(replicates), n, note)


def _centred_ranks(dense: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each item's mid-rank less the mean rank, in each resample: [resamples, n]."""
    sizes = np.bincount(dense)
    tied = np.add.reduceat(weights[:, np.argsort(dense)], np.cumsum(sizes) - sizes, axis=1)
    below = np.cumsum(tied, axis=1)
    return (below - tied / 2 - below[:, -1:] / 2)[:, dense]


def _weighted_spearman(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    u, v = _centred_ranks(x, weights), _centred_ranks(y, weights)
    uv, uu, vv = (np.einsum("ij,ij,ij->i", weights, *pair) for pair in ((u, v), (u, u), (v, v)))
    with np.errstate(invalid="ignore"):  # a resample of one repeated value has no correlation
        return np.clip(uv / np.sqrt(uu * vv), -1, 1)


def _spearman_influence(x: np.ndarray, y: np.ndarray, rho: float) -> np.ndarray:
    n = len(x)
    u, v = (_centred_ranks(dense, np.ones((1, n)))[0] / n for dense in (x, y))

    def above(dense: np.ndarray, values: np.ndarray) -> np.ndarray:
        # More weight on an item raises the rank of all above it, and of its ties by half.
        tied = np.bincount(dense, values)
        return (tied.sum() - np.cumsum(tied) + tied / 2)[dense] / n

    uu, vv = np.mean(u * u), np.mean(v * v)
    covariance = (u * v + above(x, v) + above(y, u)) / np.sqrt(uu * vv)
    spread = (u * u + 2 * above(x, u)) / uu + (v * v + 2 * above(y, v)) / vv
    influence = covariance - rho / 2 * spread
    return influence - influence.mean()


def _weighted_auc(x: np.ndarray, label: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute Mann and Whitney's U over the number of pairs, from the true entries' ranks."""
    true = weights @ label
    with np.errstate(invalid="ignore"):  # a resample with one label has no pairs
        lead = (weights * _centred_ranks(x, weights)) @ label
        return 0.5 + lead / (true * (weights.sum(1) - true))


def _auc_influence(x: np.ndarray, true: np.ndarray, area: float) -> np.ndarray:
    """Use DeLong's placements: the share of its own pairs that each entry has in right order."""

    def share_below(others: np.ndarray) -> np.ndarray:
        tied = np.bincount(x, others)
        return (np.cumsum(tied) - tied / 2)[x] / others.sum()

    placement = np.where(true, share_below(~true), 1 - share_below(true))
    return (placement - area) / np.where(true, true.mean(), 1 - true.mean())
