"""The layout options, as far as the long table. test_published.py goes on to the scores."""

import json
import re
import shlex

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.io import block
from pairscore.io.lists import as_lists
from tests.scorer.stimuli.reading import (
    blocks_of_files,
    reader,
    regions,
    scored,
    side_by_side,
    stimuli,
    stimuli_of_files,
)
from tests.scorer.stimuli.shapes import write_shape

COMPS = {"a": ["A kettle"], "b": ["A pillow"], "rest": ["boils."], "context": ["Look."]}
TOPIC = {
    "item": ["x"],
    "context": [["雨だ。", "寒い。"]],
    "s_ha": ["猫が来て、猫は寝た。"],
    "s_ga": ["猫が来て、猫が寝た。"],
    "argument": ["猫"],
}


def test_context_columns_are_joined_in_order_and_kept():
    table = {"b": ["It rained.", None], "a": [["Hi.", "Well,"], []], "text": ["So.", "No."]}
    result = stimuli(table, context="a,b")
    assert result["_context"].to_list() == ["Hi. Well, It rained.", None]
    assert result.columns[:6] == ["b", "a", "item", "condition", "text", "context"]
    assert result["context"].equals(result["_context"])


def test_a_context_that_is_not_read_is_not_called_context(caplog):
    result = stimuli({"context": ["It rained all day."], "text": ["We left."]}, no_context=True)
    assert result.select("input_context", "_context").row(0) == ("It rained all day.", None)
    assert "context" not in result.columns
    assert "does not read" not in caplog.text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"condition": ["x=a|rest", "y=b|rest"]}, [("A kettle", "boils."), ("A pillow", "boils.")]),
        ({"condition": ["x=a,rest", "y=|rest"]}, [("Look.", "A kettle boils."), (None, "boils.")]),
        ({"condition": ["x=context|rest", "y=rest"]}, [("Look.", "boils."), (None, "boils.")]),
        (
            {"condition": ["x=a|rest", "y=rest"], "context": "context"},
            [("Look. A kettle", "boils."), ("Look.", "boils.")],
        ),
    ],
)
def test_where_a_condition_gets_its_context(options, expected):
    assert scored(stimuli(COMPS, **options)) == [("x", *expected[0]), ("y", *expected[1])]


def test_an_empty_region_keeps_its_place_and_borrows_a_name():
    result = stimuli(COMPS, condition={"x": "a,,rest", "y": "a,b,rest"}, no_context=True)
    assert regions(result, 0) == ["A kettle", "", "boils."]
    assert result["_region_names"].to_list() == [["a", "b", "rest"]] * 2


def test_a_conditions_only_column_is_a_region_or_has_regions():
    table = {"p": ["The"], "a": ["owl"], "b": ["old/owl"]}
    result = stimuli(table, condition=["x=p|a", "y=p|b"], level="region")
    assert [regions(result, 0), regions(result, 1)] == [["owl"], ["old/owl"]]
    result = stimuli(table, condition=["x=p|a", "y=p|b"], level="region", region_marker="/")
    assert regions(result, 1) == ["old", "owl"]


def test_items_of_several_columns_never_merge():
    table = {"p": ["a/b", "a", "a/b", None], "q": ["c", "b/c", "c", None], "text": list("wxyz")}
    result = stimuli(table, item="p,q")
    assert result["item"].to_list() == [r"a\/b/c", r"a/b\/c", r"a\/b/c", None]
    assert result["_item"].rank("dense").n_unique() == 3
    assert result.columns[:2] == ["p", "q"]


def test_an_item_column_of_another_name_is_kept_beside_item():
    result = stimuli({"set": [7, 8, 7], "item": list("abc"), "text": list("xyz")}, item="set")
    assert result.select("set", "input_item", "item").row(2) == (7, "c", 7)
    assert result["_item"][0] == result["_item"][2] != result["_item"][1]


def test_choices_of_any_number():
    table = {"context": ["Q", "R", "S"], "c": ['["a", "b", "c"]', "a or b", "['d']"]}
    result = stimuli(table, choices="c")
    assert result.select("item", "condition", "context", "text", "_status").rows() == [
        (0, "0", "Q", "a", None),
        (0, "1", "Q", "b", None),
        (0, "2", "Q", "c", None),
        (1, None, "R", None, "no list of choices"),
        (2, "0", "S", "d", None),
    ]
    beside_labels = {"c": [{"text": ["a", "b"], "label": ["A", "B"]}]}
    assert stimuli(beside_labels, choices="c")["text"].to_list() == ["a", "b"]


def test_an_incomplete_turn_is_refused():
    with pytest.raises(PairscoreError, match="3 rows, which do not divide into turns of 2"):
        stimuli(["a", "b", "c"], alternate="good,bad")


