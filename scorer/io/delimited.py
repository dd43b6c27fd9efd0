"""CSV and TSV. A malformed record costs one row, and reading goes on with the next line."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pairscore.errors import PairscoreError
from pairscore.io.chunk import MAX_ROW, Chunk
from pairscore.io.grid import any_header, grid_frame, header_at, stimulus_header
from pairscore.io.text import Text
from pairscore.settings import Dialect, Layout
from pairscore.stimuli.columns import plain_name

_DELIMITERS = (",", "\t", ";", "|")
_NO_DELIMITER = "\x1f"  # for a single column, where a comma is part of the sentence
_BAD_QUOTES = "unbalanced quotation marks; see --quotes"
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Shape:
    """How a delimited file is laid out."""

    header: list[str]
    header_line: int  # from 1
    delimiter: str
    padded: bool  # a space follows each delimiter
    known: int  # how many of the header's names are ours
    fields: int  # in most rows, where some writers add empty ones
    literal: bool = False  # quotation marks are text
    trusted: bool = False  # the user says that they wrap cells


@dataclass(frozen=True)
class _Records:
    rows: list[list[str]]
    lines: list[int]
    faults: dict[int, str]
    first: int  # the number of raw[0]
    raw: list[str]


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "), [])


def find_shape(text: Text, dialect: Dialect, layout: Layout | None, usual: str) -> Shape | None:
    """The header and delimiter, or None for a blank file. `usual` is the extension's delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    lines = text.head()
    candidates = [dialect.delimiter] if dialect.delimiter else dict.fromkeys((usual, *_DELIMITERS))
    grids = {mark: [_split(line, mark) for line in lines] for mark in candidates}
    found = {mark: stimulus_header(grid, layout or Layout()) for mark, grid in grids.items()}
    named = {mark: hit for mark, hit in found.items() if hit}
    place: int | None
    if named and layout:
        delimiter = max(named, key=lambda mark: (named[mark][1], -named[mark][0]))
        place, known = named[delimiter]
    else:
        delimiter = max(grids, key=lambda mark: _regularity(grids[mark]))
        place, known = any_header(grids[delimiter]), 0
    if place is None:
        return None
    header, line = header_at(grids[delimiter], place), lines[place]
    widths = Counter(len(row) for row in grids[delimiter][place:] if row)
    if len(header) == 1 and not dialect.delimiter:
        delimiter = _NO_DELIMITER
    padded = len(header) > 1 and line.count(f"{delimiter} ") >= len(header) - 1
    return Shape(header, place + 1, delimiter, padded, known, widths.most_common(1)[0][0])


def _regularity(grid: list[list[str]]) -> int:
    """How many rows have the commonest width above 1, if the first such row is near the top."""
    widths = [len(row) for row in grid if row]
    width, count = next(iter(Counter(w for w in widths if w > 1).most_common(1)), (0, 0))
    return count if 2 * count > len(widths) or widths[:1] == [width] else 0


def settle_quotes(text: Text, shape: Shape, dialect: Dialect, tabbed: bool) -> Shape:
    """Whether quotation marks wrap cells or are text. Tab-separated files are written both ways."""
    if dialect.quotes or not (tabbed or shape.delimiter == "\t"):
        return replace(shape, literal=dialect.quotes == "literal", trusted=dialect.quotes == "csv")
    with text.stream() as stream:
        if not any('"' in block for block in iter(lambda: stream.read(MAX_ROW), "")):
            return shape
    if text.head()[shape.header_line - 1].rstrip().endswith('"'):
        return shape
    seen, first, rows = _quote_evidence(text, shape)
    if seen["escaped"] > 10 * seen["unbalanced"]:
        return shape
    if seen["unbalanced"] > 10 * seen["escaped"]:
        return replace(shape, literal=True)
    if not seen["escaped"]:
        # Writers that quote do so for a reason: an inner mark, or (Excel) a comma; or always.
        excel = seen["wrapped comma"] and not seen["wrapped"] and not seen["bare comma"]
        always = seen["wrapped comma"] + seen["wrapped"] >= rows
        if seen["bare mark"] or not (excel or always):
            return replace(shape, literal=True)
    raise PairscoreError(
        f"{text.name}, line {first}: the quotation marks may wrap the cell or belong to the "
        "sentence. Add --quotes csv to remove them, or --quotes literal to score them"
    )


def _quote_evidence(text: Text, shape: Shape) -> tuple[Counter[str], int, int]:
    """Counts of each use of quotation marks, the first line that has any, and the row count."""
    seen: Counter[str] = Counter()
    first = rows = 0
    for records in _records(text, shape):
        rows += len(records.rows)
        for number, row in zip(records.lines, records.rows, strict=True):
            line = records.raw[number - records.first]
            if '"' not in line:
                seen["bare comma"] += "," in line
                continue
            first = first or number
            written = line.split(shape.delimiter)
            if number in records.faults:
                seen["unbalanced"] += len(written) == len(shape.header)
            elif len(written) != len(row):
                seen["escaped"] += 1
            else:
                seen.update(map(_use_of_quotes, written, row))
    return seen, first, rows


