import zipfile

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from pairscore import PairscoreError
from pairscore.io import read_results, workbook_writer, write_results
from pairscore.settings import Layout


def book(**sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return made


def test_cells_are_read_as_they_are_shown(read, tmp_path):
    rows = [["Draft 2"], [], [None, "Item", "Sentence"], [None, 7, 1], [], [None, "008", "NA"]]
    made = book(notes=[["Ask about item 7"]], data=rows)
    made["data"]["B4"].number_format = "000"
    made["data"]["C4"].number_format = "0.0"
    made.save(tmp_path / "in.xlsx")
    assert read(None, "in.xlsx").rows() == [("007", "1.0", 4, None), ("008", "NA", 6, None)]


def test_a_cell_merged_down_belongs_to_each_of_its_rows(read, tmp_path):
    made = book(data=[["text", "context"], ["a", "It rained."], ["b"], ["c"]])
    made["data"].merge_cells("B2:B3")
    made.save(tmp_path / "in.xlsx")
    assert read(None, "in.xlsx")["context"].to_list() == ["It rained.", "It rained.", None]


def test_two_sheets_of_stimuli_need_the_flag(read, tmp_path):
    book(one=[["text"], ["a"]], two=[["text"], ["b"]]).save(tmp_path / "in.xlsx")
    with pytest.raises(PairscoreError, match=r"\['one', 'two'\].*--sheet"):
        read(None, "in.xlsx")
    with pytest.raises(PairscoreError, match="no sheet 'three'"):
        read(None, "in.xlsx", sheet="three")
    assert read(None, "in.xlsx", sheet="two")["text"].to_list() == ["b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PK\x03\x04 cut", "not a readable .xlsx"), (b"\xd0\xcf\x11\xe0 old", "save this workbook")],
)
def test_what_is_no_workbook_is_refused(read, content, message):
    with pytest.raises(PairscoreError, match=message):
        read(content, "in.xlsx")


def test_no_cell_becomes_a_formula(tmp_path):
    cells = ["=1+1", "+1", "-1", "@SUM(A1)", "{=A1}", "https://example.invalid", "<r>a</r>", "007"]
    write_results(pl.DataFrame({"=A1": cells}), tmp_path / "out.xlsx", {"=model": "=x"})
    column = openpyxl.load_workbook(tmp_path / "out.xlsx")["scores"]["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [(c, "s") for c in ["=A1", *cells]]
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        assert not any(b"</f>" in archive.read(n) for n in archive.namelist() if "sheets/" in n)


def test_rows_beyond_a_sheet_go_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook_writer, "SHEET_ROWS", 2)
    frame = pl.DataFrame({"text": list("abcde"), "logprob": [-1.0, -2.0, None, -4.0, -5.5]})
    write_results(frame, tmp_path / "out.xlsx", {})
    assert len(openpyxl.load_workbook(tmp_path / "out.xlsx").sheetnames) == 4
    assert read_results(tmp_path / "out.xlsx")[0].equals(frame)


def test_a_header_merged_down_keeps_its_name(read, tmp_path):
    made = book(data=[["context", "Pair"], [None, "s_ha", "s_ga"], ["雨だ。", "猫は", "猫が"]])
    made["data"].merge_cells("A1:A2")
    made.save(tmp_path / "in.xlsx")
    assert read(None, "in.xlsx")["context"].to_list() == ["雨だ。"]


@pytest.mark.parametrize(
    ("cell", "cause"), [("#REF!", "cell with an error"), ("=A2", "formula with no stored value")]
)
def test_a_cell_without_its_value_is_a_fault_where_it_is_read(read, tmp_path, cell, cause):
    rows = [["text", "context", "notes"], ["a", cell], ["b", "It rained.", cell]]
    book(data=rows).save(tmp_path / "in.xlsx")
    first, second = read(None, "in.xlsx")["fault"]
    assert first.startswith(f"{cause}: ") and second is None


def test_a_formula_counts_only_if_it_was_computed(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as made:
        sheet = made.add_worksheet()
        sheet.write_column("A1", ["text", "a", "b"])
        sheet.write_column("B1", ["context", "=A2"])  # stored as 0
        sheet.write_formula("B3", "=A3", value="b")
    frame = read(None, "in.xlsx")
    assert frame["fault"].is_null().to_list() == [False, True] and frame["context"][1] == "b"


def test_text_that_looks_like_an_escape_is_read_as_typed(read, tmp_path):
    cells = ["a _x000D_ b", "x005F_", "a\x07b"]
    pl.DataFrame({"text": cells}).write_excel(tmp_path / "in.xlsx")  # as shared strings, like Excel
    assert read(None, "in.xlsx")["text"].to_list() == cells


def test_names_for_a_sheet_without_a_header(read, tmp_path):
    book(data=[["good", "Owls hunt."]]).save(tmp_path / "in.xlsx")
    frame = read(None, "in.xlsx", Layout(columns=("condition", "text")))
    assert frame.rows() == [("good", "Owls hunt.", 1, None)]
