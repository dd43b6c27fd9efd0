"""Sorts scores into two labels by a threshold, judged by the Matthews correlation."""

import numpy as np
from numpy.typing import ArrayLike

from pairscore.stats.bootstrap import DEFAULT, Bootstrap
from pairscore.stats.estimates import Estimate, complete, notes
from pairscore.stats.ranks import ranked

FOLDS = 10


def matthews(
    labels: ArrayLike,
    predicted: ArrayLike,
    bootstrap: Bootstrap = DEFAULT,
    items: ArrayLike | None = None,
) -> Estimate:
    """Estimate the Matthews correlation of yes-or-no predictions; 0 if a side never varies.

    Entries with the same number in `items` are resampled together.
    """
    (truth, guess, *given), note = complete(labels, predicted, *([] if items is None else [items]))
    if not (n := len(truth)):
        return Estimate(None, note=notes("no usable items", note))
    item = np.unique(given[0], return_inverse=True)[1] if given else np.arange(n)
    cell = 2 * (truth != 0) + (guess != 0)
    confusions = np.bincount(4 * item + cell, minlength=4 * (item.max() + 1)).reshape(-1, 4)
    kinds, sizes = np.unique(confusions, axis=0, return_counts=True)
    totals = np.vstack([sizes, bootstrap.counts(sizes)]) @ kinds  # row 0 is the data
    values = _matthews(*totals.T.astype(np.float64))
    return Estimate(float(values[0]), *bootstrap.bounds(values[1:]), n, note)


def _matthews(
    rejected: np.ndarray, false_alarms: np.ndarray, misses: np.ndarray, hits: np.ndarray
) -> np.ndarray:
    guessed = (hits + false_alarms) * (misses + rejected)
    labelled = (hits + misses) * (false_alarms + rejected)
    # Where a product is 0, so is the numerator.
    return (hits * rejected - false_alarms * misses) / np.sqrt(np.maximum(guessed * labelled, 1))


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Find the midpoint of two neighbouring scores above which "true" correlates best."""
    values, rank = np.unique(scores, return_inverse=True)
    if len(values) == 1:
        return float(values[0])
    misses, rejected = (np.cumsum(np.bincount(rank, side)) for side in (labels, ~labels))
    quality = _matthews(rejected, rejected[-1] - rejected, misses, misses[-1] - misses)
    best = int(quality[:-1].argmax())
    return float(values[best : best + 2].mean())


def deal_folds(scores: np.ndarray, labels: np.ndarray, items: np.ndarray, seed: int) -> np.ndarray:
    """Deal entries into folds. Items stay whole, and each label is spread evenly."""
    _, _, item, _ = ranked(scores, labels, items)
    share_true = np.bincount(item, labels) / np.bincount(item)
    lots = np.random.default_rng(seed).permutation(len(share_true))
    return np.argsort(np.lexsort((lots, share_true)))[item] % FOLDS


def held_out_predictions(
    scores: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray | None:
    """Sort each fold by the others' best threshold. Return None if those ever lack a label."""
    predicted = np.zeros(len(scores), bool)
    for fold in np.unique(folds):
        held_out = folds == fold
        known = labels[~held_out]
        if known.all() or not known.any():
            return None
        predicted[held_out] = scores[held_out] > best_threshold(scores[~held_out], known)
    return predicted
