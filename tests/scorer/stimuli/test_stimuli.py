import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pairscore import PairscoreError
from pairscore.io.frames import as_frame
from pairscore.settings import Layout, Request
from pairscore.stimuli.reader import StimulusReader
from pairscore.stimuli.table import MAX_CHARACTERS
from tests.scorer.stimuli.reading import regions, stimuli, stimuli_of_files


@pytest.mark.parametrize(
    "make", [dict, pl.DataFrame, pl.LazyFrame, pa.table, pd.DataFrame, lambda t: t["text"]]
)
def test_every_kind_of_table(make):
    assert stimuli(make({"text": ["Owls hunt.", None]}))["_text"].to_list() == ["Owls hunt.", None]


def test_a_pandas_column_of_several_types_becomes_text():
    assert stimuli(pd.DataFrame({"text": ["a", 1.0, None]}))["text"].to_list() == ["a", "1.0", None]


@pytest.mark.parametrize("table", ["Owls hunt.", 3, [1, 2], {"text": ["a"], "item": [1, 2, 3]}])
def test_what_is_no_table_is_refused(table):
    with pytest.raises(PairscoreError):
        as_frame(table)


@pytest.mark.parametrize(
    ("first", "second", "conditions"),
    [
        ("sentence_good", "sentence_bad", ["good", "bad"]),
        ("Good Sentence", "bad_sentence ", ["good", "bad"]),
        ("s_ha", "s_ga", ["TOP", "NOM"]),
        ("source_sentence", "target_sentence", ["good", "bad"]),
    ],
)
def test_known_pairs_need_no_flag(first, second, conditions):
    result = stimuli({second: ["b", "d"], first: ["a", "c"], "UID": ["x", "y"]})
    assert result.columns[:5] == ["UID", "item", "item_named", "condition", "text"]
    assert result["text"].to_list() == ["a", "b", "c", "d"]
    assert result["condition"].to_list() == conditions * 2
    assert result.select("UID", "item").rows() == [("x", 0), ("x", 0), ("y", 1), ("y", 1)]


def test_each_wide_row_is_an_item_even_under_one_label():
    result = stimuli({"item": [7, 7], "a": ["p", "q"], "b": ["r", "s"]}, variants=("a", "b"))
    assert result["item"].to_list() == [7] * 4
    assert result["_item"].rle_id().to_list() == [0, 0, 1, 1]


def test_long_items_gather_by_label_within_one_source_only(tmp_path):
    frame = pl.DataFrame({"item": ["1", None, "1", None], "text": list("abcd")})
    frame.write_csv(tmp_path / "one.csv")
    frame.write_csv(tmp_path / "two.csv")
    keys = stimuli_of_files(tmp_path / "one.csv", tmp_path / "two.csv")["_item"]
    assert keys[0] == keys[2]
    assert keys.n_unique() == 6


def test_the_names_of_rublimp_yield_to_a_column_text():
    table = {"text": ["a"], "source_sentence": ["b"], "target_sentence": ["c"]}
    assert stimuli(table)["_text"].to_list() == ["a"]


def test_one_variant_names_the_text_of_a_long_table():
    result = stimuli({"stimulus": ["a"], "condition": ["x"]}, variants=("stimulus",))
    assert result.select("condition", "text").row(0) == ("x", "a")


@pytest.mark.parametrize(
    "context",
    [["雨だ。", "寒い。"], '["雨だ。", "寒い。"]', "['雨だ。' '寒い。']", "雨だ。寒い。"],
)
def test_a_context_may_be_a_list_or_one_written_out(context):
    result = stimuli([{"text": "猫は寝た。", "context": context}])
    assert result["_context"][0] == "雨だ。寒い。"
    assert result["context"].to_list() == [context]


def test_brackets_alone_make_no_list():
    result = stimuli({"text": ["a", "b"], "context": ["[laughs] Well.", " "]})
    assert result["_context"].to_list() == ["[laughs] Well.", None]


PIECES = ["While Mia ate", ",", "", "the soup cooled."]


