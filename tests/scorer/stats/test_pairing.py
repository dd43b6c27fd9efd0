"""Rows are paired because they are the same item, and every row is accounted for."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import expit

from pairscore import PairscoreError, Scorer
from pairscore.io import write_results
from pairscore.settings import SCORING_OPTIONS
from pairscore.stats import compare
from pairscore.stats.analysis import analyse
from pairscore.stats.question import Question
from tests.scores import pair_scores, run, sentence_scores

TOPIC = ("TOP", "NOM")
WITH = [
    ("the cat zq xj kv", "the cat"),
    ("the owls", "the owls zq xj kv"),
    ("zq xj", "the the"),
    ("the the cat", "qz jx vk"),
]


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model, device="cpu")


def saved(folder, name, scores, stimuli=None, **recorded):
    """As `pairscore score` records the file of stimuli."""
    provenance = {"inputs": [{"name": "stimuli.csv", "sha256": stimuli or name}], **recorded}
    write_results(scores, folder / f"{name}.csv", provenance)
    return folder / f"{name}.csv"


def worded(texts, margins, conditions=TOPIC, **columns):
    sentences = [f"{text} {condition}" for text in texts for condition in conditions]
    return pair_scores(margins, conditions, text=sentences, **columns)


def test_files_of_other_sentences_at_other_levels_are_two_runs(scorer, tmp_path):
    short, long = ["the cat", "the owls", "the mat"], ["a dog zq xj", "a fox zq xj", "a hen zq xj"]
    first = {"sentence_good": short, "sentence_bad": [f"{text} zq xj" for text in short]}
    second = {"sentence_good": long, "sentence_bad": [text[:5] for text in long]}
    exp1 = saved(tmp_path, "exp1", scorer.score(first))
    exp2 = saved(tmp_path, "exp2", scorer.score(second, level="word"))
    # A random model prefers the shorter sentence.
    expected = [("exp1", 3, 3), ("exp2", 3, 0)]
    assert compare([exp1, exp2])["accuracy"].select("run", "n", "correct").rows() == expected
    words = saved(tmp_path, "words", scorer.score(first, level="word").drop("text"))
    assert compare([exp1, words])["accuracy"].select("n", "correct").rows() == [(3, 3)]
    other = saved(tmp_path, "other", scorer.score(second, level="word").drop("text"))
    assert compare([exp1, other])["accuracy"]["run"].to_list() == ["exp1", "other"]


def test_a_context_at_another_level_is_another_run(scorer):
    pair = {"sentence_good": ["a b"], "sentence_bad": ["a b c"]}
    both = [scorer.score(pair), scorer.score(pair | {"context": ["Hm."]}, level="word")]
    assert len(compare(both)["accuracy"]) == 2


@pytest.mark.parametrize("entry", ["revision", "start_token", "eos"])
def test_a_file_at_another_level_that_was_scored_otherwise_is_another_run(scorer, tmp_path, entry):
    pair = {"sentence_good": ["a b"], "sentence_bad": ["a b c"]}
    whole = saved(tmp_path, "whole", scorer.score(pair), **{entry: "x"})
    words = scorer.score(pair, level="word")
    alike, unlike = (saved(tmp_path, value, words, **{entry: value}) for value in "xy")
    assert len(compare([whole, alike])["accuracy"]) == 1
    assert compare([whole, unlike])["accuracy"]["run"].to_list() == ["whole", "y"]


def test_a_sweep_does_not_stand_in_for_other_weights_under_the_same_name(scorer, tmp_path):
    pair = {"sentence_good": ["a b"], "sentence_bad": ["a b c"]}
    models = [{"revision": "x"}, {"revision": "y"}]
    sweep = saved(tmp_path, "sweep", scorer.score(pair), models=models)
    words = scorer.score(pair, level="word")
    assert len(compare([sweep, saved(tmp_path, "alike", words, models=models)])["accuracy"]) == 1
    for name, record in {"one": {"revision": "y"}, "other": {"models": models[::-1]}}.items():
        other = saved(tmp_path, name, words, **record)
        assert sorted(compare([sweep, other])["accuracy"]["run"]) == [name, "sweep"]


def test_a_file_without_a_record_is_not_another_revision(tmp_path):
    scores = worded("abc", [1] * 3, ("good", "bad"))
    found = compare([saved(tmp_path, "a", scores, options={"revision": None}), scores])
    assert "revision" not in found["accuracy"].columns and "versus" not in found


def test_an_input_scored_among_others_and_alone_does_not_count_twice(tmp_path, caplog):
    def scores(texts, **columns):
        return worded(texts, [1] * len(texts), ("good", "bad"), **columns)

    stacked = scores("abcde", source_file=["x.csv"] * 4 + ["y.csv"] * 6)
    both = saved(tmp_path, "both", stacked, inputs=[{"sha256": "x"}, {"sha256": "y"}])
    assert compare([both, saved(tmp_path, "x", scores("ab"))])["accuracy"]["n"].to_list() == [5, 2]
    assert "items of one input different names" in caplog.text
    assert compare([both, saved(tmp_path, "z", scores("ab"))])["accuracy"]["n"].item() == 7


def test_delta_matches_shifted_rows_on_their_sentences(scorer, tmp_path):
    paths = [
        saved(tmp_path, name, scorer.score([{"s_ha": top, "s_ga": nom} for top, nom in pairs]))
        for name, pairs in (("with", WITH), ("without", WITH[1:]))
    ]
    delta = compare(paths, delta="with,without")["delta"]
    assert delta.select("n", "unpaired", "delta").row(0) == (3, 1, approx(0, abs=1e-5))


def test_delta_refuses_row_numbers_with_no_sentence_in_common(tmp_path):
    paths = [saved(tmp_path, name, worded(name, [4, 4])) for name in ("ab", "cd")]
    with pytest.raises(PairscoreError, match=r"only row numbers.*--item item"):
        compare(paths, delta="ab,cd")
    assert compare(paths, delta="ab,cd", item="item")["delta"]["n"].item() == 2


def test_row_numbers_are_not_taken_for_another_files_names(tmp_path):
    def from_1(scores):
        return scores.with_columns(pl.col("item") + 1)

    paths = [saved(tmp_path, "x", worded("abc", [1] * 3))]
    paths.append(saved(tmp_path, "y", from_1(worded("pqr", [1] * 3))))
    with pytest.raises(PairscoreError, match="only row numbers"):
        compare(paths, delta="x,y")
    good, bad = worded("abc", [1] * 3, ("good", "bad")).partition_by("condition")
    halves = [saved(tmp_path, "good", good), saved(tmp_path, "bad", from_1(bad))]
    assert compare(halves)["accuracy"]["n"].to_list() == [0, 0]


def test_files_that_each_hold_both_settings_keep_their_own_numbers():
    def scores(model):
        settings = (("abc", "S+A"), ("xyz", "A"))
        return pl.concat(worded(texts, [1] * 3, setting=s, model=model) for texts, s in settings)

    assert compare([scores("m"), scores("n")], delta="S+A,A")["delta"]["n"].to_list() == [3, 3]


def test_named_items_pair_by_name_and_others_by_their_sentences():
    stacked = pl.concat(
        [worded("abc", [4, 8, 12], setting="x"), worded("bc", [8, 12], setting="y")]
    )
    for named, margins in ((False, [0, 0]), (True, [expit(1) - expit(2), expit(2) - expit(3)])):
        delta = compare(stacked.with_columns(item_named=named), delta="x,y")["delta"]
        assert delta.select("n", "delta").row(0) == (2, approx(sum(margins) / 2))


def test_the_argument_alone_is_the_same_item_in_other_words(caplog):
    settings = {"C+S+A": "abc", "S+A": "abc", "A": "xyx"}
    scores = pl.concat(worded(texts, [0, 0, 0], setting=name) for name, texts in settings.items())
    for delta in ("C+S+A,S+A", "S+A,A"):
        assert compare(scores, delta=delta)["delta"].select("n", "unpaired").row(0) == (3, 0)
    assert not caplog.text


def test_repeated_sentences_that_cannot_be_matched_are_counted(tmp_path):
    paths = [
        saved(tmp_path, "x", worded("aabc", [1] * 4)),
        saved(tmp_path, "y", worded("cba", [1] * 3)),
    ]
    delta = compare(paths, delta="x,y")["delta"]
    assert delta.select("n", "duplicated", "unpaired").row(0) == (2, 2, 0)


def test_conditions_from_other_stimuli_are_not_paired_by_row_number(tmp_path, caplog):
    scores = worded("abc", [1, 1, 1], ("good", "bad"))
    halves = scores.partition_by("condition", as_dict=True)
    apart = [saved(tmp_path, name, half) for (name,), half in halves.items()]
    assert compare(apart)["accuracy"]["n"].to_list() == [0, 0]
    assert "--item item" in caplog.text
    assert compare(apart, item="item")["accuracy"]["n"].item() == 3
    one_input = [saved(tmp_path, f"{name}2", half, "same") for (name,), half in halves.items()]
    assert compare(one_input)["accuracy"]["n"].to_list() == [0, 0]


@pytest.mark.parametrize("named, item, n", [(False, (), 0), (False, "item", 3), (True, (), 3)])
def test_row_numbers_pair_nothing_across_the_inputs_of_one_run(named, item, n):
    scores = pair_scores([1, 1, 1], source_file=["good.csv", "bad.csv"] * 3, item_named=named)
    assert compare(scores, item=item)["accuracy"]["n"].item() == n


def test_gold_places_need_the_conditions_in_one_order():
    rows = [(1, "x", -1), (1, "y", -2), (2, "y", -1), (2, "x", -2)]
    scores = sentence_scores(rows, answer=0)
    with pytest.raises(PairscoreError, match=r"different orders.*--conditions"):
        compare(scores, gold="answer", gold_base=0)
    found = compare(scores, gold="answer", gold_base=0, conditions="x,y")
    assert found["accuracy"].select("n", "correct").row(0) == (2, 1)


@pytest.mark.parametrize("option", SCORING_OPTIONS)
def test_conditions_that_were_scored_differently_are_refused(tmp_path, option):
    good, bad = worded("abc", [1] * 3, ("good", "bad"), item_named=True).partition_by("condition")
    paths = [saved(tmp_path, "good", good), saved(tmp_path, "bad", bad, **{option: "other"})]
    with pytest.raises(PairscoreError, match=f"scored with a different {option}"):
        compare(paths, item="item")
    assert compare([paths[0], saved(tmp_path, "alike", bad)])["accuracy"]["correct"].item() == 3


def test_ratings_are_not_matched_to_row_numbers_that_are_off_by_one(tmp_path):
    path = saved(tmp_path, "scores", worded("abcd", [1, 2, 3, 4]))
    with pytest.raises(PairscoreError, match="only row numbers"):
        compare(path, human={"item": [1, 2, 3, 4], "r": [1, 2, 3, 4]}, ratings="r")


def test_rows_outside_the_conditions_are_counted(caplog):
    rows = [(1, "good", -1), (1, "bad", -2), (1, "odd", -3), (1, None, -4), (2, "good", -1)]
    found = compare(sentence_scores(rows), conditions="good,bad")
    assert found["rows"].select("status", "rows").rows() == [
        ("used", 2),
        ("unpaired", 1),
        ("other condition", 1),
        ("no condition", 1),
    ]
    assert "1 rows have no condition" in caplog.text and "left out: odd" in caplog.text


def test_a_table_does_not_deny_that_rows_were_left_out(tmp_path):
    rows = [(1, "good", -1), (1, "bad", -2), (2, None, -3)]
    sentence_scores(rows, label=[1, 0, 1]).write_csv(path := tmp_path / "scores.csv")
    result = run("compare", path, "--labels", "label")
    assert "left out" in result.stderr and "No item" not in result.stdout


@pytest.mark.parametrize("name", ["_id", "*", "^.*$"])
def test_a_column_may_have_any_name(name, tmp_path):
    scores = pair_scores([1, -1, 1]).with_columns(pl.Series(name, list("xxyyzz")))
    by = compare(scores, by=name)["accuracy"]
    assert (by[name].to_list(), by["correct"].to_list()) == (
        [*"xyz", "(all)", "(macro)"],
        [1, 0, 1, 2, 2],
    )
    assert compare(scores, item=name)["items"][name].to_list() == list("xyz")
    models = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, model in zip(models, ("a", name), strict=True):
        scores.with_columns(model=pl.lit(model)).write_csv(path)
    header = run("compare", *models, "--by", name).stdout.splitlines()[1]
    assert header.split() == [name, "a", "model", name]
    assert run("report", *models, "--by", name, "-o", tmp_path / "r.html").exit_code == 0
    out = ["-o", tmp_path / "t.csv", "--items", tmp_path / "i.parquet"]
    assert run("compare", *models, "--by", name, *out).exit_code == 0
    assert name in pl.read_csv(tmp_path / "t.csv").columns


def messy_files(rng):
    """Two models' scores by sentence or word, with missing, repeated and unscored sentences."""
    files = []
    for model in "mn":
        by_word, rows = rng.random() < 0.5, []
        for setting, item, condition in (
            (s, i, c) for s in "xy" for i in range(1, 9) for c in ("good", "bad", "odd", None)
        ):
            copies = (
                rng.choice([0, 2, *[1] * 12])
                if condition in ("good", "bad")
                else rng.random() < 0.1
            )
            sentence = {"model": model, "setting": setting, "item": item, "condition": condition}
            sentence |= {"text": f"{item} {condition}", "field": item % 2, "n_tokens": 2}
            sentence |= {"rating": rng.choice([1, 2, 3, None]), "label": int(condition == "good")}
            sentence |= {"gold": ("good", "bad", None)[item % 3]}
            for index in list(range(3 if by_word else 1)) * copies:
                score = rng.choice([None, *[-0.1, -0.2, -0.3, -0.7, -rng.random()] * 8])
                unit = {"index": index, "word": "w"} if by_word else {}
                rows.append(sentence | unit | {"logprob": score})
        files.append(pl.DataFrame(rows, infer_schema_length=None))
    return files


