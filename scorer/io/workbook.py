"""Excel workbooks, read as the text that the cells show and written without formulas."""

import contextlib
import datetime
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.chunk import BLOCK, Chunk
from pairscore.io.grid import HEAD_ROWS, any_header, grid_frame, header_at, stimulus_header
from pairscore.io.schema import flatten
from pairscore.settings import Layout

SHEET_ROWS = 1_048_575  # below the header
_CELL_CHARACTERS = 32_767
_MAX_STRINGS = 512 << 20  # bytes of shared strings, which are held in memory
_PROVENANCE = "provenance"
_MERGE = re.compile(rb'mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f])_")  # how control characters are stored
_log = logging.getLogger("pairscore")


@contextlib.contextmanager
def _opened(path: Path, name: str) -> Iterator[tuple[Any, zipfile.ZipFile]]:
    import openpyxl

    try:
        with path.open("rb") as file, zipfile.ZipFile(path) as archive:
            strings = [part for part in archive.infolist() if "sharedStrings" in part.filename]
            if sum(part.file_size for part in strings) > _MAX_STRINGS:
                raise PairscoreError(f"{name} holds over 512 MB of text; save it as CSV")
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield book, archive
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, TypeError) as error:
        raise PairscoreError(f"{name} is not a readable .xlsx workbook: {error}") from error


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value).replace("\r\n", "\n")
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


def _merges(archive: zipfile.ZipFile, sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """For each row in which merged cells begin: their columns, from 0, and their last rows."""
    from openpyxl.utils import range_boundaries

    merges: dict[int, list[tuple[int, int]]] = {}
    tail = b""
    with archive.open(sheet._worksheet_path) as part:  # streaming openpyxl leaves merges out
        while block := part.read(BLOCK):
            for reference in _MERGE.findall(tail + block):
                left, top, _, bottom = range_boundaries(reference.decode())
                merges.setdefault(top, []).append((left - 1, bottom))
            tail = block[-64:]
    return merges


def _rows(sheet: Any, errors: list[str] | None = None) -> Iterator[list[str]]:
    """`errors` collects the names of the cells that show an error."""
    sheet.reset_dimensions()  # some writers state the size wrongly
    for cells in sheet.iter_rows():
        if errors is not None:
            errors += [cell.coordinate for cell in cells if cell.data_type == "e"]
        yield list(map(_shown, cells))


def _choose(book: Any, name: str, wanted: str | None, layout: Layout | None) -> list[Any]:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is not None:
        if wanted not in sheets:
            raise PairscoreError(f"{name} has no sheet {wanted!r}. Its sheets: {list(sheets)}")
        return [sheets[wanted]]
    if _provenance(book) and "scores" in sheets:
        return [sheet for title, sheet in sheets.items() if re.fullmatch(r"scores( \d+)?", title)]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    heads = {sheet: list(islice(_rows(sheet), HEAD_ROWS)) for sheet in visible}
    filled = [sheet for sheet, head in heads.items() if any_header(head) is not None]
    fitting = [sheet for sheet in filled if layout and stimulus_header(heads[sheet], layout)]
    if len(fitting) > 1 or (not fitting and len(filled) > 1):
        titles = [sheet.title for sheet in fitting or filled]
        raise PairscoreError(f"{name} has several sheets, {titles}; choose one with --sheet")
    return fitting or filled


def workbook_chunks(
    path: Path, name: str, sheet_name: str | None, layout: Layout | None
) -> Iterator[Chunk]:
    with _opened(path, name) as (book, archive):
        for sheet in _choose(book, name, sheet_name, layout):
            head = list(islice(_rows(sheet), HEAD_ROWS))
            named = stimulus_header(head, layout) if layout else None
            if (place := named[0] if named else any_header(head)) is None:
                continue
            header, merges, running = header_at(head, place), _merges(archive, sheet), {}
            errors: list[str] = []
            rows, numbers, size = [], [], 0
            for number, row in islice(enumerate(_rows(sheet, errors), 1), place + 1, None):
                if not "".join(row).strip():
                    continue
                # A cell merged down several rows, often an item or a context, belongs to each.
                for column, bottom in merges.get(number, ()):
                    running[column] = (bottom, "".join(row[column : column + 1]))
                for column, (bottom, value) in running.items():
                    if number <= bottom:
                        row += [""] * (column + 1 - len(row))
                        row[column] = value
                rows.append(row)
                numbers.append(number)
                size += sum(map(len, row)) + len(row)
                if size > BLOCK:
                    yield Chunk.of(grid_frame(header, rows, name), numbers, {})
                    rows, numbers, size = [], [], 0
            yield Chunk.of(grid_frame(header, rows, name), numbers, {})
            if skipped := sum(bool("".join(row).strip()) for row in head[:place]):
                message = "%s: the header is in row %d; the %d row(s) of text above it are skipped"
                _log.info(message, name, place + 1, skipped)
            if errors:
                message = "%s: %d cell(s), the first %s, show an error and are read as empty"
                _log.warning(message, name, len(errors), errors[0])


def _provenance(book: Any) -> str | None:
    if _PROVENANCE not in book.sheetnames:
        return None
    rows = [row for row in _rows(book[_PROVENANCE]) if len(row) > 1]
    try:
        found = {key: json.loads("".join(parts)) for key, *parts in rows}
    except ValueError:
        return None
    return json.dumps(found) if "result_format" in found else None


def workbook_provenance(path: Path, name: str) -> str | None:
    with _opened(path, name) as (book, _):
        return _provenance(book)


def write_workbook(
    frames: Iterable[pl.DataFrame], file: IO[bytes], provenance: dict[str, Any], scratch: Path
) -> None:
    """Rows beyond a sheet's capacity go on in `scores 2`, and so on."""
    import xlsxwriter

    options = {"constant_memory": True, "tmpdir": str(scratch), "use_zip64": True}
    book = xlsxwriter.Workbook(file, options)
    sheet, filled, cut = None, 0, 0

    def new_sheet(columns: list[str]) -> Any:
        count = len(book.worksheets())
        added = book.add_worksheet(f"scores {count + 1}" if count else "scores")
        added.freeze_panes(1, 0)
        for column, title in enumerate(columns):
            added.write_string(0, column, title)
        return added

    for frame in frames:
        sheet = sheet or new_sheet(frame.columns)
        for row in flatten(frame).iter_rows():
            if filled == SHEET_ROWS:
                sheet, filled = new_sheet(frame.columns), 0
            filled += 1
            for column, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(filled, column, value)
                elif isinstance(value, int | float) and abs(value) < 1e15:  # Excel keeps 15 digits
                    sheet.write_number(filled, column, value)
                elif value is not None:
                    text = str(value)
                    cut += len(text) > _CELL_CHARACTERS
                    if text.startswith("<r>") and text.endswith("</r>"):
                        # xlsxwriter would pass this on as its own markup for rich text
                        sheet.write_rich_string(filled, column, text[:1], text[1:2], text[2:])
                    else:
                        sheet.write_string(filled, column, text)
    notes = book.add_worksheet(_PROVENANCE)
    for number, (key, value) in enumerate(provenance.items()):
        written = json.dumps(value, ensure_ascii=False)
        notes.write_string(number, 0, key)
        for column, start in enumerate(range(0, len(written), _CELL_CHARACTERS), 1):
            notes.write_string(number, column, written[start : start + _CELL_CHARACTERS])
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    if cut:
        _log.warning("%d cells were cut to Excel's limit of 32,767 characters", cut)
