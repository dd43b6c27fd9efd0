"""Read Excel workbooks as the text that their cells show."""

import contextlib
import datetime
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK, Block, most_rows
from pairscore.io.file import InputFile
from pairscore.io.header import HEAD_ROWS, HeaderHint, any_header, hinted_header, titled, titles_at
from pairscore.io.record import Record
from pairscore.names import plain_name

RECORD_SHEET = "provenance"
MAX_STRINGS = 512 << 20  # bytes of shared strings, which are held in memory
_MERGE = re.compile(rb'mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A formula with no stored value. Some programs store a 0, and ask Excel to compute it on opening.
_FORMULA = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v>(0?)</v>)?</c>'
)
_NO_VALUE = "#NO_VALUE!"  # stands for such a formula
# How control characters are stored, and the underscore of a text that looks like such a code.
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE | re.ASCII)
_Row = list[str | None]  # None where there is no value, which is not the empty string


def _load(file: IO[bytes]) -> Any:
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            """Keep the strings as stored. openpyxl's method deletes every `x005F_`."""
            if (part := self.package.find(SHARED_STRINGS)) is None:
                return
            with self.archive.open(part.PartName[1:]) as stored:
                for _, node in iterparse(stored):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        reader = Reader(file, read_only=True, data_only=True)
        reader.read()
    return reader.wb


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[tuple[Any, zipfile.ZipFile]]:
    try:
        with file.path.open("rb") as raw, zipfile.ZipFile(file.path) as archive:
            strings = [part for part in archive.infolist() if "sharedStrings" in part.filename]
            if sum(part.file_size for part in strings) > MAX_STRINGS:
                raise PairscoreError(f"{file.name} holds over 512 MB of text; save it as CSV")
            yield _load(raw), archive
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, TypeError) as error:
        raise PairscoreError(f"{file.name} is not a readable .xlsx workbook: {error}") from error


def _shown(cell: Any) -> str | None:
    value = cell.value
    if value is None:
        return None
    if isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        # Excel stores a typed 007 or 1.0 as a number, and its look as a format.
        digits = re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or "")
        if digits and value >= 0:
            padded = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
            return padded if float(padded) == value else str(value)
    return str(value)


def _scan(
    archive: zipfile.ZipFile, sheet: Any
) -> tuple[dict[int, set[tuple[int, int]]], dict[int, set[int]]]:
    """Find, by row, what streaming openpyxl leaves out. Columns count from 0.

    These are the merged cells' columns with their last rows, and the formulas without a value.
    """
    from openpyxl.utils import range_boundaries

    merges: dict[int, set[tuple[int, int]]] = {}
    formulas: dict[int, set[int]] = {}
    with archive.open("xl/workbook.xml") as book:
        uncomputed = b'fullCalcOnLoad="1"' in book.read(BLOCK)
    tail = b""
    with archive.open(sheet._worksheet_path) as part:
        while block := part.read(BLOCK):
            for reference in _MERGE.findall(tail + block):
                left, top, _, bottom = range_boundaries(reference.decode())
                merges.setdefault(top, set()).add((left - 1, bottom))
            for reference, zero in _FORMULA.findall(tail + block) if b"<f" in tail + block else ():
                if uncomputed or not zero:
                    left, top, _, _ = range_boundaries(reference.decode())
                    formulas.setdefault(top, set()).add(left - 1)
            tail = block[-(1 << 16) :]
    return merges, formulas


def _rows(sheet: Any) -> Iterator[_Row]:
    sheet.reset_dimensions()  # some writers state the size wrongly
    return (list(map(_shown, cells)) for cells in sheet.iter_rows())


def _as_typed(row: _Row) -> list[str]:
    """Give the cells as a text file would."""
    return [(cell or "").replace("\r\n", "\n") for cell in row]


def _head(sheet: Any) -> list[list[str]]:
    return list(map(_as_typed, islice(_rows(sheet), HEAD_ROWS)))


def _body(archive: zipfile.ZipFile, sheet: Any, first: int) -> Iterator[dict[int, _Row]]:
    """Yield the rows with a value from number `first` on, by number, in at least one block."""
    merges, formulas = _scan(archive, sheet)
    running: dict[int, tuple[int, str | None]] = {}  # by column: the last row, and the value
    rows: dict[int, _Row] = {}
    size = width = 0
    for number, row in islice(enumerate(_rows(sheet), 1), first - 1, None):
        for column in formulas.get(number, ()):
            row[column] = _NO_VALUE
        if row.count(None) == len(row):
            continue
        # A cell merged down several rows, often an item or a context, belongs to each.
        for column, bottom in merges.get(number, ()):
            running[column] = (bottom, row[column] if column < len(row) else None)
        for column, (bottom, value) in running.items():
            if number <= bottom:
                row += [None] * (column + 1 - len(row))
                row[column] = value
        rows[number] = row
        size, width = size + sum(map(len, filter(None, row))), max(width, len(row))
        if size > BLOCK or len(rows) >= most_rows(width):
            yield rows
            rows, size = {}, 0
    yield rows


