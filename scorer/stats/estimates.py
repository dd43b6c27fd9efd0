"""Computes statistics of plain arrays, one entry an item. Missing values are left out and noted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from pairscore.errors import PairscoreError
from pairscore.stats.bootstrap import DEFAULT, Bootstrap

# Differences smaller than this are float32 rounding, on which a t-test would report nonsense.
NOISE = 1e-4


@dataclass(frozen=True)
class Estimate:
    """A statistic of `n` items. Where it or its interval is None, `note` gives the reason."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0
    note: str | None = None

    def columns(self, name: str) -> dict[str, float | None]:
        """Give the three columns that a report's table shows as `value [low, high]`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def transformed(self, function: Callable[[float], Any]) -> "Estimate":
        """Apply a function that never decreases to the value and its bounds."""
        value, low, high = (
            None if x is None else float(function(x)) for x in (self.value, self.low, self.high)
        )
        return replace(self, value=value, low=low, high=high)


@dataclass(frozen=True)
class TTest:
    """A two-sided t-test of a mean difference. `d_z` is that mean over its standard deviation."""

    difference: Estimate
    t: float | None = None
    df: int | None = None
    p: float | None = None
    d_z: float | None = None
    note: str | None = None


@dataclass(frozen=True)
class McNemar:
    """Two accuracies on the same items. `wins` are the items that only the first has right."""

    difference: Estimate
    wins: int = 0
    losses: int = 0
    p: float | None = None


def notes(*parts: str | None) -> str | None:
    """Join several notes into one."""
    return "; ".join(dict.fromkeys(part for part in parts if part)) or None


def _same_length(*arrays: np.ndarray) -> None:
    if len({len(array) for array in arrays}) > 1:
        lengths = " and ".join(str(len(array)) for array in arrays)
        raise PairscoreError(f"need one value per item on each side, but got {lengths}")


def _left_out(keep: np.ndarray) -> str | None:
    missing = int(len(keep) - keep.sum())
    return f"{missing} without a value left out" if missing else None


def complete(*columns: ArrayLike) -> tuple[list[np.ndarray], str | None]:
    """Keep the entries that have a value in every column, and make a note of the others."""
    arrays = [np.asarray(column, dtype=np.float64) for column in columns]
    _same_length(*arrays)
    keep = np.logical_and.reduce([np.isfinite(array) for array in arrays])
    return [array[keep] for array in arrays], _left_out(keep)


def preference_ratio(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Compute P(first) / (P(first) + P(second)) from log probabilities in nats, without underflow.

    On `mean_logprob` this is the ratio of per-token geometric means (Fujihara et al., Equation 3).
    """
    return special.expit(np.asarray(first, np.float64) - np.asarray(second, np.float64))


def mean(values: ArrayLike, bootstrap: Bootstrap = DEFAULT, t: bool = True) -> Estimate:
    """Estimate the mean, with Student's t interval or else a percentile bootstrap's."""
    (x,), note = complete(values)
    if not len(x):
        return Estimate(None, note=notes("no usable items", note))
    if len(x) == 1:
        return Estimate(float(x[0]), n=1, note=notes("one item gives no interval", note))
    value = float(x.mean())
    if not t:
        return Estimate(value, *bootstrap.bounds(bootstrap.means(x)), len(x), note)
    upper = special.stdtrit(len(x) - 1, (1 + bootstrap.confidence) / 2)
    half = float(upper * x.std(ddof=1) / len(x) ** 0.5)
    return Estimate(value, value - half, value + half, len(x), note)


def ratio(amounts: ArrayLike, lengths: ArrayLike, bootstrap: Bootstrap = DEFAULT) -> Estimate:
    """Estimate the total amount over the total length, with the delta method's t interval."""
    (amount, length), _ = complete(amounts, lengths)
    if not length.sum():
        return Estimate(None, note="no usable items")
    value = amount.sum() / length.sum()
    linearised = mean(value + (amount - value * length) / length.mean(), bootstrap)
    return linearised.transformed(lambda bound: max(bound, min(value, 0)))


def macro_average(groups: Sequence[Estimate]) -> Estimate:
    """Average independent groups, whose distances to their own bounds add up in squares.

    That is Zou and Donner's method of variance estimates recovery. The groups count as fixed.
    """
    defined = [group for group in groups if group.value is not None]
    if not defined:
        return Estimate(None, note="no usable items")
    table = np.array([(group.value, group.low, group.high) for group in defined], dtype=float)
    value = table[:, 0].mean()
    below, above = np.linalg.norm(table[:, 1:] - table[:, :1], axis=0) / len(defined)
    low, high = (None, None) if np.isnan(below) else (float(value - below), float(value + above))
    empty = len(groups) - len(defined)
    note = f"{empty} groups without a usable item are left out" if empty else None
    return Estimate(float(value), low, high, sum(group.n for group in defined), note)


def proportion(hits: int, n: int, bootstrap: Bootstrap = DEFAULT, wilson: bool = True) -> Estimate:
    """Estimate hits / n. Wilson's interval, unlike the bootstrap's, keeps a width at 0 and at 1."""
    if not n:
        return Estimate(None, note="no usable items")
    share = hits / n
    if not wilson:
        replicates = bootstrap.counts(np.array([hits, n - hits]))[:, 0] / n
        return Estimate(share, *bootstrap.bounds(replicates), n)
    low, high = stats.binomtest(hits, n).proportion_ci(bootstrap.confidence, "wilson")
    return Estimate(share, float(low), float(high), n)


def why_untestable(differences: np.ndarray) -> str | None:
    """Say so if the items' differences, [items, ...], vary by no more than rounding."""
    if np.ptp(differences, axis=0).max() >= NOISE:
        return None
    same = np.abs(differences).max() < NOISE
    return "no item differs" if same else "every item differs by the same amount"


