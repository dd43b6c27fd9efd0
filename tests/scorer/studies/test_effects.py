"""Main effects and interactions, against scipy and statsmodels."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from pairscore import PairscoreError
from pairscore.stats import compare
from tests.scorer.studies.designs import ISLANDS, factorial
from tests.scores import row, run

BITS = np.random.default_rng(0).gamma(9, 1, (12, 2, 2, 2, 2))
OTHER = np.random.default_rng(1).gamma(9, 1, BITS.shape)
THREE_WAY = "structure:filler:gap"


def by_item(bits, effect):
    """Take the difference over each factor of the effect, and the mean over the others."""
    for factor in ISLANDS:
        bits = bits[:, 0] - bits[:, 1] if factor in effect.split(":") else bits.mean(1)
    return bits


def assert_is_t_test(found, contrast):
    test = stats.ttest_1samp(contrast, 0)
    expected = (len(contrast), contrast.mean(), *test.confidence_interval(), *test, test.df)
    names = ("n", "difference", "difference_low", "difference_high", "t", "p", "df")
    assert [found[name] for name in names] == approx(expected)


def test_every_effect_in_every_region_is_the_t_test_of_its_contrast():
    tables = compare(factorial(BITS, ISLANDS), factors=list(ISLANDS))
    assert next(iter(tables)) == "effects" and "contrasts" not in tables
    effects = tables["effects"]
    assert effects.height == 14 and effects["effect"].n_unique() == 7 and "F" not in effects
    for found in effects.iter_rows(named=True):
        region = BITS[..., ["before", "verb"].index(found["region"])]
        assert_is_t_test(found, by_item(region, found["effect"]))
    assert row(effects, effect="filler:gap")["contrast"] == "(that − what) × (nogap − gap)"
    assert effects["p_holm"].min() == approx(min(1, 14 * effects["p"].min()))


def test_factors_of_three_levels_get_the_repeated_measures_f():
    from statsmodels.stats.anova import AnovaRM

    factors = {"a": ["x", "y", "z"], "b": ["u", "v"], "c": ["p", "q", "r", "s"]}
    scores = factorial(np.random.default_rng(2).gamma(9, 1, (9, 3, 2, 4, 1)), factors, ["verb"])
    expected = AnovaRM(scores.to_pandas(), "surprisal", "item", list(factors)).fit().anova_table
    effects = compare(scores, factors="a,b,c")["effects"]
    assert effects["effect"].to_list() == list(expected.index)
    for found, wanted in zip(effects.iter_rows(named=True), expected.to_numpy(), strict=True):
        f = found["t"] ** 2 if found["effect"] == "b" else found["F"]
        assert (f, found["df_effect"] or 1, found["df"], found["p"]) == approx(tuple(wanted))


def test_the_sphericity_correction_is_greenhouse_and_geissers():
    bits = np.random.default_rng(3).normal([20, 21, 24], [1, 1, 5], (10, 3))
    found = row(compare(factorial(bits, {"a": "xyz"}, ["verb"]), factors="a")["effects"])
    centring = np.eye(3) - 1 / 3
    variances = np.linalg.eigvalsh(centring @ np.cov(bits.T) @ centring)
    epsilon = variances.sum() ** 2 / (2 * (variances**2).sum())
    assert epsilon < 0.8
    assert found["p_gg"] == approx(stats.f.sf(found["F"], 2 * epsilon, 18 * epsilon))


def test_an_item_with_a_missing_cell_is_left_out_and_counted():
    lacking = (pl.col("item") == 0) & (pl.col("structure") == "island") & (pl.col("gap") == "gap")
    scores = factorial(BITS, ISLANDS).filter(~(lacking & (pl.col("filler") == "what")))
    tables = compare(scores, factors=list(ISLANDS), region="verb")
    for found in tables["effects"].iter_rows(named=True):
        assert found["unpaired"] == 1
        assert_is_t_test(found, by_item(BITS[1:, ..., 1], found["effect"]))
    assert row(tables["items"], item=0)["status"] == "unpaired"


def test_each_effect_is_tested_between_models():
    second = factorial(OTHER, ISLANDS, model="n").filter(pl.col("item") > 0).reverse()
    tables = compare([factorial(BITS, ISLANDS), second], factors=list(ISLANDS), region="verb")
    assert tables["effects_versus"].height == 7
    for found in tables["effects_versus"].iter_rows(named=True):
        assert (found["model"], found["against"]) == ("m", "n")
        assert_is_t_test(found, by_item((BITS - OTHER)[1:, ..., 1], found["effect"]))
    main = row(tables["effects"], model="n", effect="gap")  # its rows' order turns no sign
    assert_is_t_test(main, by_item(OTHER[1:, ..., 1], "gap"))


def test_the_model_can_be_a_factor():
    design, bits = {"gap": ISLANDS["gap"]}, [BITS[:, 0, 0], OTHER[:, 0, 0]]
    scores = [factorial(b, design, model=m) for b, m in zip(bits, ["org/a", "org/b"], strict=True)]
    found = row(compare(scores, factors="model,gap", region="verb")["effects"], effect="model")
    assert found["contrast"] == "org/a − org/b"
    assert_is_t_test(found, (bits[0] - bits[1])[..., 1].mean(1))


@pytest.mark.parametrize(
    "kept, why",
    [
        ((pl.col("item") < 6) == (pl.col("gap") == "gap"), "varies between items"),
        ((pl.col("filler") == "that") | (pl.col("gap") == "gap"), "no item has control/what/nogap"),
    ],
)
def test_a_design_that_is_not_crossed_within_items_gets_no_number(kept, why):
    effects = compare(factorial(BITS, ISLANDS).filter(kept), factors=list(ISLANDS))["effects"]
    assert effects["p"].is_null().all() and effects["note"].str.contains(why).all()


def test_rounding_before_the_sentences_differ_is_no_effect():
    bits = 5 + np.random.default_rng(4).normal([0, 1e-6, 0], 1e-7, (10, 3))
    found = row(compare(factorial(bits, {"a": "xyz"}, ["verb"]), factors="a")["effects"])
    assert (found["p"], found["note"]) == (None, "no item differs")


def test_too_many_cells_are_refused():
    scores = factorial(BITS, ISLANDS).with_columns(a="item", b="item")
    with pytest.raises(PairscoreError, match=r"288 conditions.*--by"):
        compare(scores, factors="a,b,gap")


def test_a_filler_gap_study_from_its_stimuli(tiny_model, tmp_path):
    stimuli, out = Path(__file__).with_name("filler_gap.csv"), tmp_path / "scores.csv"
    regions = "prefix,comp,embed,subj,verb,obj,post"
    run("score", stimuli, "-m", tiny_model, "-o", out, "--level", "region", "--regions", regions)
    options = ("--factors", ",".join(ISLANDS), "--region", "post")
    printed = run("compare", out, *options).stdout
    assert printed.startswith("Main effects and interactions") and "Contrasts" not in printed
    bits = pl.read_csv(out).filter(region_name="post")["surprisal"].to_numpy().reshape(-1, 2, 2, 2)
    found = row(compare(out, factors=list(ISLANDS), region="post")["effects"], effect=THREE_WAY)
    assert_is_t_test(found, by_item(bits, THREE_WAY))
    assert "Contrasts" in run("compare", out, *options, "--stat", "contrasts").stdout
