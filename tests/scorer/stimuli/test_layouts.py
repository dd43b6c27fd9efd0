"""The layout options, as far as the long table. test_published.py goes on to the scores."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.io import block
from pairscore.io.values import as_lists
from tests.scorer.stimuli.reading import (
    blocks_of_files,
    reader,
    regions,
    scored,
    side_by_side,
    stimuli,
    stimuli_of_files,
)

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
    assert result.columns[:7] == ["b", "a", "item", "item_named", "condition", "text", "context"]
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


def test_a_label_that_contradicts_the_turns_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "BLOCK_ROWS", 3)

    def read(labels, **options):
        rows = "".join(f"{label},Sentence {n}.\n" for n, label in enumerate(labels))
        (tmp_path / "a.csv").write_text(rows)
        options |= {"columns": "label,text", "alternate": "good,bad"}
        return stimuli_of_files(tmp_path / "a.csv", **options)["condition"].to_list()

    with pytest.raises(PairscoreError, match="'label' has 2 values, which vary within items"):
        read("TFTFFT")
    for labels in ("TFTFTF", "aabbaa", "abcabc"):
        assert read(labels) == ["good", "bad"] * 3
    assert read("TFTFFT", verbatim=True) == ["good", "bad"] * 3


@pytest.mark.parametrize("name", ["prefix", "Prompt", "preamble", "premise", "Context2"])
def test_a_context_by_another_name_is_refused_until_it_is_settled(name):
    table = {name: ["the keys"], "sentence_good": ["are here."], "sentence_bad": ["is here."]}
    with pytest.raises(PairscoreError, match=f"{name!r}.*--context.*--no-context"):
        stimuli(table)
    assert stimuli(table, context=name)["_context"].to_list() == ["the keys"] * 2
    assert stimuli(table, no_context=True)["_context"].to_list() == [None] * 2
    assert stimuli(table, regions=[name, "sentence_good"])["text"].item() == "the keys are here."


def test_fillers_fill_the_one_blank():
    texts = ["Rhea paid Tom as _ had won.", "[MASK]'s my_file", "猫___寝た。", "No.", "_ or _", "_"]
    table = {"sentence": texts, "a": ["Rhea", "Mia ", "が", "x", "x", "NA"], "b": ["Tom"] * 6}
    result = stimuli(table, fill="a,b")
    assert result["text"][1] == "Rhea paid Tom as Tom had won."
    result = result.filter(condition="a")
    assert result["text"][:3].to_list() == [
        "Rhea paid Tom as Rhea had won.",
        "Mia's my_file",
        "猫が寝た。",
    ]
    assert regions(result, 0) == ["Rhea paid Tom as", "Rhea", "had won."]
    assert regions(result, 1) == ["", "Mia", "'s my_file"]
    assert result["_region_names"][0].to_list() == ["before", "filler", "after"]
    assert result["_status"].to_list() == [
        *[None] * 3,
        "its text has no blank for --fill",
        "its text has several blanks",
        "missing filler",
    ]
    assert stimuli({"s": ["a __"], "x": ["b"]}, variants="s", fill="x")["text"].item() == "a b"


def test_one_filler_keeps_the_conditions_of_a_long_table():
    table = {"item": [1, 1], "condition": ["sg", "pl"], "text": ["Owls _."] * 2}
    result = stimuli(table | {"verb": ["hunts", "hunt"]}, fill="verb")
    assert scored(result) == [("sg", None, "Owls hunts."), ("pl", None, "Owls hunt.")]


@pytest.mark.parametrize("last", ['{"id": 1}', '{"stem": "", "options": []}', "NA", ""])
@pytest.mark.parametrize("block_rows", [1, 9])
def test_a_nested_field_may_be_missing_from_some_rows(tmp_path, monkeypatch, last, block_rows):
    monkeypatch.setattr(block, "BLOCK_ROWS", block_rows)
    first = '{"stem": "Bees make", "options": [{"text": "honey"}]}'
    pl.DataFrame({"q": [first, last], "n": [1, 2]}).write_csv(tmp_path / "a.csv")
    result = stimuli_of_files(tmp_path / "a.csv", context="q.stem", choices="q.options.text")
    assert result.select("_context", "_text", "_status").rows() == [
        ("Bees make", "honey", None),
        (None, None, "no list of choices"),
    ]


def test_a_later_block_whose_objects_cannot_be_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "BLOCK_ROWS", 1)
    table = pl.DataFrame({"q": ['{"stem": "Bees"}', '{"stem": '], "text": ["hum.", "hoot."]})
    table.write_csv(tmp_path / "a.csv")
    with pytest.raises(PairscoreError, match=r"q\.stem"):
        stimuli_of_files(tmp_path / "a.csv", context="q.stem")


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("choices", ["question.choices.text", "Question.choices"])
def test_dotted_names_read_nested_fields(tmp_path, name, choices):
    answers = [{"text": "honey", "label": "A"}, {"text": "ink", "label": "B"}]
    row = {"meta": {"id": "bee"}, "question": {"stem": "Bees make", "choices": answers}}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    pl.DataFrame({key: [json.dumps(row[key])] for key in row}).write_csv(tmp_path / "a.csv")
    options = {"context": "question.stem", "item": "meta.id"}
    result = stimuli_of_files(tmp_path / name, choices=choices, **options)
    assert scored(result) == [("0", "Bees make", "honey"), ("1", "Bees make", "ink")]
    assert result["item"].to_list() == ["bee"] * 2
    with pytest.raises(PairscoreError, match=r"no column 'question\.answers'"):
        stimuli_of_files(tmp_path / name, choices="question.answers")


def test_an_item_is_named_only_where_the_data_names_it():
    long = stimuli({"item": ["a", None, "NA", "NA"], "text": list("wxyz")})
    assert long["item_named"].to_list() == [True, False, False, False]
    assert long["_item"].n_unique() == 4
    wide = {"s_ha": ["a"], "s_ga": ["b"]}
    assert stimuli(wide | {"item": [0]})["item_named"].all()
    assert not stimuli(wide)["item_named"].any()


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
    assert found.rows.columns == ["zone", "item", "item_named", "condition", "_row"]
    assert found.work["_text"].to_list() == ["We", "left."]


def test_a_word_without_an_item_is_refused(tmp_path):
    (tmp_path / "a.tsv").write_text("word\titem\nWe\t1\nall\t\nleft.\t1\n")
    with pytest.raises(PairscoreError, match=r"line 3 of .*a\.tsv has no item"):
        stimuli_of_files(tmp_path / "a.tsv", word_rows="word")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": "a,b", "choices": "a"}, "--variants cannot be combined with --choices"),
        ({"regions": "a,b", "condition": "x=a"}, "--regions cannot be combined with --condition"),
        ({"word_rows": "a", "variants": "b"}, "cannot be combined with --word-rows"),
        ({"word_rows": "a", "settings": "S+A"}, "cannot be combined with --settings"),
        ({"variants": "a,b", "position": "a"}, "--position needs --word-rows"),
        ({"fill": "a,b", "variants": "rest,context"}, "cannot be combined with --variants"),
        ({"fill": "a,b"}, "Name the column that has the blank with --variants"),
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
        {"alternate": "p,q,r", "verbatim": True},
        {"alternate": "p,q", "settings": "S+A,C+S+A", "verbatim": True},
        {"fill": "a,b"},
        {"choices": "list"},
        {"choices": "list", "settings": "C+S+A,A"},
        {"settings": "A,S+A"},
        {"word_rows": "a", "item": "argument"},
    ]
)
PHRASES = st.sampled_from(["猫は寝た。", "猫が", "We left. ", ",", "_ left", "NA", None])
ROWS = st.fixed_dictionaries(
    {
        **dict.fromkeys(["text", "a", "b", "context"], PHRASES),
        "item": st.sampled_from(["1", "2", "3", None]),
        "condition": st.sampled_from(["TOP", "NOM"]),
        "argument": st.sampled_from(["猫", "犬"]),
        "list": st.lists(st.sampled_from(["猫は", "No."]), max_size=3).map(json.dumps),
    }
)


@settings(max_examples=30)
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
