"""Each shape of a published file, from the command line to its scores and its accuracy."""

import math
import shlex

import polars as pl
import pytest
from pytest import approx

from pairscore import Scorer
from pairscore.stats import compare
from tests.scorer.stimuli.shapes import write_shape
from tests.scores import run
from tests.tiny import Reference

REDUCED = "Start,Noun,,Ambiguous verb,Rest,Disambiguator"
UNREDUCED = "Start,Noun,Unreduced,Unambiguous verb,Rest,Disambiguator"


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model)


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model, device="cpu")


def score(path, model, options="", output="out.parquet", status=0):
    output = path.with_name(output)
    result = run("score", path, "-m", model, "-o", output, "-q", *shlex.split(options))
    assert result.exit_code == status, result.output
    return pl.read_parquet(output)


@pytest.mark.parametrize(
    ("name", "options", "n_items", "first_item"),
    [
        (
            "prefix_continuations.csv",
            "--context prefix --variants good_continuation,bad_continuation",
            4,
            {
                "good_continuation": ("The barber trimmed the", " beard"),
                "bad_continuation": ("The barber trimmed the", " sun"),
            },
        ),
        (
            "two_context_columns.tsv",
            "--context context_s1,context_s2 --variants expected,unexpected --limit 1",
            1,
            {
                "expected": (
                    "The pond had frozen overnight. The twins ran out with their",
                    " skates",
                ),
                "unexpected": (
                    "The pond had frozen overnight. The twins ran out with their",
                    " books",
                ),
            },
        ),
        (
            "two_prefixes.jsonl",
            "--condition good=prefix_acceptable|property_phrase --item id "
            "--condition bad=prefix_unacceptable|property_phrase",
            2,
            {"good": ("A kettle", " can boil water."), "bad": ("A pillow", " can boil water.")},
        ),
        (
            "factorial_regions.csv",
            f"--condition 'reduced={REDUCED}' --condition 'unreduced={UNREDUCED}'",
            2,
            {
                "reduced": ("", "The pupil handed the chalk sneezed"),
                "unreduced": ("", "The pupil who was thrown the chalk sneezed"),
            },
        ),
        (
            "alternating_lines.txt",
            "--alternate bad,good",
            2,
            {"bad": ("", "those lamp glows ."), "good": ("", "that lamp glows .")},
        ),
        (
            "adjacent_rows.csv",
            "--variants 2 --alternate good,bad",
            2,
            {"good": ("", "小周买了一把伞"), "bad": ("", "小周买了一条伞")},
        ),
        (
            "headerless_labels.txt",
            "--columns label,text --alternate good,bad",
            2,
            {"good": ("", "the otter dives"), "bad": ("", "the otter dive")},
        ),
        (
            "condition_in_id.tsv",
            "--alternate male,female,neutral",
            2,
            {
                "male": ("", "The pilot said that he was tired."),
                "female": ("", "The pilot said that she was tired."),
                "neutral": ("", "The pilot said that they were tired."),
            },
        ),
        (
            "blank_to_fill.jsonl",
            "--fill option1,option2",
            1,
            {
                "option1": ("", "Rhea paid Tom because Rhea had lost."),
                "option2": ("", "Rhea paid Tom because Tom had lost."),
            },
        ),
        (
            "choices.jsonl",
            "--choices choices",
            1,
            {
                "0": ("The capital of France is", " Paris"),
                "1": ("The capital of France is", " Rome"),
            },
        ),
    ],
)
def test_a_shape_gives_its_scores_and_an_accuracy(
    tiny_model, reference, tmp_path, name, options, n_items, first_item
):
    result = score(write_shape(name, tmp_path), tiny_model, options)
    expected = [reference.score(text, context) for context, text in first_item.values()]
    assert result["condition"].to_list() == list(first_item) * n_items
    assert result["logprob"][: len(expected)].to_list() == approx(expected, abs=1e-4)
    pair = list(first_item)[:2]
    accuracy = compare(tmp_path / "out.parquet", conditions=pair, stats="accuracy")
    first_wins = (
        result.filter(condition=pair[0])["logprob"] > result.filter(condition=pair[1])["logprob"]
    )
    assert accuracy["accuracy"].select("n", "correct").row(0) == (n_items, first_wins.sum())


