"""A result that is undefined names a flag, and that flag defines it."""

import re
import shlex

import polars as pl
import pytest

from pairscore.stats import compare
from tests.scores import pair_scores, run, sentence_scores, unit_scores


def unpaired(**columns):
    """As `score` numbers the rows of a table with no `item` and no `condition`."""
    return sentence_scores([(row, None, -1.0 - row**2) for row in range(4)], **columns)


PLAUSIBILITY = unpaired(ItemNum=[1, 1, 2, 2], Plausibility=["Plausible", "Implausible"] * 2)
LABELS = unpaired(label=[1, 0, 1, 0])
THREE = sentence_scores([(n, c, -n * ord(c)) for n in (1, 2, 3) for c in ("ab" if n < 3 else "ac")])
GAP = unit_scores([[[0, 1], [3, 1]], [[0, 1], [5, 1]]], "ab", "xy", tokens=[[0, 1], [1, 1]])


@pytest.mark.parametrize(
    "scores, given, flags",
    [
        (PLAUSIBILITY, "--factors Plausibility", "--item ItemNum"),
        (PLAUSIBILITY, "", "--factors Plausibility --item ItemNum"),
        (LABELS, "", "--labels label"),
        (THREE, "--stat accuracy --conditions a,b,c", "--conditions a,b"),
        (GAP, "--region x --measure mean", "--measure sum"),
    ],
)
def test_the_flag_that_is_named_works(tmp_path, scores, given, flags):
    scores.write_csv(path := tmp_path / "scores.csv")
    first = run("compare", path, *shlex.split(given))
    assert flags in first.stderr
    assert first.exit_code == 2 or re.search(f"undefined.*try {flags}", first.stdout)
    kept = given.partition(flags.split()[0])[0]
    second = run("compare", path, *shlex.split(f"{kept} {flags}"))
    assert second.exit_code == 0 and "undefined" not in second.stdout


def test_labels_taken_for_conditions_name_the_flag_for_labels():
    assert "--labels label" in compare(LABELS, factors="label")["preference"]["note"].item()
    assert compare(LABELS, labels="label")["labels"]["auc"].item() == 0.75


def test_a_group_that_holds_the_conditions_is_named(caplog):
    scores = pair_scores([1, 2], kind=["x", "y"] * 2)
    assert "--factors kind" in compare(scores, by="kind")["accuracy"]["note"][0]
    assert compare(scores, factors="kind")["preference"]["n"].item() == 2


def test_models_as_a_factor(caplog):
    scores = pl.concat([pair_scores([1, 2], model="A"), pair_scores([3, 5], model="B")])
    n, note = compare(scores, factors="model")["preference"].select("n", "note").row(0)
    assert n == 0 and note.endswith("try --by condition")
    for flags in (
        "--item condition,item",
        "--by condition",
        "--setting model --delta A,B",
        "versus",
    ):
        assert flags in caplog.text
    for options, n in (({"item": "condition,item"}, [4]), ({"by": "condition"}, [2, 2])):
        assert compare(scores, factors="model", **options)["contrasts"]["n"].to_list() == n
    assert compare(scores, setting="model", delta="A,B")["delta"]["n"].item() == 2


def test_sentences_without_scores_name_the_flags_of_score():
    scores = sentence_scores([(1, "good", None), (1, "bad", None)])
    assert "--truncate" in compare(scores)["accuracy"]["note"].item()


def test_a_first_word_without_a_score_names_the_start_token():
    words = unit_scores([[[0, 1], [0, 2]]], "ab", "xy", "word", tokens=[0, 1])
    words = words.with_columns(logprob=pl.when(pl.col("index") > 0).then("logprob"), place=1)
    assert "--bos" in compare(words, at="place")["means"]["note"][0]
