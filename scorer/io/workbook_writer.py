"""Write results as an Excel workbook, in which no text becomes a formula."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.values import to_text
from pairscore.io.workbook import RECORD_SHEET

SHEET_ROWS = 1_048_575  # below the header
SHEET_COLUMNS = 16_384
CELL_CHARACTERS = 32_767
_EXACT_NUMBERS = 1e15  # Excel keeps 15 digits of a number, so a longer id is written as text
_RECORD_PIECE = 16_000
# xlsxwriter escapes text that looks like one of Excel's escapes, but not where two overlap, and
# it escapes twice what we must hand it as rich text.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}]"
_CODE = "_x[0-9a-fA-F]{4}"
_BADLY_ESCAPED = rf"(?s){_CODE}(?:{_CODE}_|{_CONTROL})|^<r>.*(?:{_CODE}_|{_CONTROL}).*</r>$"


class _AllDigits(float):
    """xlsxwriter formats a number to 16 digits, and a float needs up to 17."""

    def __format__(self, _spec: str) -> str:
        return float.__repr__(self)


def write_workbook(
    frames: Iterable[pl.DataFrame], file: IO[bytes], record: dict[str, Any], scratch: Path
) -> None:
    """Write the frames. Rows beyond a sheet's capacity go on in `scores 2`, and so on."""
    import xlsxwriter

    options = {"constant_memory": True, "tmpdir": str(scratch), "use_zip64": True}
    book = xlsxwriter.Workbook(file, options)
    sheet, filled = None, 0
    for frame in frames:
        sheet = sheet or _add_sheet(book, frame.columns)
        for row in zip(*map(_cells, frame), strict=True):
            if row.count(None) == len(row):
                raise PairscoreError("a workbook cannot hold a row with no value; use .parquet")
            if filled == SHEET_ROWS:
                sheet, filled = _add_sheet(book, frame.columns), 0
            filled += 1
            _write_row(sheet, filled, row)
    notes = book.add_worksheet(RECORD_SHEET)
    for number, (key, value) in enumerate(record.items()):
        # With its underscores escaped, no part of it can be taken for one of Excel's own escapes.
        written = json.dumps(value, ensure_ascii=False).replace("_x", "\\u005fx")
        starts = range(0, len(written), _RECORD_PIECE)
        _write_row(notes, number, [key, *(written[at : at + _RECORD_PIECE] for at in starts)])
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _add_sheet(book: Any, titles: list[str]) -> Any:
    count = len(book.worksheets())
    sheet = book.add_worksheet(f"scores {count + 1}" if count else "scores")
    sheet.freeze_panes(1, 0)
    _write_row(sheet, 0, titles)
    return sheet


def _cells(column: pl.Series) -> list[Any]:
    native = column.dtype.is_integer() or column.dtype.is_float() or column.dtype == pl.Boolean
    return (column if native else to_text(column)).to_list()


def _write_row(sheet: Any, number: int, values: Iterable[Any]) -> None:
    for column, value in enumerate(values):
        if value is None:
            continue
        if isinstance(value, bool):
            sheet.write_boolean(number, column, value)
        elif isinstance(value, int | float) and abs(value) < _EXACT_NUMBERS:
            sheet.write_number(number, column, value if type(value) is int else _AllDigits(value))
        elif (text := str(value)).startswith("<r>") and text.endswith("</r>"):
            # xlsxwriter would pass this on as its own markup for rich text
            sheet.write_rich_string(number, column, text[:1], text[1:2], text[2:])
        else:
            sheet.write_string(number, column, text)


def workbook_fault(frame: pl.DataFrame) -> str | None:
    """Say what a workbook cannot hold of this frame, if anything."""
    if frame.width > SHEET_COLUMNS:
        return f"more than {SHEET_COLUMNS:,} columns"
    texts = {f"the column {c.name!r}": to_text(c) for c in frame if not c.dtype.is_numeric()}
    for where, text in ({"the header": pl.Series(frame.columns, dtype=pl.String)} | texts).items():
        # Excel counts in UTF-16, where a character beyond U+FFFF is two.
        lengths = text.str.len_chars() + text.str.count_matches(r"[^\x00-\x{ffff}]")
        if len(long := text.filter(lengths > CELL_CHARACTERS)):
            return f"a cell of over {CELL_CHARACTERS:,} characters: {long[0][:40]!r}... in {where}"
        if len(odd := text.filter(text.str.contains(_BADLY_ESCAPED))):
            return f"{odd[0][:80]!r} in {where}, which Excel would take for an escape"
    return None
