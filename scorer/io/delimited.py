"""CSV and TSV. A malformed record costs one row, and reading goes on with the next line."""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from pairscore.io import native
from pairscore.io.block import MAX_ROW, Block, block_slices
from pairscore.io.grid import BLANK, grid_frame, titled
from pairscore.io.shape import Shape
from pairscore.io.text import Lines, Text
from pairscore.names import plain_name

_BAD_QUOTES = "unbalanced quotation marks; see --quotes"
_DOUBTFUL = (
    "the quoted cell on line {line} runs over several lines, which are read as one row. If they "
    "are rows and the marks are text, add --quotes literal; --quotes csv confirms the cell"
)


@dataclass(frozen=True)
class Records:
    """The records that were made of some lines."""

    raw: list[str]
    first: int  # the number of raw[0]
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # on which each row begins
    faults: dict[int, str] = field(default_factory=dict)  # by line
    doubtful: list[int] = field(default_factory=list)  # lines whose record may be several rows


class _Malformed(NamedTuple):
    """Places in `Records.raw`."""

    start: int
    last: int  # the line on which the record ended, or showed its fault
    unclosed: bool  # the lines ran out inside a quoted cell


def delimited_blocks(text: Text, shape: Shape) -> Iterator[Block]:
    """At least one block, so that a header alone gives its columns."""
    parser = _Parser(shape)
    warned = any_block = False
    for lines in _then_nothing(text.blocks(shape.body_line)):
        if lines and not parser.waiting and (clean := _clean_block(lines, shape, text.name)):
            any_block = True
            yield clean
            continue
        records = parser.parse(lines)
        if records.doubtful and not warned:
            warned = True
            text.file.notice(logging.WARNING, _DOUBTFUL.format(line=records.doubtful[0]))
        if records.rows or not (lines or any_block):
            any_block = True
            for rows in block_slices(len(records.rows), len(shape.header)):
                frame = grid_frame(shape.header, records.rows[rows], text.name)
                yield Block.of(frame, records.lines[rows], records.faults)


def read_records(text: Text, shape: Shape) -> Iterator[Records]:
    """The records below the header, a block at a time, without the fast path."""
    return map(_Parser(shape).parse, _then_nothing(text.blocks(shape.body_line)))


def _then_nothing(blocks: Iterator[Lines]) -> Iterator[Lines | None]:
    yield from blocks
    yield None


def _clean_block(lines: Lines, shape: Shape, name: str) -> Block | None:
    """The lines by the fast path, if each is an ordinary row."""
    width = len(shape.header)
    if len(lines.text) < native.SMALLEST or lines.faults or shape.padded:
        return None
    columns = native.csv_columns(lines.text, shape.delimiter, width, shape.literal)
    if columns is None or len(columns[0]) != lines.count:
        return None
    # Blank rows and repeated headers are left to the careful parser.
    blank = pl.repeat(True, lines.count, eager=True)
    for column in columns:
        blank &= column.str.contains(BLANK).fill_null(True)
        if not blank.any():
            break
    named = _first_titled(shape)
    if blank.any() or (columns[named] == shape.header[named]).any():
        return None
    return Block.consecutive(titled(shape.header, columns, name), lines.first)


class _Parser:
    """Lines to records. It holds back the lines of a quoted cell that runs into the next block."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.waiting: list[str] = []
        self._first = shape.body_line  # the number of waiting[0]
        self._damaged: dict[int, str] = {}

    def parse(self, lines: Lines | None) -> Records:
        """None stands for the end of the file."""
        if lines is not None:
            if not self.waiting:
                self._first, self._damaged = lines.first, {}
            self.waiting += lines.split()
            self._damaged |= lines.faults
        found = Records(self.waiting, self._first)
        at, end = 0, len(found.raw)
        while malformed := self._add_sound(found, at, end):
            at = malformed.start
            if malformed.unclosed and lines and sum(map(len, found.raw[at:])) <= MAX_ROW:
                break
            at = self._add_stray(found, malformed)
        else:
            at = end
        self.waiting, self._first = found.raw[at:], self._first + at
        return found

    def _add_sound(self, found: Records, start: int, end: int) -> _Malformed | None:
        """Add the records of raw[start:end], as far as the first malformed one."""
        shape, raw, at = self.shape, found.raw, start
        width = len(shape.header)
        named = _first_titled(shape)
        reader = csv.reader(
            (raw[place] + "\n" for place in range(start, end)),
            delimiter=shape.delimiter,
            quoting=csv.QUOTE_NONE if shape.literal else csv.QUOTE_MINIMAL,
            skipinitialspace=shape.padded,
            strict=True,
        )
        try:
            for row in reader:
                stop = start + reader.line_num
                if stop > at + 1:
                    if len(row) < width or _surely_rows(raw[at:stop], shape):
                        return _Malformed(at, stop - 1, unclosed=False)
                    if _could_be_rows(raw[at:stop], shape):
                        found.doubtful.append(found.first + at)
                key = row[named] if len(row) == width else ""
                if not key.strip() or key == shape.header[named]:
                    _add_unusual(found, row, at, shape)
                else:
                    found.rows.append(row)
                    found.lines.append(found.first + at)
                if self._damaged:
                    numbers = range(found.first + at, found.first + stop)
                    for number in self._damaged.keys() & numbers:
                        found.faults[found.first + at] = self._damaged[number]
                at = stop
        except csv.Error as error:
            return _Malformed(at, start + reader.line_num - 1, "end of data" in str(error))
        return None

    def _add_stray(self, found: Records, malformed: _Malformed) -> int:
        """Give a malformed record's first line a fault. Returns the place at which to go on.

        The lines inside it are read one by one. A cell that one of them left open would run to the
        same end, and following each that far would take quadratic time.
        """
        delimiter, width = self.shape.delimiter, len(self.shape.header)
        resume = max(malformed.last, malformed.start + 1)
        for at in range(malformed.start, resume):
            if at == malformed.start or self._add_sound(found, at, at + 1):
                found.rows.append(found.raw[at].split(delimiter, width - 1))
                found.lines.append(found.first + at)
                found.faults[found.first + at] = _BAD_QUOTES
        return resume


def _first_titled(shape: Shape) -> int:
    return next((place for place, title in enumerate(shape.header) if title.strip()), 0)


def _delimiter_counts(lines: list[str], shape: Shape) -> list[int]:
    # A comma before a space is prose, unless the file writes its delimiters so.
    prose = "" if shape.padded or shape.delimiter == "\t" else "(?! )"
    mark = re.compile(re.escape(shape.delimiter) + prose)
    return [len(mark.findall(line)) for line in lines if line.strip()]


def _could_be_rows(lines: list[str], shape: Shape) -> bool:
    """Whether each line of a record has enough delimiters to be a row of its own."""
    return not shape.trusted and min(_delimiter_counts(lines, shape)) >= len(shape.header) - 1


def _surely_rows(lines: list[str], shape: Shape) -> bool:
    """Whether a record of several lines is really whole rows between two stray quotation marks."""
    marks = len(shape.header) - 1
    convincing = marks > 1 or shape.delimiter == "\t" or len(lines) > 2
    if not (marks and convincing and _could_be_rows(lines, shape)):
        return False
    return set(_delimiter_counts(lines, shape)[1:-1]) <= {marks}


def _add_unusual(found: Records, row: list[str], at: int, shape: Shape) -> None:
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
