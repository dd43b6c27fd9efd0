"""Models and revisions against each other, and their learning curves."""

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure as Canvas
from pytest import approx
from scipy import stats as scipy_stats

from pairscore import stats
from pairscore.io import write_results
from pairscore.reports import report
from pairscore.reports.curves import learning_curves
from pairscore.stats import compare
from pairscore.stats.analysis import analyse
from pairscore.stats.question import Question
from pairscore.stats.revisions import step_of
from tests.scores import pair_scores, unit_scores


@pytest.mark.parametrize("wins, losses", [(0, 1), (9, 2), (3, 3), (0, 40), (5000, 5200)])
def test_mcnemars_p_is_the_exact_binomial_test(wins, losses):
    first, second = [1] * wins + [0] * losses + [1, 0], [0] * wins + [1] * losses + [1, 0]
    test = stats.mcnemar(first, second)
    assert test.p == approx(scipy_stats.binomtest(wins, wins + losses).pvalue)
    assert test.difference.value == approx(np.mean(first) - np.mean(second))


def test_versus_pairs_the_items_of_two_models():
    margins = (
        np.random.default_rng(0).normal(size=400)
        + np.random.default_rng(1).normal(size=(2, 400)) / 2
    )
    margins[0] += 0.3
    scores = pl.concat(
        [pair_scores(margins[1], model="small"), pair_scores(margins[0], model="big")]
    )
    (row,) = compare(scores)["versus"].to_dicts()
    lead = (margins[0] > 0) * 1 - (margins[1] > 0)
    wins, losses = (lead > 0).sum(), (lead < 0).sum()
    assert [row[name] for name in ("model", "against", "n", "wins", "losses")] == [
        "big",
        "small",
        400,
        wins,
        losses,
    ]
    assert (row["difference"], row["p"]) == approx(
        (lead.mean(), scipy_stats.binomtest(wins, wins + losses).pvalue)
    )
    expected = scipy_stats.bootstrap(
        [lead], np.mean, method="percentile", rng=0
    ).confidence_interval
    for found in (row, compare(scores, interval="bootstrap")["versus"].row(0, named=True)):
        assert (found["difference_low"], found["difference_high"]) == approx(expected, abs=0.006)


@pytest.mark.parametrize("n", [6, 12, 24])
def test_the_interval_of_a_difference_holds_where_few_items_differ(n):
    """The coverage is exact: it sums the chances of all outcomes whose interval has the truth."""
    outcomes = [(w, k - w, n - k) for k in range(min(n, 16) + 1) for w in range(k + 1)]
    found = [
        stats.mcnemar(*np.repeat([[1, 0, 0], [0, 1, 0]], sizes, axis=1)).difference
        for sizes in outcomes
    ]
    for win, loss in ((0.2, 0.05), (0.1, 0.1), (0.03, 0.01)):
        chances = scipy_stats.multinomial.pmf(outcomes, n, [win, loss, 1 - win - loss])
        assert chances @ [each.low <= win - loss <= each.high for each in found] > 0.94


def test_the_macro_difference_weighs_groups_equally():
    counts = {"large": (30, 50, 320), "small": (16, 4, 40)}  # wins, losses and agreements
    scores = pl.concat(
        pair_scores(np.repeat(signs, sizes), UID=name, model=model)
        for name, sizes in counts.items()
        for model, signs in (("a", [1, -1, 1]), ("b", [-1, 1, 1]))
    )
    found = compare(scores, by="UID")
    pooled, macro = found["versus"].tail(2).to_dicts()
    a, b = found["accuracy"].filter(UID="(macro)")["accuracy"]
    assert (macro["UID"], macro["n"], macro["difference"]) == ("(macro)", 460, approx(a - b))
    assert pooled["difference"] < 0 < macro["difference"] == approx((12 / 60 - 20 / 400) / 2)

    rng, resampled, tossed = np.random.default_rng(0), 0, 0
    for sizes in map(np.array, counts.values()):
        n, differing = sizes.sum(), sizes[:2].sum()
        resampled += rng.multinomial(n, sizes / n, 20_000) @ [1, -1, 0] / n / 2
        tossed += (2 * rng.binomial(differing, 0.5, 20_000) - differing) / n / 2
    bounds = [macro["difference_low"], macro["difference_high"]]
    assert bounds == approx(np.quantile(resampled, [0.025, 0.975]), abs=0.007)
    assert macro["p"] == approx(np.mean(np.abs(tossed) >= macro["difference"] - 1e-12), abs=0.01)


def test_versus_is_for_the_same_sentences_only(caplog):
    def scores(model, texts, margins):
        return pair_scores(margins, model=model, text=[t + end for t in texts for end in "+-"])

    first = scores("a", "xyz", [1, -1, 1])
    shifted = compare([first, scores("b", "yz", [-1, 1])])["versus"]
    assert shifted.select("n", "unpaired", "difference", "p").row(0) == (2, 1, 0, 1)
    assert not caplog.text
    others = [first, scores("b", "pq", [1, 1])]
    assert "versus" not in compare(others) and "a and b have no item in common" in caplog.text
    assert "--item item" in caplog.text and compare(others, item="item")["versus"]["n"].item() == 2


