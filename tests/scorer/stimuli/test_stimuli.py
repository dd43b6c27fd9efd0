import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pairscore import PairscoreError
from pairscore.io.frames import as_frame
from pairscore.settings import Layout
from pairscore.stimuli.table import MAX_CHARACTERS, WORK_SCHEMA, attach, to_stimuli


def stimuli(table, separator=None, **layout):
    result = to_stimuli(as_frame(table), Layout(**layout), separator)
    assert dict(result.select(list(WORK_SCHEMA)).schema) == WORK_SCHEMA
    return result


def regions(result, row=0):
    text, starts, ends = result.select("_text", "_region_starts", "_region_ends").row(row)
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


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
    ],
)
def test_known_pairs_need_no_flag(first, second, conditions):
    result = stimuli({second: ["b", "d"], first: ["a", "c"], "UID": ["x", "y"]})
    assert result.columns[:4] == ["UID", "item", "condition", "text"]
    assert result["text"].to_list() == ["a", "b", "c", "d"]
    assert result["condition"].to_list() == conditions * 2
    assert result.select("UID", "item").rows() == [("x", 0), ("x", 0), ("y", 1), ("y", 1)]


def test_each_wide_row_is_an_item_even_under_one_label():
    result = stimuli({"item": [7, 7], "a": ["p", "q"], "b": ["r", "s"]}, variants=("a", "b"))
    assert result["item"].to_list() == [7] * 4
    assert result["_item"].rle_id().to_list() == [0, 0, 1, 1]


def test_long_items_gather_by_label_within_one_source_only():
    frame = pl.DataFrame({"item": ["1", None, "1", None], "text": list("abcd")})
    one = to_stimuli(frame, Layout(), None, source="one")["_item"]
    two = to_stimuli(frame, Layout(), None, source="two", first_item=4)["_item"]
    assert one[0] == one[2]
    assert len({*one, *two}) == 6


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
    result = stimuli({"text": ["a"], "status": ["x"], "input_status": ["y"], "_row": [9]})
    assert result.select("input_input_status", "input_status", "input__row").row(0) == ("x", "y", 9)
    assert "'status' is kept as 'input_input_status'" in caplog.text


def test_a_row_over_the_limit_gets_a_status():
    result = stimuli({"text": ["ab", "a"], "context": ["x" * (MAX_CHARACTERS - 1)] * 2})
    assert result["_status"].to_list() == ["over 1,000,000 characters", None]


@pytest.mark.parametrize(
    ("table", "layout", "message"),
    [
        ({"txet": ["a"]}, {}, "no column 'text'.*'txet'.*--variants"),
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


def test_attach_keeps_the_order_of_rows_and_of_their_units():
    scores = pl.DataFrame({"_row": [1, 0, 0], "index": [0, 0, 1]})
    result = attach(stimuli(["a", "b"]), scores)
    assert result.columns == ["item", "condition", "text", "index"]
    assert result.select("text", "index").rows() == [("a", 0), ("a", 1), ("b", 0)]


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


@pytest.mark.parametrize("twin", ["Context", "context_3"])
def test_a_second_column_of_the_same_name_gets_a_notice(twin, caplog):
    stimuli({"text": ["a"], "context": [None], twin: ["b"]})
    assert f"{twin!r} only carried along" in caplog.text