def paired_t(
    first: ArrayLike, second: ArrayLike, bootstrap: Bootstrap = DEFAULT, t: bool = True
) -> TTest:
    """Test first - second by item. `t` chooses the interval, as in `mean`."""
    (a, b), note = complete(first, second)
    differences = a - b
    n, difference = len(differences), mean(differences, bootstrap, t)
    if n < 2:
        return TTest(difference, note=notes("a t-test needs two items", note))
    if reason := why_untestable(differences):
        return TTest(difference, df=n - 1, note=notes(reason, note))
    statistic, p = map(float, stats.ttest_rel(a, b))
    return TTest(difference, statistic, n - 1, p, statistic / n**0.5, note)


def mcnemar(
    first: ArrayLike, second: ArrayLike, bootstrap: Bootstrap = DEFAULT, wald: bool = True
) -> McNemar:
    """Run McNemar's exact two-sided test on whether each of two models has each item right.

    The interval is Wald's after one win and one loss are added. Unlike the bootstrap's, it keeps
    its coverage where few items differ.
    """
    (a, b), note = complete(first, second)
    if not (n := len(a)):
        return McNemar(Estimate(None, note=notes("no usable items", note)))
    wins, losses = int((a > b).sum()), int((a < b).sum())
    value = (wins - losses) / n
    low: float | None
    high: float | None
    if wald:
        centre, differing = (wins - losses) / (n + 2), (wins + losses + 2) / (n + 2)
        z = float(special.ndtri((1 + bootstrap.confidence) / 2))
        half = z * ((differing - centre**2) / (n + 2)) ** 0.5
        low, high = max(min(centre - half, value), -1.0), min(max(centre + half, value), 1.0)
    else:
        resampled = bootstrap.counts(np.array([wins, losses, n - wins - losses]))
        low, high = bootstrap.bounds((resampled[:, 0] - resampled[:, 1]) / n)
    p = float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    note = notes(None if wins + losses else "no item differs", note)
    return McNemar(Estimate(value, low, high, n, note), wins, losses, p)


def macro_mcnemar(groups: Sequence[McNemar]) -> McNemar:
    """Average the groups' differences, and test that average as McNemar's test does their total.

    An item weighs one over its group's size, so `p` is the normal approximation, with a continuity
    correction, to the chance that coin tosses for wins and losses give such a sum.
    """
    difference = macro_average([group.difference for group in groups])
    if difference.value is None:
        return McNemar(difference)
    wins, losses, n = np.array([(g.wins, g.losses, g.difference.n) for g in groups]).T
    weights, differing = 1 / np.maximum(n, 1), wins + losses
    p = 1.0
    if differing.any():
        excess = max(abs(weights @ (wins - losses)) - weights[differing > 0].min(), 0)
        p = float(2 * special.ndtr(-excess / np.sqrt(weights**2 @ differing)))
    return McNemar(difference, int(wins.sum()), int(losses.sum()), p)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust by Holm's step-down method. A test that is undefined is no part of the family."""
    ranked = sorted((p, place) for place, p in enumerate(p_values) if p is not None and p == p)
    adjusted: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, place) in enumerate(ranked):
        adjusted[place] = floor = max(floor, min(1.0, (len(ranked) - rank) * p))
    return adjusted


def f1(
    gold: ArrayLike,
    predicted: ArrayLike,
    classes: Sequence[Any],
    bootstrap: Bootstrap = DEFAULT,
    tied: ArrayLike = False,
) -> tuple[dict[Any, Estimate], Estimate]:
    """Give F1 for each class (`n` is its gold count), and their unweighted mean, from 0 to 1.

    An item whose gold or predicted label is none of `classes` is left out and noted. One
    that is `tied` predicts no class, so it is a miss for its own and a false alarm for none.
    """
    k = len(classes) + 1  # the last is for ties
    truth, guess = (_codes(np.asarray(side), classes) for side in (gold, predicted))
    _same_length(truth, guess)
    guess = np.where(tied, k - 1, guess)
    keep = (truth >= 0) & (guess >= 0)
    note = _left_out(keep)
    if not keep.any():
        nothing = Estimate(None, note=notes("no usable items", note))
        return dict.fromkeys(classes, nothing), nothing
    # Only the confusion matrix's filled cells are resampled, as there may be thousands of classes.
    cells, sizes = np.unique((truth * k + guess)[keep], return_counts=True)
    confusion = np.vstack([sizes, bootstrap.counts(sizes)]).T  # column 0 is the data
    golds, guesses, hits = np.zeros((3, k, confusion.shape[1]))
    gold_class, guessed_class = np.divmod(cells, k)
    np.add.at(golds, gold_class, confusion)
    np.add.at(guesses, guessed_class, confusion)
    right = gold_class == guessed_class
    hits[gold_class[right]] = confusion[right]
    with np.errstate(invalid="ignore"):
        scores = (2 * hits / (golds + guesses))[:-1]

    def estimate(values: np.ndarray, n: int, reason: str) -> Estimate:
        if np.isnan(values[0]):
            return Estimate(None, n=n, note=notes(reason, note))
        return Estimate(float(values[0]), *bootstrap.bounds(values[1:]), n, note)

    each = {
        label: estimate(scores[i], int(golds[i, 0]), "neither gold nor predicted")
        for i, label in enumerate(classes)
    }
    return each, estimate(scores.mean(0), int(keep.sum()), "a class has no F1")


def _codes(labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    codes = {label: code for code, label in enumerate(classes)}
    return np.array([codes.get(label, -1) for label in labels.tolist()], dtype=np.int64)
