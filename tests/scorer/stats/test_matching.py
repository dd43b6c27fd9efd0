"""Which rows `compare` takes for one item, one sentence and one rating."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import linregress, spearmanr

from pairscore import PairscoreError
from pairscore.reports import report
from pairscore.stats import compare
from tests.scores import pair_scores, run, sentence_scores, unit_scores

PAIR = ["good", "bad"]


@pytest.fixture
def scores():
    """Each sentence's `rating` is its own score."""
    values = -np.random.default_rng(0).gamma(20, size=24)
    table = sentence_scores([(n // 2, PAIR[n % 2], value) for n, value in enumerate(values)])
    texts = pl.format("s{}", pl.int_range(24))
    return table.with_columns(text=texts, rating="logprob", item_named=True)


def rho(scores, **options):
    return compare(scores, ratings="rating", **options)["correlation"].select("n", "rho").row(0)


@pytest.mark.parametrize("rated", [range(1, 24, 2), [2 * n + n % 2 for n in range(12)]])
def test_one_rated_sentence_an_item_is_correlated_by_sentence(scores, rated):
    human = scores[list(rated)].select("item", "condition", "rating")
    assert rho(scores, human=human) == (12, approx(1))


def test_ratings_are_matched_on_text_beside_item(scores):
    human = scores.select("item", "text", "rating")
    assert rho(scores, human=human) == (24, approx(1))
    with pytest.raises(PairscoreError, match="no row matches"):
        rho(scores, human=human.with_columns(pl.col("item") + 1))


@pytest.mark.parametrize(
    "kind",
    [
        pl.col("condition"),
        pl.col("condition").replace({"good": "gram", "bad": "ungram"}),
        (pl.col("condition") == "good").cast(int),
        pl.col("text") + " .",
    ],
)
def test_ratings_are_not_averaged_across_a_column_of_conditions(scores, kind):
    with pytest.raises(PairscoreError, match="'kind' may hold them"):
        rho(scores, human=scores.select("item", "rating", kind=kind))


def test_several_peoples_ratings_of_a_pair_are_averaged(scores):
    margins = scores.group_by("item").agg(rating=pl.col("logprob").first() - pl.last("logprob"))
    human = pl.concat(margins.with_columns(pl.col("rating") + n, rater=n) for n in range(3))
    assert rho(scores, human=human) == (12, approx(1))
    four = scores.with_columns(
        pl.col("item") // 2, pl.format("{}{}", "condition", pl.col("item") % 2).alias("condition")
    )
    with pytest.raises(PairscoreError, match="does not tell an item's conditions apart"):
        rho(four, human=human)


def test_ratings_are_not_averaged_across_contexts(scores):
    cloze = scores.with_columns(context="text", text="condition", item_named=False)
    with pytest.raises(PairscoreError, match="several contexts"):
        rho(cloze, human=cloze.select("text", "rating", prefix="context"))
    assert rho(cloze, human=cloze.select("text", "rating", "context")) == (24, approx(1))


def test_one_files_names_do_not_vouch_for_anothers_row_numbers(scores):
    both = [scores, scores.with_columns(item_named=False, model=pl.lit("n"))]
    found = compare(both, human=scores.select("item", "condition", "rating"), ratings="rating")
    assert found["correlation"].select("model", "n").rows() == [("m", 24), ("n", 0)]


def test_a_condition_matches_whatever_its_case(scores):
    human = scores.select("item", pl.col("condition").str.to_titlecase(), "rating")
    assert rho(scores, human=human) == (24, approx(1))


def test_names_that_differ_only_in_case_stay_apart(scores):
    named = scores[:8].with_columns(item=pl.Series(list("aaAAbbBB")))
    assert rho(named, human=named.select("item", "condition", "rating")) == (8, approx(1))


@pytest.mark.parametrize("theirs", [range(12), range(1, 13), range(1, 12)])
def test_row_numbers_match_no_ratings_until_they_are_named(scores, theirs):
    numbered, human = scores.with_columns(item_named=False), {"item": theirs, "rating": theirs}
    with pytest.raises(PairscoreError, match=r"only row numbers.*--item item"):
        rho(numbered, human=human)
    assert rho(numbered, human=human, item="item")[0] == len(set(theirs) & set(range(12)))


def test_row_numbers_give_way_to_a_column_that_the_stimuli_have(scores):
    numbered = scores.with_columns(item_named=False, pair=pl.col("item") + 100)
    human = numbered.select(pl.col("item") + 1, "pair", "condition", "rating")
    assert rho(numbered, human=human) == (24, approx(1))


@pytest.fixture
def stories():
    """As `score --word-rows` gives them, with a `rating` of each word."""
    rng = np.random.default_rng(0)
    words = unit_scores(rng.gamma(8, size=(3, 1, 9)), [None], list("abcabcabc"), "word")
    times = pl.col("surprisal") + rng.normal(size=27)
    return words.drop("text").with_columns(zone=pl.col("index") + 1, rating=times, item_named=True)


def test_reading_times_are_joined_on_every_shared_column(stories):
    expected = (27, approx(spearmanr(stories["surprisal"], stories["rating"]).statistic))
    readers = pl.concat(
        stories.with_columns(pl.col("rating") + shift, reader=shift) for shift in (-1, 1)
    )
    human = readers.select("reader", "item", "zone", "word", "rating").reverse()
    assert rho(stories.drop("rating"), human=human) == expected
    assert rho(readers) == expected


def test_times_that_do_not_say_which_word_are_refused(stories):
    human = stories.select("item", "word", "rating", place="zone")
    for options in ({"ratings": "rating"}, {"rt": "rating"}):
        with pytest.raises(PairscoreError, match="does not tell their words apart"):
            compare(stories, human=human, **options)
    with pytest.raises(PairscoreError, match="must count from 0"):
        rho(stories, human=stories.select("item", "rating", index="zone"))


def test_times_are_not_averaged_across_conditions(stories):
    words = stories.with_columns(item=1, condition=pl.format("c{}", "item"))
    with pytest.raises(PairscoreError, match="does not tell an item's conditions apart"):
        compare(words, human=words.select("item", "zone", rt="rating", cond="condition"), rt="rt")


@pytest.mark.parametrize("conditions, n", [((), 27), ("a,b", 18)])
def test_a_regression_has_the_conditions_that_are_named_or_every_text(
    stories, caplog, conditions, n
):
    words = stories.with_columns(condition=pl.Series(["a", "b", None]).gather(stories["item"]))
    found = compare(words, rt="rating", conditions=conditions)
    assert found["reading_times"]["n"].item() == len(found["items"]) == n
    assert ("left out" in caplog.text) == bool(conditions)


def test_a_regression_gets_every_readers_row(stories):
    human = pl.concat(stories.select("item", "zone", rt="rating", reader=n) for n in (1, 2))
    found = compare(stories, human=human, rt="rt", baseline="none")
    assert list(found) == ["reading_times", "items"]
    assert found["items"]["reader"].value_counts()["count"].to_list() == [27, 27]
    slope = linregress(stories["surprisal"], stories["rating"]).slope
    assert found["reading_times"].select("n", "slope").row(0) == (27, approx(slope))


def test_a_setting_in_the_ratings_names_a_file(scores, tmp_path):
    paths = [tmp_path / "with.parquet", tmp_path / "without.parquet"]
    for path in paths:
        scores.with_columns(run=1).write_parquet(path)
    human = pl.concat(
        scores.select("item", "condition", pl.col("rating") * sign, setting=pl.lit(path.stem))
        for path, sign in zip(paths, (1, -1), strict=True)
    )
    found = compare(paths, human=human, ratings="rating")["correlation"]
    assert found.select("run", "rho").rows() == [("with", approx(1)), ("without", approx(-1))]


def test_other_conditions_stay_out_of_a_correlation(scores):
    fillers = scores[:4].with_columns(condition=pl.lit("filler"), item=pl.int_range(50, 54))
    assert rho(pl.concat([scores, fillers]), conditions=PAIR) == (24, approx(1))
    assert rho(scores.filter(condition="bad")) == (12, approx(1))


def test_items_scored_only_at_another_level_count():
    regions = unit_scores(np.random.default_rng(0).gamma(8, size=(3, 2, 2)), PAIR, ["a", "b"])
    both = [pair_scores([1.0] * 8), regions]
    tests = compare(both, contrasts=[PAIR])["contrasts"]
    assert tests.select("n", "unpaired").rows() == [(3, 5)] * 2
    later = regions.with_columns(pl.col("item") + 8)
    assert compare([both[0], later])["accuracy"]["n"].item() == 11


@pytest.mark.parametrize("name", ["Word", "Region", "Token"])
def test_a_stimulus_column_does_not_change_the_level(name):
    twice = pl.concat([pair_scores([1.0, 1.0]), pair_scores([1.0])[:1]])
    found = compare(twice.with_columns(pl.lit("x").alias(name)))
    assert list(found) == ["accuracy", "items"]
    assert found["accuracy"].select("n", "duplicated").row(0) == (1, 1)


@pytest.mark.parametrize("gap", [None, -np.inf])
def test_only_a_first_token_may_lack_a_score(gap):
    tokens = pl.DataFrame(
        {
            "item": [1] * 6 + [2] * 6,
            "condition": (["good"] * 3 + ["bad"] * 3) * 2,
            "token": "t",
            "logprob": [None, -1, -1, None, -1, -2, None, -1, -1, None, -1, gap],
        },
        schema_overrides={"logprob": pl.Float64},
    )
    assert compare(tokens)["accuracy"].select("n", "correct", "unscored").row(0) == (1, 1, 1)
    assert compare(tokens, measure="mean")["items"]["margin"][0] == approx(0.5)


def test_a_word_is_no_region():
    words = unit_scores(np.ones((2, 2, 2)), PAIR, ["a", "b"], level="word")
    with pytest.raises(PairscoreError, match="--level region"):
        compare(words, region="2")


def test_a_place_with_several_names_is_refused():
    first, second = (unit_scores(np.ones((1, 2, 1)), PAIR, [name]) for name in "ab")
    with pytest.raises(PairscoreError, match=r"not the same in every item \(a, b\)"):
        compare(pl.concat([first, second.with_columns(pl.col("item") + 1)]), region="1")


def test_a_place_that_each_condition_names_differently_is_one_region():
    bits = np.random.default_rng(0).gamma(8, size=(3, 2, 3))
    scores = pl.concat(
        unit_scores(bits[:, [n]], [PAIR[n]], ["subject", verb, "rest"])
        for n, verb in enumerate(["verb_sg", "verb_pl"])
    )
    expected = ("verb_sg/verb_pl", 3, approx(np.mean(bits[:, 0, 1] - bits[:, 1, 1])))
    for options in ({"region": "2"}, {}):
        table = compare(scores, **options)["contrasts"].select("region", "n", "difference")
        assert expected in table.rows() and table["n"].min() == 3


def test_two_experiments_keep_their_own_names_for_a_place():
    scores = pl.concat(
        unit_scores(np.ones((1, 2, 1)), conditions, [name]).with_columns(suite=pl.lit(name))
        for name, conditions in (("verb", "ab"), ("noun", "cd"))
    )
    assert compare(scores)["contrasts"]["region"].to_list() == ["verb", "noun"]


def test_regions_that_change_places_are_matched_by_name_unless_a_place_is_given():
    scores = pl.concat(
        [unit_scores([[[1, 2]]], ["sv"], ["s", "v"]), unit_scores([[[8, 4]]], ["vs"], ["v", "s"])]
    )
    assert dict(compare(scores)["contrasts"].select("region", "difference").rows()) == approx(
        {"s": -3, "v": -6}
    )
    assert compare(scores, region=1)["contrasts"]["difference"].item() == approx(-7)


def test_two_models_as_settings():
    both = [pair_scores([0.0, 0.0], model="A"), pair_scores([400.0, 400.0], model="B")]
    found = compare(both, setting="model", delta="A,B")["delta"]
    assert found.select("model", "delta").row(0) == ("A − B", approx(-0.5))


def test_groups_named_like_our_columns_keep_their_labels(tmp_path):
    scores = pair_scores([1.0, -1.0], table=list("xxyy"), tables=list("xxyy"))
    scores.write_csv(path := tmp_path / "scores.csv")
    printed = pl.read_csv(run("compare", path, "--by", "table", "--format", "csv").stdout_bytes)
    assert printed["input_table"].to_list() == ["x", "y", "(all)", "(macro)"]
    report(scores[:3], tmp_path / "report.html", by="tables")
    assert "input_tables" in (tmp_path / "report.html").read_text("utf-8").replace(" ", "_")


def test_tokens_without_their_text_are_still_shown(tmp_path):
    tokens = unit_scores(np.arange(8).reshape(2, 2, 2), PAIR, ["owls", "hunt"], level="token")
    report(tokens.with_columns(text=None), tmp_path / "report.html")
    assert "owls" in (tmp_path / "report.html").read_text("utf-8")