def test_built_conditions_by_region_in_shards(tiny_model, reference, tmp_path):
    path = write_shape("factorial_regions.csv", tmp_path)
    options = f"--level region --condition 'a={REDUCED}' --condition 'b={UNREDUCED}'"
    shards = [score(path, tiny_model, f"{options} --shard {i}/3", f"{i}.parquet") for i in (0, 1)]
    assert [(shard["item"].n_unique(), shard.height) for shard in shards] == [(1, 12)] * 2
    first = pl.concat(shards).filter(item=0, condition="a")
    assert first.select("region", "region_name", "logprob").row(2) == ("", "Unreduced", 0)
    expected = reference.score(" sneezed", "The pupil handed the chalk")
    assert first["logprob"][5] == approx(expected, abs=1e-4)


def test_word_rows_come_back_as_they_went_in(tiny_model, reference, tmp_path):
    path = write_shape("word_per_row.tsv", tmp_path)
    result = score(path, tiny_model, "--word-rows word")
    given = pl.read_csv(path, separator="\t", infer_schema=False)
    assert result.select(given.columns).cast(pl.String).equals(given)
    assert "text" not in result.columns
    assert result["logprob"][4] == approx(reference.score(" dawn.", "The ferry left at"), abs=1e-4)
    assert result["logprob"][5] == approx(reference.score("Snow"), abs=1e-4)


def test_awkward_word_rows_shift_nothing(scorer, reference):
    table = {
        "form": ["We", "We", "", "saw", "left", "New York", None, ".", " "],
        "item": [1] * 8 + [2],
        "condition": list("abaabaaaa"),
        "context": ["Hi."] * 9,
    }
    result = scorer.score(table, word_rows="form")
    assert result["form"].to_list() == result["word"].to_list() == table["form"]
    assert result["index"].to_list() == [0, 0, None, 1, 1, 2, None, 3, None]
    assert result["status"].to_list()[2::4] == ["empty word"] * 2
    assert result["status"][8] == "missing text"
    expected = [reference.score(" left", "Hi. We"), reference.score(" New York", "Hi. We saw")]
    assert result["logprob"][4:6].to_list() == approx(expected, abs=1e-4)


def test_a_malformed_word_row_refuses_its_whole_text(tiny_model, tmp_path):
    (tmp_path / "a.csv").write_text("item,word\n1,We\n1,all,too\n1,left.\n2,Snow\n")
    result = score(tmp_path / "a.csv", tiny_model, "--word-rows word", status=3)
    assert result["logprob"].is_null().to_list() == [True, True, True, False]
    assert all("3 fields" in status for status in result["status"][:3])


def test_word_rows_take_the_word_correction(scorer):
    words = ["The", "ferry", "left", "early."]
    by_row = scorer.score({"word": words, "item": [1] * 4}, word_rows="word", word_correction=True)
    whole = scorer.score([" ".join(words)], level="word", word_correction=True)
    plain = scorer.score([" ".join(words)], level="word")
    assert by_row["logprob"].to_list() == approx(whole["logprob"].to_list(), abs=1e-5)
    assert by_row["logprob"].to_list() != approx(plain["logprob"].to_list(), abs=1e-3)


def test_settings_go_straight_into_a_delta(scorer, reference):
    table = {
        "context": ["雨だ。"],
        "s_ha": ["猫は寝た。"],
        "s_ga": ["猫が寝た。"],
        "argument": ["猫"],
    }
    result = scorer.score(table, settings="C+S+A,S+A,A")

    def ratio(context):
        ha, ga = (
            reference.score(text, context)
            / (len(reference.ids(context + text)) - len(reference.ids(context)))
            for text in ("猫は寝た。", "猫が寝た。")
        )
        return 1 / (1 + math.exp(ga - ha))

    delta = compare(result, delta="C+S+A,S+A")["delta"]
    assert delta["delta"].item() == approx(ratio("雨だ。") - ratio(""), abs=1e-5)
    assert result["logprob"][4] == approx(reference.score("猫は"), abs=1e-4)
    assert not result["same_tokens"].any()


def test_a_text_past_the_models_limit_is_scored_in_windows(tiny_model, reference, tmp_path):
    text = " ".join(["The river ran past the old mill and on to the sea."] * 90)
    (tmp_path / "long.csv").write_text(f"text\n{text}\n")
    result = score(tmp_path / "long.csv", tiny_model, "--stride 256")
    assert result["n_tokens"].item() == len(reference.ids(text)) > 512
    assert result["logprob"].item() < 0
