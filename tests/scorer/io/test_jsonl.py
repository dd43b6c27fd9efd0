import json

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.io import read_table


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_types_are_kept(tmp_path):
    records = [
        {"text": "1.0", "item": "007", "n": 1, "x": 0.5, "ok": True, "l": ["a"], "o": {"k": [1]}},
        {"text": "null", "item": None, "n": 2, "x": 2.0, "ok": False, "l": [], "o": {"k": []}},
    ]
    (tmp_path / "in.jsonl").write_text(lines(records))
    assert read_table(tmp_path / "in.jsonl").to_dicts() == records


@pytest.mark.parametrize("blocks", ["small", "large"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None, "007"], ["1", None, "007"]),
        ([1, None, 2.5], [1.0, None, 2.5]),
        ([True, 1], ["true", "1"]),
        ([2**53, 2**53 + 1, 1.5], [str(2**53), str(2**53 + 1), "1.5"]),
        ([1, 2**70], ["1", str(2**70)]),
        (["a", ["b"]], ["a", '["b"]']),
        ([[], None, ["b"]], [[], None, ["b"]]),
        ([{"a": 1}, {"b": "c"}, {}], ['{"a":1}', '{"b":"c"}', "{}"]),
        ([[1], ["a", 2]], ["[1]", '["a",2]']),
        (["a", float("nan")], ["a", None]),
    ],
)
def test_a_type_that_changes_loses_no_value(tmp_path, request, blocks, values, expected):
    if blocks == "small":
        request.getfixturevalue("small_blocks")
    (tmp_path / "in.jsonl").write_text(lines({"text": "Owls hunt.", "v": v} for v in values))
    assert read_table(tmp_path / "in.jsonl")["v"].to_list() == expected


def test_a_malformed_line_costs_one_row(read, small_blocks):
    bad = ['{"text": "cut', "[1]", '{"text": "a"} {"text": "b"}', r'{"text": "\ud83d"}', "[" * 9999]
    frame = read("\n".join(['{"text": "a"},', "", *bad, '{"text": "z", "late": 1}']), "in.jsonl")
    assert frame.drop_nulls("fault")["line"].to_list() == [3, 4, 5, 6, 7]
    assert frame.filter(pl.col("fault").is_null())["text"].to_list() == ["a", "z"]
    assert frame["late"][-1] == 1


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects(read, small_blocks, indent):
    records = [{"text": f"Sentence ] {n}", "item": n} for n in range(9)]
    written = json.dumps(records, indent=indent)
    assert read(written, "in.json").select("text", "item").to_dicts() == records
    with pytest.raises(PairscoreError, match="malformed JSON in the array"):
        read(written[:-9], "in.json")


def test_a_file_of_another_kind_is_refused(read):
    with pytest.raises(PairscoreError, match=r"line 1: malformed JSON.*--input-format"):
        read("item,text\n1,a\n", "in.jsonl")


@pytest.mark.parametrize("indent", [None, 2])
def test_rows_wrapped_in_an_object_are_refused_as_such(read, indent):
    with pytest.raises(PairscoreError, match="holds a JSON object, not a list of rows"):
        read(json.dumps({"data": [{"text": "a"}, {"text": "b"}]}, indent=indent), "in.json")
