"""Bootstrap intervals for statistics that `pairscore.stats` lacks, and estimates over seeds."""

from collections.abc import Callable, Sequence

import numpy as np

from pairscore.stats import Bootstrap, Estimate

# From how often each resample draws each item, [resamples, items], to a value for each resample.
Statistic = Callable[[np.ndarray], np.ndarray]


def bootstrapped(statistic: Statistic, n: int) -> Estimate:
    """Estimate the statistic of `n` items, with its interval."""
    if n < 2:
        return Estimate(None, n=n, note="too few items")
    bootstrap = Bootstrap()
    with np.errstate(invalid="ignore", divide="ignore"):  # a resample may lack a class
        value = float(statistic(np.ones((1, n)))[0])
        replicates = statistic(bootstrap.weights(n))
    if not np.isfinite(value):
        return Estimate(None, n=n, note="no variation")
    return Estimate(value, *bootstrap.bounds(replicates), n)


def macro_f1(weights: np.ndarray, gold: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Compute macro F1 in points, for two classes. `gold` and `chosen` are Boolean, by item."""
    wrong = weights @ (gold != chosen)
    right_by_class = (weights @ (gold & chosen), weights @ (~gold & ~chosen))
    first, second = (2 * right / (2 * right + wrong) for right in right_by_class)
    return 100 * (first + second) / 2


def f1_gain(gold: np.ndarray, chosen: np.ndarray, baseline: np.ndarray) -> Estimate:
    """Estimate how far the macro F1 of `chosen` is above that of `baseline`, on the same items."""
    return bootstrapped(
        lambda weights: macro_f1(weights, gold, chosen) - macro_f1(weights, gold, baseline),
        len(gold),
    )


def group_difference(values: np.ndarray, in_group: np.ndarray) -> Estimate:
    """Estimate the mean of the items in the group, less that of the others."""

    def mean_of(weights: np.ndarray, members: np.ndarray) -> np.ndarray:
        return (weights @ (values * members)) / (weights @ members)

    return bootstrapped(lambda w: mean_of(w, in_group) - mean_of(w, ~in_group), len(values))


def over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Take the mean of the seeds' values, with an interval that spans each of their intervals."""
    if undefined := [estimate for estimate in estimates if estimate.value is None]:
        return undefined[0]
    mean = float(np.mean([estimate.value for estimate in estimates if estimate.value is not None]))
    lows = [estimate.low for estimate in estimates if estimate.low is not None]
    highs = [estimate.high for estimate in estimates if estimate.high is not None]
    first = estimates[0]
    return Estimate(mean, min(lows, default=None), max(highs, default=None), first.n, first.note)