@pytest.mark.parametrize("seed", range(4))
def test_order_changes_no_estimate_and_the_counts_add_up(seed):
    files, grouped = messy_files(random.Random(seed)), seed % 2
    options = {"conditions": "good,bad", "stats": "accuracy,preference,contrasts", "delta": "x,y"}
    options |= {"ratings": "rating", "gold": "gold", "labels": "label", "resamples": 50}
    question = Question(by="field" if grouped else (), **options)
    findings = analyse(files, question)
    shuffled = analyse(
        [f.sample(fraction=1, shuffle=True, seed=seed) for f in files[::-1]], question
    )
    assert list(findings.tables) == list(shuffled.tables) and len(findings.tables) == 9
    for name, table in findings.tables.items():
        labels = [column for column in table.columns[:6] if table[column].dtype != pl.Float64]
        other = shuffled.tables[name].cast(table.schema)
        assert_frame_equal(table.sort(labels), other.sort(labels), abs_tol=1e-9)

    def total(table):
        counts = {"n", "unpaired", "duplicated", "unscored", "unrated", "unlabelled"}
        return table.select(counts & set(table.columns)).sum_horizontal().sum()

    rows, tables = pl.concat(files, how="diagonal_relaxed"), findings.tables
    items = rows.n_unique(["model", "setting", "item"])
    pooled = 3 if grouped else 1  # the rows `(all)` and `(macro)` count each item again
    assert total(tables["accuracy"]) == items * pooled
    assert total(tables["preference"]) == total(tables["contrasts"]) == items
    assert total(tables["means"]) == 2 * items
    assert total(tables["f1"].filter(pl.col("class") == "(macro)")) == items
    assert total(tables["delta"]) == rows.n_unique(["model", "item"])
    assert total(tables["versus"]) == rows.n_unique(["setting", "item"]) * pooled
    compared = rows.filter(pl.col("condition").is_in(["good", "bad"]))
    assert total(tables["labels"]) == compared.n_unique(["model", "setting", "item", "condition"])
    fates = dict(findings.per_row().group_by("status").agg(pl.col("rows").sum()).rows())
    assert sum(fates.values()) == len(rows)
    assert fates.get("no condition", 0) == rows["condition"].null_count()
    assert fates.get("other condition", 0) == len(rows.filter(condition="odd"))
