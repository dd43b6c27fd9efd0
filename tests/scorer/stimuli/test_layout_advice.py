"""The advice for columns that are not recognised, and the notices about text that goes unused."""

import re
import shlex

import pytest

from pairscore import PairscoreError
from tests.scorer.stimuli.reading import (
    stimuli,
    stimuli_of_files,
)
from tests.scorer.stimuli.shapes import write_shape


def advised(source):
    """The options that the refusal of a file or a table offers."""
    with pytest.raises(PairscoreError, match="no column 'text'") as refusal:
        (stimuli if isinstance(source, dict) else stimuli_of_files)(source)
    return [shlex.split(line) for line in re.findall(r"(?m)^  (--.*)$", str(refusal.value))]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "prefix_continuations.csv",
            "--context prefix --variants good_continuation,bad_continuation",
        ),
        (
            "two_context_columns.tsv",
            "--context context_s1,context_s2 --variants expected,unexpected",
        ),
        ("word_per_row.tsv", "--word-rows word"),
        (
            "two_prefixes.jsonl",
            "--condition 'prefix_acceptable=prefix_acceptable|property_phrase' "
            "--condition 'prefix_unacceptable=prefix_unacceptable|property_phrase'",
        ),
        (
            "factorial_regions.csv",
            "--condition "
            "'Ambiguous verb=Start,Noun,Unreduced,Ambiguous verb,Rest,Disambiguator,End' "
            "--condition "
            "'Unambiguous verb=Start,Noun,Unreduced,Unambiguous verb,Rest,Disambiguator,End'",
        ),
        ("adjacent_rows.csv", "--variants 2"),
    ],
)
def test_the_only_advice_is_a_command_that_reads_all_the_text(tmp_path, name, options):
    assert advised(write_shape(name, tmp_path)) == [shlex.split(options)]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (
            {"correct": "The cat sleeps.", "wrong": "The cat sleep.", "kind": "agreement"},
            "--variants correct,wrong",
        ),
        (
            {"premise": "I tipped the jug.", "choice1": "Milk froze.", "choice2": "It poured out."},
            "--context premise --variants choice1,choice2",
        ),
        (
            {"context": "It rained.", "lead": "We all went", "right": "home", "odd": "cheese"},
            "--context context,lead --variants right,odd",
        ),
        (
            {
                "文脈": "昨日は雨が降っていた。",
                "正文": "猫は縁側で眠った。",
                "非文": "猫を縁側で眠った。",
            },
            "--context 文脈 --variants 正文,非文",
        ),
        (
            {"lead": "The keys to the door", "good": "are", "bad": "is", "rest": "on the table."},
            "--condition good=lead,good,rest --condition bad=lead,bad,rest",
        ),
        (
            {"ask": "What do owls eat?", "options": ["mice", "oaks"], "why": "They hunt at night."},
            "--context ask --choices options",
        ),
        (
            {"ask": "What do owls eat?", "options": {"text": ["mice", "oaks"]}, "key": "A"},
            "--context ask --choices options",
        ),
    ],
)
def test_the_first_advice_keeps_contexts_and_labels_out_of_the_variants(row, options):
    assert advised({name: [cell] for name, cell in row.items()})[0] == options.split()


def test_the_advice_for_lists_and_for_a_missing_header(tmp_path):
    assert advised(write_shape("choices.jsonl", tmp_path))[0] == ["--choices", "choices"]
    headerless = write_shape("headerless_labels.txt", tmp_path)
    assert advised(headerless) == [["--columns", "column_1,text"]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Owls hunt.\nCats nap.\nDogs bark.\n", "--columns text"),
        ("猫は寝た。\n犬が吠えた。\n", "--columns text"),
        (
            "The hen laid an,egg,office\nThe barber trimmed the,beard,sun\n",
            "--columns column_1,column_2,column_3 --context column_1 --variants column_2,column_3",
        ),
        (
            "Owls hunt.,Owls hunts.\nCats nap.,Cats naps.\n",
            "--columns column_1,column_2 --variants column_1,column_2",
        ),
        (
            "The,1,1\nferry,2,1\nleft,3,1\n",
            "--columns column_1,column_2,column_3 --word-rows column_1 --item COL",
        ),
    ],
)
def test_the_advice_for_a_missing_header_loses_no_row_and_no_column(tmp_path, content, options):
    (tmp_path / "a.csv").write_text(content, encoding="utf-8")
    assert advised(tmp_path / "a.csv")[0] == options.split()


