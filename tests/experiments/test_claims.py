import numpy as np
import pytest

from pairscore import stats
from pairscore.experiments import resampling
from pairscore.experiments.claims import above, below, includes, not_above, verdict
from pairscore.experiments.tables import Gap
from pairscore.stats import Estimate

POSITIVE, WIDE, NEGATIVE = Estimate(2, 1, 3), Estimate(1, -1, 3), Estimate(-2, -3, -1)
UNDECIDED = "can't be tested here: the data do not decide"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (above(0), ["holds", UNDECIDED, "fails"]),
        (below(0), ["fails", UNDECIDED, "holds"]),
        (includes(0), ["fails", "holds", "fails"]),
        (not_above(0), ["fails", "holds", "holds"]),
    ],
)
def test_a_verdict_follows_from_the_interval(rule, expected):
    assert [verdict(rule, {"a": [found]}) for found in (POSITIVE, WIDE, NEGATIVE)] == expected
    assert verdict(rule, {"a": [Estimate(None, note="no variation")]}) == UNDECIDED


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"a": [POSITIVE] * 3, "b": [POSITIVE]}, "holds"),
        ({"a": [POSITIVE, POSITIVE, WIDE]}, "can't be tested here: only some seeds decide it"),
        ({"a": [NEGATIVE, POSITIVE]}, "can't be tested here: the seeds disagree"),
        ({"a": [POSITIVE], "b": [WIDE]}, f"{UNDECIDED}; holds for a"),
        ({"a": [POSITIVE], "b": [NEGATIVE] * 3}, "fails for b; holds for a"),
        (Gap("needs votes"), "can't be tested here: needs votes"),
    ],
)
def test_a_verdict_needs_every_seed(evidence, expected):
    assert verdict(above(0), evidence) == expected


def test_an_estimate_over_seeds_spans_their_intervals():
    assert resampling.over_seeds([POSITIVE, WIDE, NEGATIVE]) == Estimate(1 / 3, -3, 3)


def test_weighted_statistics_equal_plain_ones_on_each_resample():
    random = np.random.default_rng(0)
    gold = random.random(60) < 0.5
    values = (gold + random.normal(size=60)).round(1)  # with ties
    first, second = values > 0.5, values > 0

    def f1(items, chosen):
        no_interval = stats.Bootstrap(resamples=0)
        return 100 * stats.f1(gold[items], chosen[items], (True, False), no_interval)[1].value

    def sides(items):
        return values[items][gold[items]], values[items][~gold[items]]

    resamples = [np.arange(60).repeat(draws) for draws in stats.Bootstrap().weights(60).astype(int)]
    for found, plain in (
        (resampling.f1_gain(gold, first, second), lambda i: f1(i, first) - f1(i, second)),
        (
            resampling.group_difference(values, gold),
            lambda i: sides(i)[0].mean() - sides(i)[1].mean(),
        ),
    ):
        bounds = np.quantile(list(map(plain, resamples)), [0.025, 0.975])
        assert [found.value, found.low, found.high] == pytest.approx([plain(range(60)), *bounds])