def _score_sheets(book: Any) -> list[Any]:
    return [sheet for sheet in book.worksheets if re.fullmatch(r"scores( \d+)?", sheet.title)]


def _choose(book: Any, name: str, wanted: str | None, hint: HeaderHint) -> list[Any]:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is not None:
        if wanted not in sheets:
            raise PairscoreError(f"{name} has no sheet {wanted!r}. Its sheets: {list(sheets)}")
        return [sheets[wanted]]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    heads = {sheet: _head(sheet) for sheet in visible}
    filled = [sheet for sheet, head in heads.items() if any_header(head)]
    fitting = [sheet for sheet in filled if hinted_header(heads[sheet], hint)]
    if len(fitting) > 1 or (not fitting and len(filled) > 1):
        titles = [sheet.title for sheet in fitting or filled]
        raise PairscoreError(f"{name} has several sheets, {titles}; choose one with --sheet")
    return fitting or filled


def workbook_blocks(
    file: InputFile, sheet_name: str | None, hint: HeaderHint, record: Record | None
) -> Iterator[Block]:
    with _opened(file) as (book, archive):
        # A --sheet that a result lacks is meant for another table of the same command.
        is_result = record is not None and sheet_name not in book.sheetnames
        sheets = _score_sheets(book) if is_result else []
        for sheet in sheets or _choose(book, file.name, sheet_name, hint):
            names = list(record.types) if record else []
            if names and next(_rows(sheet), None) == names:
                yield from _own_blocks(archive, sheet, names)
            else:
                yield from _sheet_blocks(archive, sheet, hint, file)


def _sheet_blocks(
    archive: zipfile.ZipFile, sheet: Any, hint: HeaderHint, file: InputFile
) -> Iterator[Block]:
    head = _head(sheet)
    if hint.names:
        header, first = list(hint.names), 1
    elif found := hinted_header(head, hint) or any_header(head):
        header, first = titles_at(head, found.place, hint), found.place + 2
        if found.place:
            file.notice(logging.INFO, f"row {found.place + 1} is read as the header")
    else:
        return
    for rows in _body(archive, sheet, first):
        typed = {number: _as_typed(row) for number, row in rows.items()}
        filled = {number: row for number, row in typed.items() if "".join(row).strip()}
        cells = [column[1:] for column in zip_longest(header, *filled.values(), fillvalue="")]
        columns = [pl.Series(column, dtype=pl.String).replace("", None) for column in cells]
        frame = titled(header, columns, file.name)
        yield Block.of(frame, list(filled), _faults(frame, list(filled), hint))


def _faults(frame: pl.DataFrame, rows: list[int], hint: HeaderHint) -> dict[int, str]:
    """Name the rows that have an error, or no computed value, in a column that the caller reads."""
    from openpyxl.cell.cell import ERROR_CODES

    faults = {}
    for column in frame:
        if plain_name(column.name) in hint.known and not hint.is_result:
            for at in column.is_in([*ERROR_CODES, "#SPILL!", "#CALC!"]).arg_true():
                faults[rows[at]] = f"cell with an error: {column[at]} in {column.name!r}"
            for at in (column == _NO_VALUE).arg_true():
                advice = f"in {column.name!r}; open the workbook in Excel and save it"
                faults[rows[at]] = f"formula with no stored value: {advice}"
    return faults


def _own_blocks(archive: zipfile.ZipFile, sheet: Any, names: list[str]) -> Iterator[Block]:
    """Read a result's sheet that still has its header, with every cell as it was written."""
    for rows in _body(archive, sheet, 2):
        padded = [row + [None] * (len(names) - len(row)) for row in rows.values()]
        columns = {
            name: pl.Series([row[place] for row in padded], dtype=pl.String)
            for place, name in enumerate(names)
        }
        yield Block.of(pl.DataFrame(columns), list(rows), {})


def _may_have_record(file: InputFile) -> bool:
    """Look at the list of sheets alone, since loading a workbook reads all its strings."""
    try:
        with zipfile.ZipFile(file.path) as archive, archive.open("xl/workbook.xml") as sheets:
            return RECORD_SHEET.encode() in sheets.read(BLOCK)
    except (zipfile.BadZipFile, KeyError):
        return False


def workbook_record(file: InputFile) -> str | None:
    if not _may_have_record(file):
        return None
    with _opened(file) as (book, _):
        if RECORD_SHEET not in book.sheetnames:
            return None
        rows = [_as_typed(row) for row in _rows(book[RECORD_SHEET]) if len(row) > 1]
    try:
        found = {key: json.loads("".join(parts)) for key, *parts in rows}
    except ValueError:
        return None
    return json.dumps(found) if "result_format" in found else None
