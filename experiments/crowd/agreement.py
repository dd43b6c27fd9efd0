"""Compute Krippendorff's α for ordered labels."""

import numpy as np


def krippendorff_alpha(counts: np.ndarray, metric: str = "interval") -> float | None:
    """α from `counts` [units, labels], the labels in order and equally spaced.

    `metric` is interval or ordinal. None if no unit has two votes, or all votes are alike.
    """
    counts = counts[counts.sum(axis=1) > 1].astype(np.float64)
    totals = counts.sum(axis=0)
    places = {"interval": np.arange(len(totals)), "ordinal": totals.cumsum() - totals / 2}[metric]
    distance = (places[:, None] - places[None, :]) ** 2
    expected = totals @ distance @ totals
    if expected == 0:
        return None
    # Pairs of a vote with itself have distance 0, so they need not be taken out.
    observed = (((counts @ distance) * counts).sum(axis=1) / (counts.sum(axis=1) - 1)).sum()
    return float(1 - (totals.sum() - 1) * observed / expected)