@pytest.mark.parametrize(
    ("table", "layout"),
    [
        ({"regions": [PIECES]}, {}),
        ({"regions": [repr(PIECES)]}, {}),
        ({"a": [PIECES[0]], "b": [","], "c": [None], "d": [PIECES[3]]}, {"regions": tuple("abcd")}),
        ({"text": ["While Mia ate|,||the soup cooled."]}, {"region_marker": "|"}),
        ({"text": ["While Mia ate * , * * the soup cooled."]}, {"region_marker": "*"}),
        ({"regions": ["While Mia ate/,//the soup cooled."]}, {"region_marker": "/"}),
        ({"x": [PIECES], "y": [["a"]]}, {"variants": ("x", "y")}),
    ],
)
def test_every_way_to_give_regions(table, layout):
    result = stimuli(table, **layout)
    assert result["text"][0] == "While Mia ate, the soup cooled."
    assert regions(result) == PIECES
    assert result["_status"][0] is None


def test_region_columns_lend_their_names_and_take_the_separator():
    result = stimuli({"stem": ["un"], "rest": ["happy"]}, "", regions=("stem", "rest"))
    assert result["text"][0] == "unhappy"
    assert result["_region_names"].to_list() == [["stem", "rest"]]


def test_regions_that_are_no_list_get_a_status():
    assert "--region-marker" in stimuli({"regions": ["a/b"]})["_status"][0]


def test_words_come_as_a_list_or_spaced_but_a_count_is_not_words():
    result = stimuli({"text": ["猫が寝た"] * 3, "words": ["猫 が 寝た", '["猫が","寝た"]', "3"]})
    assert result["_words"].to_list() == [["猫", "が", "寝た"], ["猫が", "寝た"], None]


def test_a_column_named_like_ours_is_kept_with_a_notice(caplog):
    caplog.set_level("INFO")
    result = stimuli({"text": ["a"], "status": ["x"], "input_status": ["y"], "_row": [9]})
    assert result.select("input_input_status", "input_status", "input__row").row(0) == ("x", "y", 9)
    assert "'status' is kept as 'input_input_status'" in caplog.text


def test_names_that_only_an_option_adds_are_free_without_it():
    table = {"s_ha": ["a"], "s_ga": ["b"], "rank": [1], "setting": ["x"], "_input_place": [2]}
    assert stimuli(table).columns[:3] == ["rank", "setting", "input__input_place"]
    reader = StimulusReader(Layout(settings=("S+A",)), Request(), None, ("rank",))
    assert reader.read_table(table).rows.columns[:2] == ["input_rank", "input_setting"]


def test_a_text_in_windows_has_no_limit():
    reader = StimulusReader(Layout(), Request(stride=8), None)
    assert reader.read_table(["x" * (MAX_CHARACTERS + 1)]).work["_status"].to_list() == [None]


def test_a_row_over_the_limit_gets_a_status():
    result = stimuli({"text": ["ab", "a"], "context": ["x" * (MAX_CHARACTERS - 1)] * 2})
    assert result["_status"].to_list() == ["too long: over 1,000,000 characters", None]