def test_versus_of_suites_and_of_groups():
    verdicts = pl.DataFrame(
        {"suite": list("sstt") * 2, "item": [1, 2] * 4, "model": list("aaaabbbb")}
    ).with_columns(correct=pl.Series([True, True, True, False, False, True, False, False]))
    table = compare(verdicts)["versus"]
    expected = [("s", 2, 1), ("t", 2, 1), ("(all)", 4, 2), ("(macro)", 4, 2)]
    assert table.select("suite", "n", "wins").rows() == expected


def test_an_effect_between_models_counts_the_items_that_either_lacks():
    bits = np.random.default_rng(0).gamma(8, size=(2, 7, 2, 2))
    first, second = (
        unit_scores(bits[n], "ab", ["verb", "end"], model=name).filter(pl.col("item") != n)
        for n, name in enumerate("mn")
    )
    found = compare([first, second], factors="condition", item="item")["effects_versus"]
    assert found.select("region", "n", "unpaired").rows() == [("verb", 5, 2), ("end", 5, 2)]
    effects = bits[:, 2:, 0] - bits[:, 2:, 1]
    assert found["t"].to_list() == approx(scipy_stats.ttest_rel(*effects).statistic)


def test_many_models_are_tested_against_the_best():
    scores = [pair_scores([1] * n + [-1] * (13 - n), model=f"m{n}") for n in range(13)]
    assert compare(scores)["versus"]["against"].to_list() == ["m12"] * 12


def checkpoints(revisions, model="m"):
    """Each revision has one more item right than the one before."""
    return pl.concat(
        pair_scores([1] * n + [-1] * (4 - n), model=model, revision=name)
        for n, name in enumerate(revisions)
    )


def test_revisions_are_groups_and_each_is_tested_against_the_one_before():
    scores = checkpoints(["step0", "step512", "step1000"])
    found = compare(
        [scores.reverse(), scores.with_columns(model=pl.lit("n"))], conditions="good,bad"
    )
    assert found["accuracy"].filter(model="n")["correct"].to_list() == [0, 1, 2]
    own = found["versus"].filter(model="m", revision="step1000")
    assert own.select("against", "wins").rows() == [("m@step512", 1), ("n@step1000", 0)]


def test_revisions_that_were_scored_one_at_a_time(tmp_path):
    names = ["step10", "step200", None]
    paths = [tmp_path / f"{letter}.csv" for letter in "cab"]
    for n, (name, path) in enumerate(zip(names, paths, strict=True)):
        write_results(pair_scores([1] * n + [-1] * (4 - n)), path, {"options": {"revision": name}})
    assert compare(paths)["versus"].select("revision", "against", "wins").rows() == [
        ("step200", "m@step10", 1),
        ("main", "m@step200", 1),
    ]
    assert curve(paths).lines[0].get_ydata().tolist() == [0, 0.25, 0.5]
    assert compare(paths, delta="a,c")["delta"]["n"].item() == 4
    with_others = compare([checkpoints(["step0", "step1"]), paths[1]])["accuracy"]
    assert with_others["revision"].to_list() == ["step0", "step1", "step200"]


def test_a_stimulus_column_called_revision_is_no_group():
    table = compare(pair_scores([1, 1], revision=[1, 1, 2, 2]))["accuracy"]
    assert "revision" not in table.columns and table["n"].item() == 2


def test_steps_in_the_names_of_revisions():
    names = ["step143000", "stage1-step150-tokens1B", "checkpoint-500", "20", "step_7_x"]
    assert list(map(step_of, names)) == [143000, 150, 500, 20, 7]
    assert {step_of(name) for name in ("main", "3e56b06", "v1.5", "100M")} == {None}


def curve(scores):
    (figure,) = learning_curves(analyse(scores, Question()), "accuracy")
    axes = Canvas().subplots()
    figure.draw(axes)
    return axes


def test_a_learning_curve_follows_the_steps(tmp_path):
    scores = checkpoints(["step0", "step1", "step512", "step1000"]).reverse()
    axes = curve(scores)
    assert axes.lines[0].get_xydata().tolist() == [[0, 0], [1, 0.25], [512, 0.5], [1000, 0.75]]
    assert axes.get_xscale() == "symlog"
    report(scores, tmp_path / "r.html", export=tmp_path, formats="svg")
    assert "training step" in (tmp_path / "accuracy-curve.svg").read_text("utf-8")


def test_a_later_stage_counts_its_steps_again():
    names = ["stage1-step150", "stage1-step9000", "stage2-step100"]
    axes = curve(checkpoints(names).reverse())
    assert [label.get_text() for label in axes.get_xticklabels()] == names


def test_revisions_without_steps_follow_the_numbered_ones():
    axes = curve(checkpoints(["step20", "step100", "main"]).reverse())
    assert [label.get_text() for label in axes.get_xticklabels()] == ["step20", "step100", "main"]
    assert axes.lines[0].get_ydata().tolist() == [0, 0.25, 0.5]