def test_columns_name_the_rows_of_a_table_in_memory():
    result = stimuli([("yes", "Owls hunt."), ("no", "Owls hunts.")], columns="condition,text")
    assert scored(result) == [("yes", None, "Owls hunt."), ("no", None, "Owls hunts.")]
    with pytest.raises(PairscoreError, match="2 columns, and 1 are named"):
        stimuli([("yes", "Owls hunt.")], columns="text")


def test_the_three_settings():
    result = stimuli(TOPIC, settings="C+S+A,S+A,A")
    ha, ga = TOPIC["s_ha"][0], TOPIC["s_ga"][0]
    assert result.select("item", "setting", "condition", "_context", "text").rows() == [
        ("x", "C+S+A", "TOP", "雨だ。寒い。", ha),
        ("x", "C+S+A", "NOM", "雨だ。寒い。", ga),
        ("x", "S+A", "TOP", None, ha),
        ("x", "S+A", "NOM", None, ga),
        ("x", "A", "TOP", None, "猫は"),
        ("x", "A", "NOM", None, "猫が"),
    ]
    assert result["context"].to_list() == TOPIC["context"] * 2 + [None] * 4
    assert result["_item"].rle_id().to_list() == [0, 0, 1, 1, 2, 2]


def test_the_argument_alone_is_never_guessed():
    table = {
        "condition": ["wa"] * 5,
        "text": ["猫/は寝た。", "猫 は 寝た", "猫が来て、猫は寝た。", "犬は寝た。", "猫は寝た。"],
        "argument": ["猫"] * 4 + [" "],
    }
    result = stimuli(table, settings="A", region_marker="/", level="region")
    assert result["_text"].to_list() == ["猫は", "猫 は", None, None, None]
    assert regions(result) == ["猫は"]
    for status, cause in zip(result["_status"][2:], ["both", "lacks", "missing"], strict=True):
        assert cause in status


def test_word_rows_are_the_users_own():
    table = {"word": ["We", "left."], "zone": [1, 2], "item": [3, 3]}
    found = reader(word_rows="word").read_table(table)
    assert found.rows.columns == ["zone", "item", "condition", "_row"]
    assert found.work["_text"].to_list() == ["We", "left."]


def test_a_word_without_an_item_is_refused(tmp_path):
    (tmp_path / "a.tsv").write_text("word\titem\nWe\t1\nall\t\nleft.\t1\n")
    with pytest.raises(PairscoreError, match=r"line 3 of .*a\.tsv has no item"):
        stimuli_of_files(tmp_path / "a.tsv", word_rows="word")


@pytest.mark.parametrize(
    ("table", "notice"),
    [
        ({"word": ["So", "true", "Not", "false"], "item": [1, 1, 2, 2]}, None),
        ({"word": list("abcd"), "item": [1, 2, 1, 2]}, "reading order"),
        ({"word": list("aabb"), "item": [1] * 4}, "reading order"),
        ({"word": list("abcdef") * 2, "item": [1] * 12}, "each participant"),
        ({"word": list("abcdef") * 2, "item": [1] * 6 + [2] * 6}, None),
        ({"word": list("abcd"), "story": [1, 1, 2, 2]}, "all the words of an input are one text"),
    ],
)
def test_notices_about_word_rows(table, notice, caplog):
    stimuli(table, word_rows="word")
    assert notice in caplog.text if notice else not caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": "a,b", "choices": "a"}, "--variants cannot be combined with --choices"),
        ({"regions": "a,b", "condition": "x=a"}, "--regions cannot be combined with --condition"),
        ({"word_rows": "a", "variants": "b"}, "cannot be combined with --word-rows"),
        ({"word_rows": "a", "settings": "S+A"}, "cannot be combined with --settings"),
        ({"context": "a", "no_context": True}, "cannot be combined with --no-context"),
        ({"alternate": "x,y", "item": "a"}, "cannot be combined with --item"),
        ({"alternate": "x,y", "variants": "a,b"}, "several --variants"),
        ({"alternate": "x"}, "two or more"),
        ({"alternate": "x,x"}, "'x' twice"),
        ({"condition": ["x=a", "x=b"]}, "'x' twice"),
        ({"condition": "a,b"}, "not of the form"),
        ({"condition": "x=a|b|rest"}, "not of the form"),
        ({"condition": "x=a|"}, "not of the form"),
        ({"condition": "x=a|c"}, "no column 'c', which --condition names"),
        ({"condition": "x=a,b", "region_marker": "/"}, "several regions"),
        ({"variants": "a,b", "context": "a"}, "'a' is in --context, and in the sentences too"),
        ({"variants": "a,b", "settings": "A"}, "no column 'argument'"),
        ({"variants": "a,b", "settings": "C+S+A", "no_context": True}, "same as S"),
        ({"variants": "a,context", "settings": "C+S+A"}, "no column 'context'"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(PairscoreError, match=message):
        stimuli(COMPS, **options)


def test_a_limit_takes_whole_items_of_each_input(tmp_path):
    pl.DataFrame({"item": list("abcab"), "text": list("vwxyz")}).write_csv(tmp_path / "long.csv")
    pl.DataFrame({"s_ha": list("abc"), "s_ga": list("def")}).write_csv(tmp_path / "wide.csv")
    result = stimuli_of_files(tmp_path / "long.csv", tmp_path / "wide.csv", limit=2)
    assert "".join(result["text"]) == "vwyz" + "adbe"
    assert result["_row"].to_list() == list(range(8))


def test_a_limit_stops_the_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "BLOCK_ROWS", 3)
    (tmp_path / "a.csv").write_text("id,text\n" + "1,We left.\n" * 31)
    blocks = blocks_of_files(tmp_path / "a.csv", limit=2, alternate="good,bad")
    assert [each.rows.height for each in blocks] == [3, 1]