def test_the_advice_for_a_missing_header_names_the_columns_that_it_leaves_out(tmp_path):
    animals = ["dogs", "cats", "owls", "cows", "pigs"]
    (tmp_path / "a.csv").write_text("".join(f"The {a} in the park,are,is\n" for a in animals))
    shown = r"(?s)scores 'The cats in the park'.*not read: 'column_2', 'column_3'"
    with pytest.raises(PairscoreError, match=shown):
        stimuli_of_files(tmp_path / "a.csv")


def test_one_numeric_title_does_not_make_a_header_data(tmp_path):
    (tmp_path / "a.csv").write_text("id,stimulus,1\n1,The dog runs far.,3\n2,An owl hunts.,5\n")
    assert advised(tmp_path / "a.csv") == [["--variants", "stimulus"]]


def test_the_advice_for_word_rows_names_the_columns_that_it_leaves_out():
    table = {"tag": ["det", "noun", "verb", "det"], "form": ["the", "owl", "saw", "a"]}
    with pytest.raises(PairscoreError, match=r"(?s)--word-rows form.*not read: 'tag'"):
        stimuli(table)


@pytest.mark.parametrize(
    ("name", "options", "notice"),
    [
        (
            "prefix_continuations.csv",
            {"variants": "good_continuation,bad_continuation"},
            "'prefix' is",
        ),
        (
            "two_context_columns.tsv",
            {"variants": "expected", "context": "context_s2"},
            "'context_s1' is",
        ),
        ("two_prefixes.jsonl", {"variants": "property_phrase"}, "'prefix_unacceptable' is"),
        ("word_per_row.tsv", {"variants": "word"}, "every text is one word"),
        ("factorial_regions.csv", {"regions": "Start,Noun,End"}, "written <eos>"),
    ],
)
def test_a_reading_that_misses_something_gets_a_notice(tmp_path, caplog, name, options, notice):
    stimuli_of_files(write_shape(name, tmp_path), **options)
    assert notice in caplog.text


def test_regions_are_advised_before_a_comprehension_question():
    table = {"a": ["The owl"], "b": ["hunted"], "c": ["the mice."], "ask": ["Did it hunt mice?"]}
    assert ["--regions", "a,b,c"] in advised(table)


def test_a_short_prefix_in_lower_case_is_unused_text(caplog):
    prefixes = [f"the {noun}" for noun in ("owls", "cats", "dogs", "hens", "bats")]
    stimuli({"prefix": prefixes, "a": ["are here"] * 5, "b": ["is here"] * 5}, variants="a,b")
    assert "'prefix' is carried along" in caplog.text


def test_a_table_that_is_read_as_lines_gets_a_notice(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("Owls hunt.\tOwls hunts.\nCats nap.\n")
    stimuli_of_files(tmp_path / "a.txt")
    assert "1 sentence(s)" in caplog.text and "--input-format tsv" in caplog.text


def test_labels_and_parts_of_the_sentences_are_not_unused_text(caplog):
    table = {
        "sentence_good": ["Who have those men revealed they helped?", "Who did she say left?"],
        "sentence_bad": ["Who have those men revealed who helped?", "Who did she say that left?"],
        "one_prefix_prefix": ["Who have those men revealed", "Who did she say"],
        "linguistics_term": ["island effects", "that trace"],
        "UID": ["wh_island", "that_trace"],
    }
    stimuli(table)
    assert not caplog.text