def _use_of_quotes(written: str, cell: str) -> str:
    if not written.lstrip(" ").startswith('"') or written == cell:
        return "bare mark" if '"' in cell else "bare comma" if "," in cell else "bare"
    if '"' in cell or "\n" in cell or not cell:
        return "escaped"
    return "wrapped comma" if "," in cell else "wrapped"


def delimited_chunks(text: Text, shape: Shape) -> Iterator[Chunk]:
    for records in _records(text, shape):
        frame = grid_frame(shape.header, records.rows, text.name)
        yield Chunk.of(frame, records.lines, records.faults)


def report_skipped(text: Text, shape: Shape) -> None:
    if skipped := sum(bool(line.strip(" \t,;")) for line in text.head()[: shape.header_line - 1]):
        message = "%s: the header is on line %d; the %d line(s) of text above it are skipped"
        _log.info(message, text.name, shape.header_line, skipped)


def _records(text: Text, shape: Shape) -> Iterator[_Records]:
    """The records below the header, a block at a time."""
    waiting: list[str] = []  # the lines of a quoted cell that runs on into the next block
    damaged: dict[int, str] = {}
    start = shape.header_line + 1
    for first, lines, faults in text.blocks():
        waiting += lines[max(start + len(waiting) - first, 0) :]
        damaged = {n: why for n, why in damaged.items() if n >= start} | faults
        records, used = _parse(waiting, start, damaged, shape, last=False)
        yield records
        waiting, start = waiting[used:], start + used
    if waiting:
        yield _parse(waiting, start, damaged, shape, last=True)[0]


def _parse(
    raw: list[str], first: int, damaged: dict[int, str], shape: Shape, last: bool
) -> tuple[_Records, int]:
    """The records of these lines, and how many lines they took."""
    found = _Records([], [], {}, first, raw)
    width, at = len(shape.header), 0
    while at < len(raw):
        origin = at
        reader = csv.reader(
            (raw[place] + "\n" for place in range(origin, len(raw))),
            delimiter=shape.delimiter,
            quoting=csv.QUOTE_NONE if shape.literal else csv.QUOTE_MINIMAL,
            skipinitialspace=shape.padded,
            strict=True,
        )
        try:
            for row in reader:
                end = origin + reader.line_num
                if end > at + 1 and (len(row) < width or _swallows_rows(raw[at:end], shape)):
                    break
                if len(row) != width or not row[0].strip() or row[0] == shape.header[0]:
                    _add_unusual(found, row, at, shape)
                else:
                    found.rows.append(row)
                    found.lines.append(first + at)
                if damaged:
                    for number in damaged.keys() & range(first + at, first + end):
                        found.faults[first + at] = damaged[number]
                at = end
        except csv.Error as error:
            if "end of data" in str(error) and not last and sum(map(len, raw[at:])) < MAX_ROW:
                break
        if at < len(raw):
            found.rows.append(raw[at].split(shape.delimiter, width - 1))
            found.lines.append(first + at)
            found.faults[first + at] = _BAD_QUOTES
            at += 1
    return found, at


def _swallows_rows(lines: list[str], shape: Shape) -> bool:
    """Whether a cell of several lines is really whole rows between two stray quotation marks."""
    if shape.trusted:
        return False
    marks = len(shape.header) - 1
    convincing = marks > 1 or shape.delimiter == "\t" or len(lines) > 2
    # A comma before a space is prose, unless the file writes its delimiters so.
    prose = "" if shape.padded or shape.delimiter == "\t" else "(?! )"
    mark = re.compile(re.escape(shape.delimiter) + prose)
    counts = [len(mark.findall(line)) for line in lines if line.strip()]
    return marks > 0 and convincing and min(counts) >= marks and set(counts[1:-1]) <= {marks}


def _add_unusual(found: _Records, row: list[str], at: int, shape: Shape) -> None:
    """A row that may be blank, a repeated header, or of the wrong width."""
    header, number = shape.header, found.first + at
    width = len(header)
    if not "".join(row).strip() and not (width == 1 and found.raw[at] == '""'):
        return
    if width > 1 and len(row) == width and all(map(_same_name, row, header)):
        return
    # A spare empty field in this row alone may be the last column, moved by a sentence's comma.
    moved = shape.delimiter in ",;" and len(row) > max(width, shape.fields)
    if moved or "".join(row[width:]).strip() or "".join(header[len(row) :]).strip():
        found.faults[number] = f"{len(row)} fields where the header has {width}"
    found.rows.append(row[:width])
    found.lines.append(number)


def _same_name(cell: str, title: str) -> bool:
    return plain_name(cell) == plain_name(title)