ANY_LAYOUT = st.sampled_from(
    [
        {},
        {"variants": "a,b", "context": "context,text"},
        {"regions": "a,b", "item": "item,condition"},
        {"condition": ["x=a|text", "y=b|text,,a"]},
        {"alternate": "p,q,r"},
        {"alternate": "p,q", "settings": "S+A,C+S+A"},
        {"choices": "list"},
        {"choices": "list", "settings": "C+S+A,A"},
        {"settings": "A,S+A"},
        {"word_rows": "a", "item": "argument"},
    ]
)
PHRASES = st.sampled_from(["猫は寝た。", "猫が", "We left.", ",", None])
ROWS = st.fixed_dictionaries(
    {
        **dict.fromkeys(["text", "a", "b", "context"], PHRASES),
        "item": st.sampled_from(["1", "2", "3", None]),
        "condition": st.sampled_from(["TOP", "NOM"]),
        "argument": st.sampled_from(["猫", "犬"]),
        "list": st.lists(st.sampled_from(["猫は", "No."]), max_size=3).map(json.dumps),
    }
)


@settings(max_examples=40)
@given(st.lists(ROWS, min_size=6, max_size=6), ANY_LAYOUT, st.integers(1, 5), st.integers(0, 3))
def test_a_file_in_any_blocks_gives_the_stimuli_of_its_table(
    tmp_path, monkeypatch, rows, layout, block_rows, limit
):
    monkeypatch.setattr(block, "BLOCK_ROWS", block_rows)
    options = {**layout, "limit": limit or None}
    table = pl.DataFrame(rows, schema=dict.fromkeys(rows[0], pl.String))
    table.write_csv(tmp_path / "a.csv")
    blocks = blocks_of_files(tmp_path / "a.csv", **options)
    whole = pl.concat(map(side_by_side, blocks))
    assert whole.equals(stimuli(table, **options))
    assert whole["_row"].to_list() == list(range(whole.height))
    for each in blocks:
        if each.whole_items:
            keys = each.work["_item"]
            assert keys.rle_id().n_unique() == keys.n_unique()
            assert whole["_item"].is_in(keys.implode()).sum() == len(keys)


@pytest.mark.parametrize(
    ("table", "refused"),
    [
        ({"text": ["We left."], "regions": [None]}, False),
        ({"text": ["We left."]}, True),
        ({"s_ha": ["a"] * 300 + ['["b", "c"]'], "s_ga": ["d"] * 301}, False),
        ({"s_ha": ["a"] * 301, "s_ga": ["d"] * 301}, True),
    ],
)
def test_files_and_tables_agree_on_whether_there_are_regions(tmp_path, table, refused):
    pl.DataFrame(table).write_csv(tmp_path / "a.csv")
    for read, source in ((stimuli, table), (stimuli_of_files, tmp_path / "a.csv")):
        if refused:
            with pytest.raises(PairscoreError, match="has no regions for --level region"):
                read(source, level="region")
        else:
            assert read(source, level="region")["_region_starts"][0] is None


@given(st.lists(st.lists(st.text(max_size=4) | st.none(), max_size=3), min_size=1, max_size=4))
def test_written_lists_read_back(lists):
    writers = (json.dumps, lambda pieces: json.dumps(pieces, ensure_ascii=False), repr)
    cells = pl.Series([write(pieces) for write in writers for pieces in lists])
    assert as_lists(cells).to_list() == lists * 3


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
