"""What `compare` gives with no options is right, whatever the conditions are called."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import special
from scipy import stats as scipy_stats

from pairscore import stats
from pairscore.stats import compare
from tests.scores import pair_scores, row, sentence_scores, unit_scores

UNRECOGNISED = [
    *(("expected", "unexpected"), ("correct", "wrong"), ("sen", "wrong_sen")),
    *(("sent_more", "sent_less"), ("top_down", "nom_x"), ("not good", "bad"), ("z", "a")),
]


@pytest.mark.parametrize("names", UNRECOGNISED)
def test_scores_are_summed_but_for_top_and_nom(names):
    def preferred(first, second):  # likelier as a whole, and less likely per token
        scores = sentence_scores([(1, first, -5, 1), (1, second, -9, 3)], gold=first)
        found = compare(scores, gold="gold")
        return row(found["preference"])["ratio"], found["items"]["choice"][0]

    assert preferred(*names) == (approx(special.expit(4)), names[0])
    assert preferred("TOP", "NOM") == (approx(special.expit(-2)), "NOM")


def test_means_and_contrasts_have_t_intervals():
    bits = np.random.default_rng(0).normal(10, 1, (8, 4, 1))
    scores = unit_scores(bits, "abcd", ["verb"])
    a, b, c, d = bits[..., 0].T
    found = compare(scores, interaction="a,b,c,d", confidence=0.9)
    for table, column, values in (
        ("means", "surprisal", a),
        ("contrasts", "difference", a - b),
        ("interaction", "difference", a - b - c + d),
    ):
        expected = scipy_stats.ttest_1samp(values, 0).confidence_interval(0.9)
        assert found[table].select(f"{column}_low", f"{column}_high").row(0) == approx(expected)
    resampled = row(compare(scores, interval="bootstrap", confidence=0.9)["means"])
    assert row(found["means"])["surprisal_low"] < resampled["surprisal_low"] < a.mean()


def test_a_ratios_interval_stays_between_0_and_1():
    result = row(compare(pair_scores([9, 9, -1], "ab"))["preference"])
    assert (result["ratio_low"], result["ratio_high"]) == (0, 1)


@pytest.mark.parametrize("items", [6, 12, 24])
def test_intervals_cover_95_times_in_100(items):
    """Each study is a sample of items with levels of their own. The effect is 1.5 bits."""
    rng, studies = np.random.default_rng(items), 5000
    bits = rng.normal(0, 3, (studies, items, 1)) + rng.normal([11.5, 10], 1, (studies, items, 2))
    means, contrasts = (
        [stats.mean(study[:, 0]) for study in bits],
        [stats.mean(study[:, 0] - study[:, 1]) for study in bits],
    )
    for found, truth in ((means, 11.5), (contrasts, 1.5)):
        assert 0.94 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.96
    # Those are the intervals that the tables show.
    tables = compare(unit_scores(bits[0, ..., None], "ab", ["verb"]))
    assert row(tables["means"])["surprisal_low"] == approx(means[0].low)
    assert row(tables["contrasts"])["difference_high"] == approx(contrasts[0].high)


@pytest.mark.parametrize("seed", range(6))
def test_renaming_conditions_changes_no_estimate(seed):
    rng, count = np.random.default_rng(seed), 2 + seed % 2
    logprob, tokens = rng.integers(-9, -5, (12, count)), rng.integers(1, 5, (12, count))
    gold, ratings = rng.integers(0, count, 12), rng.random(12 * count).tolist()

    def estimates(names):
        rows = [(i, names[c], s, tokens[i, c]) for (i, c), s in np.ndenumerate(logprob)]
        labels = [names[place] for place in gold.repeat(count)]
        scores = sentence_scores(rows, gold=labels, rating=ratings)
        found = compare(scores, gold="gold", ratings="rating", resamples=50)
        numbers = {name: table.select(pl.selectors.numeric()) for name, table in found.items()}
        return {
            name: table.rename(lambda c: c.split("bits_")[0] or str(names.index(c[5:])))
            for name, table in numbers.items()
        }

    expected = estimates(["c1", "c2", "c3"])
    for pair in rng.permutation(UNRECOGNISED)[:3]:
        found = estimates([*map(str, rng.permutation(pair)), "良い"])
        assert list(found) == list(expected)
        for name, table in found.items():
            assert_frame_equal(table, expected[name])


def test_the_macro_average_weighs_groups_equally():
    sizes, rights = np.array([400, 100, 200]), np.array([360, 50, 130])
    scores = pl.concat(
        pair_scores([1] * right + [-1] * (size - right), UID=f"p{size}")
        for size, right in zip(sizes, rights, strict=True)
    )
    table = compare(scores, by="UID")["accuracy"]
    assert row(table, UID="(all)")["accuracy"] == approx(rights.sum() / sizes.sum())
    macro = row(table, UID="(macro)")
    assert (macro["n"], macro["accuracy"]) == (700, approx(np.mean(rights / sizes)))
    resampled = np.random.default_rng(0).binomial(sizes, rights / sizes, (20_000, 3)) / sizes
    expected = np.quantile(resampled.mean(1), [0.025, 0.975])
    assert [macro["accuracy_low"], macro["accuracy_high"]] == approx(expected, abs=0.004)
