"""Each statistic against scipy, exact arithmetic or a plain loop."""

from decimal import Decimal

import numpy as np
import pytest
from pytest import approx
from scipy import stats as scipy_stats

from pairscore import PairscoreError, stats
from pairscore.stats import Bootstrap


def plain_interval(statistic, *columns, resamples=1000):
    rng = np.random.default_rng(99)
    draws = (rng.integers(0, len(columns[0]), len(columns[0])) for _ in range(resamples))
    return np.quantile([statistic(*(c[draw] for c in columns)) for draw in draws], [0.025, 0.975])


def assert_same_interval(estimate, expected):
    assert [estimate.low, estimate.high] == approx(expected, abs=0.09 * np.ptp(expected))


@pytest.mark.parametrize("first, second", [(-3.2, -3.5), (-2000, -2001), (-9000, -10), (-1, -1)])
def test_preference_ratio_matches_exact_arithmetic(first, second):
    a, b = Decimal(first).exp(), Decimal(second).exp()
    assert stats.preference_ratio([first], [second])[0] == approx(float(a / (a + b)), abs=1e-14)


@pytest.mark.parametrize("n", [40, 2500, 9000])
def test_mean_interval_matches_a_plain_bootstrap(n):
    values = np.random.default_rng(n).lognormal(size=n)
    estimate = stats.mean(values, t=False)
    assert estimate.value == approx(values.mean())
    assert_same_interval(estimate, plain_interval(np.mean, values))


@pytest.mark.parametrize("n", [50, 3000])
def test_intervals_depend_on_the_seed_and_not_on_row_order(n):
    x, y = np.random.default_rng(1).normal(size=(2, n))
    for statistic in (lambda x, y, b: stats.mean(x, b, t=False), stats.spearman):
        first = statistic(x, y, Bootstrap(seed=4))
        assert statistic(x[::-1], y[::-1], Bootstrap(seed=4)).low == approx(first.low, abs=1e-12)
        assert statistic(x, y, Bootstrap(seed=5)).low != first.low
        assert statistic(x, y, Bootstrap(seed=4, confidence=0.5)).low > first.low
        assert statistic(x, y, Bootstrap(resamples=0)).low is None


@pytest.mark.parametrize("hits, n", [(0, 7), (7, 7), (31, 40), (1, 1), (700_000, 1_000_000)])
def test_wilson_interval(hits, n):
    expected = scipy_stats.binomtest(hits, n).proportion_ci(0.9, "wilson")
    estimate = stats.proportion(hits, n, Bootstrap(confidence=0.9))
    assert (estimate.value, estimate.low, estimate.high) == approx((hits / n, *expected))


def test_bootstrap_interval_of_a_proportion():
    expected = plain_interval(np.mean, np.arange(900) < 600)
    assert_same_interval(stats.proportion(600, 900, wilson=False), expected)


def test_paired_t():
    a, b = np.random.default_rng(2).normal(size=(2, 12))
    test, expected = stats.paired_t(a, b), scipy_stats.ttest_rel(a, b)
    assert (test.t, test.df, test.p) == approx((expected.statistic, 11, expected.pvalue))
    assert test.d_z == approx(np.mean(a - b) / scipy_stats.tstd(a - b))


def test_holm():
    # 4 x 0.005, 3 x 0.01, 2 x 0.03, and 0.04 raised to its predecessor.
    assert stats.holm([0.01, 0.04, None, 0.03, 0.005]) == approx([0.03, 0.06, None, 0.06, 0.02])
    assert stats.holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize("n, noise", [(60, 1), (2100, 1), (2100, 0.1)])
def test_spearman_with_ties(n, noise):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    y = np.round(x + noise * rng.normal(size=n))

    def rho(x, y):
        return np.corrcoef(scipy_stats.rankdata(x), scipy_stats.rankdata(y))[0, 1]

    estimate = stats.spearman(x, y)
    assert estimate.value == approx(scipy_stats.spearmanr(x, y).statistic)
    assert_same_interval(estimate, plain_interval(rho, x, y))


def test_f1_matches_precision_and_recall():
    rng = np.random.default_rng(3)
    gold = rng.choice(list("abc"), 300)
    predicted = np.where(rng.random(300) < 0.6, gold, rng.choice(list("ab"), 300))

    def plain(gold, predicted, label):
        precision = np.mean(gold[predicted == label] == label)
        recall = np.mean(predicted[gold == label] == label)
        return 2 / (1 / precision + 1 / recall)

    def plain_macro(gold, predicted):
        return np.mean([plain(gold, predicted, label) for label in "abc"])

    each, macro = stats.f1(gold, predicted, list("abc"))
    assert [e.value for e in each.values()] == approx([plain(gold, predicted, c) for c in "abc"])
    assert macro.value == approx(plain_macro(gold, predicted))
    assert_same_interval(macro, plain_interval(plain_macro, gold, predicted))


def test_undefined_statistics_give_their_reason():
    each, macro = stats.f1(["a", "a"], ["a", "a"], ["a", "b"])
    for estimate, reason in [
        (stats.mean([]), "no usable items"),
        (stats.proportion(0, 0), "no usable items"),
        (stats.spearman([1, 2], [1, 2]), "three items"),
        (stats.spearman([1, 2, 3], [5, 5, 5]), "the same for every item"),
        (each["b"], "neither gold nor predicted"),
        (macro, "a class has no F1"),
        (stats.f1([], [], ["a", "b"])[1], "no usable items"),
    ]:
        assert estimate.value is None and reason in estimate.note
    for test, reason in [
        (stats.paired_t([1], [2]), "two items"),
        (stats.paired_t([1, 2, 3], [1 + 1e-6, 2 + 2e-6, 3 + 1e-6]), "no item differs"),
        (stats.paired_t([1, 2, 3], [2, 3, 4]), "the same amount"),
    ]:
        assert test.t is None and test.p is None and reason in test.note


def test_missing_values_are_counted():
    estimate = stats.spearman([1, 2, None, 4, 5], [2, 3, 4, float("nan"), 9])
    assert (estimate.value, estimate.n) == (1, 3)
    assert estimate.note == "2 without a value left out"
    with pytest.raises(PairscoreError, match="2 and 3"):
        stats.paired_t([1, 2], [1, 2, 3])


@pytest.mark.parametrize("n", [50, 900])
def test_sentences_of_one_item_are_resampled_together(n):
    x, noise = np.random.default_rng(n).normal(size=(2, n))
    alone = stats.spearman(x, x + noise)
    thrice = stats.spearman(x.repeat(3), (x + noise).repeat(3), items=np.arange(n).repeat(3))
    assert_same_interval(thrice, [alone.low, alone.high])