@pytest.mark.parametrize(
    ("table", "layout", "message"),
    [
        ({"txet": ["a"]}, {}, "(?s)no column 'text'.*'txet'.*--variants"),
        ({"a": ["a"]}, {"variants": ("a", "b")}, "no column 'b', which --variants"),
        ({"a": ["a"]}, {"regions": ("a", "A")}, "twice"),
        ({"Text": ["a"], "TEXT": ["b"]}, {}, "could each be 'text'"),
        ({"text": [{"a": 1}]}, {}, "not text"),
        ({"text": ["a"]}, {"region_marker": " "}, "blank"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(table, layout, message):
    with pytest.raises(PairscoreError, match=message):
        stimuli(table, **layout)


def test_a_wide_table_may_have_lists_written_into_its_cells():
    result = stimuli(
        {"s_ha": ['["猫は", "寝た。"]', "雨は"], "s_ga": ["['猫が', '寝た。']", "[sic] 雨"]}
    )
    assert result["_text"].to_list() == ["猫は寝た。", "猫が寝た。", "雨は", "[sic] 雨"]
    assert regions(result, 1) == ["猫が", "寝た。"]


def test_marked_regions_beside_a_text():
    result = stimuli({"text": ["Owls hunt."], "regions": ["Owls|hunt."]}, region_marker="|")
    assert regions(result) == ["Owls", "hunt."]


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        lambda t: pd.DataFrame(t).to_dict("records"),
        lambda t: dict(pd.DataFrame(t).items()),
    ],
)
@pytest.mark.parametrize(
    ("contexts", "expected"),
    [
        ([float("nan"), "Hi."], [None, "Hi."]),
        ([float("nan")] * 2, [None, None]),
        ([["It rained.", "We ran."], "Hi."], ["It rained. We ran.", "Hi."]),
    ],
)
def test_nan_is_missing_and_a_list_survives_beside_strings(make, contexts, expected):
    result = stimuli(make({"context": contexts, "text": ["We left.", float("nan")]}))
    assert result["_context"].to_list() == expected
    assert result["_text"].to_list() == ["We left.", None]


def test_lists_as_python_numpy_and_r_print_them(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(
        "context,text\n"
        """"['It rained.', 'It was late.']",We left.\n"""
        """"[np.str_('It rained.'), np.str_('It was late.')]",We left.\n"""
        """"('It rained.', 'It was late.')",We left.\n"""
        """"c(""It rained."", NA, ""It was late."")",We left.\n"""
        """"['It rained.', nan, 'It was l\\x61te.']",We left.\n"""
        "character(0),We left.\n"
    )
    contexts = stimuli_of_files(tmp_path / "a.csv")["_context"].to_list()
    assert contexts == ["It rained. It was late."] * 5 + [None]
    assert not caplog.text


@pytest.mark.parametrize("cell", ['("Go," she said.)', '("Go")', "[sic]", "c(1)", '["\\ud800"]'])
def test_what_only_resembles_a_list_stays_text(cell):
    assert stimuli({"context": [cell], "text": ["a"]})["_context"][0] == cell


def test_values_among_contexts_get_a_status_from_a_file_and_from_memory(tmp_path):
    contexts = {'"It rained."': "It rained.", "null": None, "{}": {}, "false": False}
    lines = (f'{{"context":{written},"text":"We left."}}\n' for written in contexts)
    (tmp_path / "a.jsonl").write_text("".join(lines))
    in_memory = stimuli({"context": list(contexts.values()), "text": ["We left."] * 4})
    assert in_memory["_status"].is_null().to_list() == [True, True, False, False]
    assert in_memory["_status"].equals(stimuli_of_files(tmp_path / "a.jsonl")["_status"])


@pytest.mark.parametrize(
    "table",
    [
        {"context": [False], "text": ["a"]},
        {"text": [True]},
        {"context": [[{"speaker": "A", "line": "Hi."}]], "text": ["a"]},
    ],
)
def test_typed_values_that_are_not_text_get_a_status(table):
    assert "not " in stimuli(table)["_status"][0]


@pytest.mark.parametrize("make", [dict, pd.DataFrame])
@pytest.mark.parametrize(
    ("contexts", "expected"),
    [
        ([["a", float("nan")], ["b"]], ["a", "b"]),
        ([[float("nan")], []], [None, None]),
        ([np.array([]), np.array(["b"])], [None, "b"]),
        ([("a", "b"), np.array(["c", None])], ["a b", "c"]),
        ([["a", float("nan")], "b"], ["a", "b"]),
    ],
)
def test_gaps_and_arrays_among_a_contexts_sentences(make, contexts, expected):
    result = stimuli(make({"context": contexts, "text": ["x", "y"]}))
    assert result["_context"].to_list() == expected


TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Say "é".'}]


@pytest.mark.parametrize(
    "cell", [TURNS, json.dumps(TURNS), json.dumps(TURNS, indent=1), repr(TURNS)]
)
def test_a_context_of_messages(cell, caplog):
    result = stimuli({"context": [cell, None], "text": ["Yes.", "No."]})
    assert json.loads(result["_messages"][0]) == TURNS
    assert result["_messages"][1] is None
    assert not caplog.text


def test_messages_join_no_other_context():
    result = stimuli({"a": [TURNS], "b": ["Well."], "text": ["Yes."]}, context="a,b")
    assert result["_status"][0] == "messages cannot join another context"
