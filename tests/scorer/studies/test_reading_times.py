"""The regression of reading times on surprisal, against statsmodels and on simulated readers."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from pairscore import PairscoreError
from pairscore.stats import compare
from tests.scorer.studies.designs import corpus, readers
from tests.scores import row, run

WORDS = corpus()
TIMES = readers(WORDS, slope=3, spillover=1.5)
BASELINE = ["length", "length_1", "frequency", "frequency_1"]
SURPRISAL = ["surprisal", "surprisal_1"]


def by_hand(words, times, table):
    """Each word's mean time and predictors. Only its fold is taken from our table."""
    named = words.with_columns(length=pl.col("word").str.len_chars(), frequency="unigram_logprob")
    before = pl.col("surprisal", "length", "frequency").shift().over("item").name.suffix("_1")
    means = times.group_by("item", "zone").agg(pl.col("rt").mean())
    folds = table.select(pl.col("item", "zone").cast(pl.Int64), "fold").unique()
    both = named.with_columns(before).drop_nulls().join(means, on=["item", "zone"])
    return both.join(folds, on=["item", "zone"]).sort("item", "zone")


def ols(data, names):
    import statsmodels.api as sm

    return sm.OLS(data["rt"].to_numpy(), data.select(*names, one=1.0).to_numpy()).fit()


def held_out(data, names):
    densities = np.zeros(len(data))
    for fold in range(10):
        held = data["fold"] == fold
        fit, test = ols(data.filter(~held), names), data.filter(held)
        mean = fit.predict(test.select(*names, one=1.0).to_numpy())
        densities[held] = stats.norm.logpdf(test["rt"], mean, np.sqrt(fit.ssr / fit.nobs))
    return densities


def test_slopes_and_gain_are_those_of_an_independent_regression():
    tables = compare(WORDS, human=TIMES, rt="rt", spill=1)
    found, data = row(tables["reading_times"]), by_hand(WORDS, TIMES, tables["items"])
    assert (found["n"], found["incomplete"], found["baseline"]) == (780, 20, "length, frequency")
    assert data["fold"].value_counts()["count"].to_list() == [78] * 10
    fit = ols(data, SURPRISAL + BASELINE)
    for place, name in enumerate(["slope", "slope_1"]):
        ours = [found[name + end] for end in ("", "_low", "_high")]
        assert ours == approx([fit.params[place], *fit.conf_int()[place]])
    gains = held_out(data, SURPRISAL + BASELINE) - held_out(data, BASELINE)
    test = stats.ttest_1samp(gains, 0)
    ours = [found[name] for name in ("delta_ll", "delta_ll_low", "delta_ll_high")]
    assert ours == approx([gains.mean(), *test.confidence_interval()])
    assert found["perplexity"] == approx(2 ** data["surprisal"].mean())


def test_the_planted_slopes_are_recovered_and_no_effect_gives_no_gain():
    found = row(compare(WORDS, human=TIMES, rt="rt", spill=2)["reading_times"])
    slopes = [found[name] for name in ("slope", "slope_1", "slope_2")]
    assert slopes == approx([3, 1.5, 0], abs=0.35) and found["delta_ll_low"] > 0.1

    # Surprisal goes with length and frequency, so it only seems to matter without them.
    idle = readers(WORDS, slope=0)
    found = row(compare(WORDS, human=idle, rt="rt", spill=2)["reading_times"])
    assert abs(found["delta_ll"]) < 0.01 and found["delta_ll_low"] < 0
    assert found["slope_low"] < 0 < found["slope_high"]
    assert row(compare(WORDS, human=idle, rt="rt", baseline="none")["reading_times"])["slope"] > 1


def test_times_give_one_result_in_the_scores_or_apart_and_in_any_order():
    apart = compare(WORDS, human=TIMES, rt="rt", spill=1)["reading_times"]
    copies = TIMES.join(WORDS, on=["item", "zone"]).sample(fraction=1, shuffle=True, seed=0)
    assert row(compare(copies, rt="rt", spill=1)["reading_times"]) == approx(row(apart))
    reseeded = row(compare(copies, rt="rt", spill=1, seed=5)["reading_times"])
    assert reseeded["delta_ll"] != approx(row(apart)["delta_ll"])


