"""Each limit holds just below and just past its value, and blocks are bounded in every way."""

import json

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.io import read_results, read_table, workbook, write_results
from pairscore.io.block import BLOCK_ROWS, MAX_COLUMNS, MAX_ROW
from pairscore.io.read import open_input
from pairscore.settings import Dialect


def shapes(path):
    with open_input(path, Dialect(), None) as source:
        return [block.frame.shape for block in source.blocks()]


@pytest.mark.parametrize(
    ("name", "head", "line"), [("in.csv", "text\n", "{}"), ("in.jsonl", "\n", '{{"text":"{}"}}')]
)
def test_the_length_of_a_line(read, name, head, line):
    room = MAX_ROW - len(line.format(""))
    assert len(read(head + line.format("x" * room) + "\n", name)["text"][0]) == room
    with pytest.raises(PairscoreError, match="line 2: a row is over the limit"):
        read(head + line.format("x" * (room + 1)) + "\n", name)


@pytest.mark.parametrize("method", ["write_csv", "write_ndjson", "write_parquet"])
def test_the_number_of_columns(tmp_path, method):
    table = pl.DataFrame({f"c{n}": ["a"] for n in range(MAX_COLUMNS + 1)})
    getattr(table.drop("c0"), method)(tmp_path / "in")
    assert read_table(tmp_path / "in").shape == (1, MAX_COLUMNS)
    getattr(table, method)(tmp_path / "in")
    with pytest.raises(PairscoreError, match="over 2,000 columns"):
        read_table(tmp_path / "in")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_result_of_the_largest_input_is_read_back(tmp_path, kind):
    columns = {f"c{n}": ["a"] for n in range(MAX_COLUMNS)}
    table = pl.DataFrame(columns | {"text": ["x" * MAX_ROW], "logprob": [-1.0]})
    write_results(table, tmp_path / f"out.{kind}", {})
    assert read_results(tmp_path / f"out.{kind}")[0].equals(table)


def test_the_lines_above_a_header(read):
    assert read("Note\n" * 200 + "item,text\n1,a\n").columns[:2] == ["item", "text"]
    assert "text" not in read("Note\n" * 201 + "item,text\n1,a\n").columns


def test_the_text_of_a_workbook(tmp_path, monkeypatch):
    pl.DataFrame({"text": ["x" * 1000]}).write_excel(tmp_path / "in.xlsx")
    monkeypatch.setattr(workbook, "MAX_STRINGS", 1500)
    assert read_table(tmp_path / "in.xlsx").height == 1
    monkeypatch.setattr(workbook, "MAX_STRINGS", 1000)
    with pytest.raises(PairscoreError, match="save it as CSV"):
        read_table(tmp_path / "in.xlsx")


def test_short_lines_are_bounded_by_rows(tmp_path):
    (tmp_path / "in.txt").write_text("a.\n" * (BLOCK_ROWS + 1))
    assert shapes(tmp_path / "in.txt") == [(BLOCK_ROWS, 1), (1, 1)]


def test_empty_cells_are_bounded_too(tmp_path):
    wide = json.dumps({f"c{n}": 1 for n in range(MAX_COLUMNS)})
    (tmp_path / "in.jsonl").write_text(wide + '\n{"c0": 1}' * 1100)
    assert shapes(tmp_path / "in.jsonl") == [(1048, MAX_COLUMNS), (53, MAX_COLUMNS)]


@pytest.mark.parametrize("line", ['1","good","text', '1,good,"text', '1,"good,text\n2,a,b\n3,a",b'])
def test_no_line_is_lost_among_many_stray_quotes(read, line):
    frame = read("item,condition,text\n" + f"{line}\n" * 3000, delimiter=",")
    assert frame.height == 3000 * (1 + line.count("\n"))