def test_models_are_tested_on_the_words_that_they_share():
    worse = corpus(model="n", blur=3).filter(pl.col("item") > 1)
    tables = compare([WORDS, worse], human=TIMES, rt="rt", spill=1)
    own = tables["reading_times"]
    assert own["n"].to_list() == [780, 741] and own["perplexity"].is_sorted()
    folds = tables["items"].filter(model="n")
    good, bad = (held_out(by_hand(w, TIMES, folds), SURPRISAL + BASELINE) for w in (WORDS, worse))
    found, test = row(tables["reading_times_versus"]), stats.ttest_rel(good, bad)
    assert (found["model"], found["against"], found["n"]) == ("m", "n", 741)
    assert (found["difference"], found["t"]) == approx(((good - bad).mean(), test.statistic))
    assert found["difference_low"] > 0


def test_every_word_is_used_or_counted():
    def at(item):
        return (pl.col("item") == item) & (pl.col("zone") == 10)

    words = WORDS.filter(~at(1)).with_columns(  # nothing stands in for the word before
        logprob=pl.when(~at(2)).then("logprob"), crosses_boundary=at(3)
    )
    twice = WORDS.filter(at(5)).with_columns(word=pl.lit("other"), crosses_boundary=False)
    times = TIMES.with_columns(rt=pl.when(~at(4)).then("rt"))
    found = row(compare(pl.concat([words, twice]), human=times, rt="rt", spill=1)["reading_times"])
    counts = [found[name] for name in ("unscored", "crossed", "untimed", "duplicated")]
    assert counts == [1, 1, 1, 40] and found["incomplete"] == 19 + 3
    assert found["n"] + sum(counts) + found["incomplete"] == 799


def test_the_table_for_lmer_has_each_readers_row_and_no_gaps(tmp_path):
    WORDS.with_columns(length=pl.lit("mine")).write_csv(tmp_path / "words.csv")
    times = TIMES.with_columns(trial=pl.int_range(pl.len()))
    times.write_csv(tmp_path / "times.csv")
    options = ("--rt", "rt", "--spill", 1, "--baseline", "length,trial")
    files = (tmp_path / "words.csv", "--human", tmp_path / "times.csv")
    assert run("compare", *files, *options, "--items", tmp_path / "lmer.csv").exit_code == 0
    table = pl.read_csv(tmp_path / "lmer.csv").sort("trial")
    assert (
        table.select(times.columns)
        .cast({"trial": pl.Int64})
        .equals(times.filter(pl.col("zone") > 1))
    )
    assert not table.select("surprisal_1", "length_1", "trial_1").null_count().sum_horizontal()[0]
    first = table.row(0, named=True)
    assert (first["surprisal_1"], first["surprisal"]) == approx(tuple(WORDS["surprisal"][:2]))
    assert (first["length"], first["input_length"]) == (len(WORDS["word"][1]), "mine")


@pytest.mark.parametrize(
    "words, options, note",
    [
        (WORDS.head(8), {}, "needs 10 words"),
        (WORDS, {"baseline": "logprob"}, "does not vary apart from the baseline"),
    ],
)
def test_a_regression_that_says_nothing_gives_no_number(words, options, note):
    scores = TIMES.join(words, on=["item", "zone"])
    found = row(compare(scores, rt="rt", **options)["reading_times"])
    assert found["slope"] is found["delta_ll"] is None and note in found["note"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"baseline": "frequency"}, "--frequencies"),
        ({"baseline": "height"}, "no column 'height'"),
        ({"baseline": "word"}, "word"),
        ({"baseline": "surprisal"}, "cannot hold"),
        ({"spill": 50}, "at most 20"),
    ],
)
def test_a_bad_baseline_is_refused(options, message):
    with pytest.raises(PairscoreError, match=message):
        compare(WORDS.drop("unigram_logprob"), human=TIMES, rt="rt", **options)
