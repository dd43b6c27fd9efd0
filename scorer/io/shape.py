"""How a delimited file is laid out: its delimiter and its header."""

import csv
import logging
import re
from collections import Counter
from dataclasses import dataclass

from pairscore.errors import PairscoreError
from pairscore.io.block import MAX_ROW
from pairscore.io.header import Header, HeaderHint, any_header, hinted_header, titles_at
from pairscore.io.text import DAMAGE, Text
from pairscore.settings import Dialect

_DELIMITERS = (",", "\t", ";", "|")
NO_DELIMITER = "\x1f"  # for a single column, where a comma is part of the sentence
_SPACED_NAMES = re.compile(r'"[\w.]+"( "[\w.]+")+')  # the header of R's write.table


@dataclass(frozen=True)
class Shape:
    header: list[str]
    header_line: int  # from 1; 0 if the user named the columns
    body_line: int  # the first below the header
    delimiter: str
    padded: bool  # a space follows each delimiter
    known: int  # how many of the header's names the hint knows
    fields: int  # in most rows, where some writers add empty ones
    literal: bool = False  # quotation marks are text
    trusted: bool = False  # the user says that they wrap cells


@dataclass(frozen=True)
class _Head:
    """The first records of a file, under one delimiter."""

    rows: list[list[str]]
    starts: list[int]  # the line of each, from 0, and the line after the last

    @staticmethod
    def of(lines: list[str], delimiter: str, literal: bool) -> "_Head":
        head = _Head([], [0])
        while (start := head.starts[-1]) < len(lines):
            row, taken = _record(lines[start : start + 1 if literal else None], delimiter)
            head.rows.append(row)
            head.starts.append(start + taken)
        return head

    def usual_width(self, start: int = 0) -> int:
        widths = Counter(len(row) for row in self.rows[start:] if row)
        return widths.most_common(1)[0][0] if widths else 0


def _record(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """The first record, and how many lines it takes. If it is malformed, the first line."""
    spaces = delimiter != " "
    whole = (line + "\n" for line in lines)
    reader = csv.reader(whole, delimiter=delimiter, skipinitialspace=spaces, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return next(csv.reader(lines[:1], delimiter=delimiter, skipinitialspace=spaces), []), 1


def find_shape(text: Text, dialect: Dialect, hint: HeaderHint, usual: str) -> Shape | None:
    """None for a blank file. `usual` is the delimiter that the extension suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    if not any(map(str.strip, text.head)):
        return None
    marks = [usual, *_DELIMITERS, *([" "] if _SPACED_NAMES.fullmatch(text.head[0]) else [])]
    heads = {
        mark: _Head.of(text.head, mark, literal=dialect.quotes == "literal")
        for mark in dict.fromkeys([dialect.delimiter] if dialect.delimiter else marks)
    }
    if hint.names:
        return _headerless(text, heads, dialect, hint)
    delimiter, found = _choose(heads, hint)
    if found is None:
        return None
    head = heads[delimiter]
    header, line = titles_at(head.rows, found.place, hint), text.head[head.starts[found.place]]
    if _has_row_names(head, found.place, text.head):
        header = ["", *header]
    if len(header) == 1 and not dialect.delimiter:
        delimiter = NO_DELIMITER
    return Shape(
        header=header,
        header_line=head.starts[found.place] + 1,
        body_line=head.starts[found.place + 1] + 1,
        delimiter=delimiter,
        padded=len(header) > 1 and line.count(f"{delimiter} ") >= len(header) - 1,
        known=found.score,
        fields=head.usual_width(found.place),
    )


def _choose(heads: dict[str, _Head], hint: HeaderHint) -> tuple[str, Header | None]:
    """The delimiter under which a row names the wanted columns, or else the most regular one."""
    found = {mark: hinted_header(head.rows, hint) for mark, head in heads.items()}
    if named := {mark: header for mark, header in found.items() if header}:
        best = max(named, key=lambda mark: (named[mark].score, -named[mark].place))
        return best, named[best]
    best = max(heads, key=lambda mark: _regularity(heads[mark].rows))
    return best, any_header(heads[best].rows)


def _regularity(rows: list[list[str]]) -> int:
    """How many rows have the commonest width above 1, if the first such row is near the top."""
    widths = [len(row) for row in rows if row]
    width, count = next(iter(Counter(w for w in widths if w > 1).most_common(1)), (0, 0))
    return count if 2 * count > len(widths) or widths[:1] == [width] else 0


def _has_row_names(head: _Head, place: int, lines: list[str]) -> bool:
    """R's write.table begins each row with a quoted name, and leaves its title out."""
    written = [lines[start] for start in head.starts[place:-1] if lines[start]]
    quoted_names = all(re.match(r'"\d+"', line) for line in written[1:])
    one_more = head.usual_width(place + 1) == len(head.rows[place]) + 1
    return one_more and written[0].startswith('"') and quoted_names


def _headerless(text: Text, heads: dict[str, _Head], dialect: Dialect, hint: HeaderHint) -> Shape:
    width = len(hint.names)
    best = max(heads, key=lambda mark: sum(len(row) == width for row in heads[mark].rows))
    head = heads[best]
    if width == 1 and not dialect.delimiter and heads["\t"].usual_width() == 1:
        best = NO_DELIMITER
    elif width == 1 or head.usual_width() != width:
        found = max(other.usual_width() for other in heads.values())
        if found != width:
            raise PairscoreError(
                f"{text.name}: --columns names {width} column(s), and most rows have {found}. "
                "Name them all, or see --delimiter"
            )
    first = next(row for row in head.rows if row)
    if hint.score(first):
        message = f"--columns makes the first row data, though it looks like a header: {first}"
        text.file.notice(logging.WARNING, message)
    return Shape(list(hint.names), 0, 1, best, padded=False, known=width, fields=width)


def check_header(text: Text, shape: Shape) -> None:
    """Refuse a header that cannot be decoded, and say what is skipped above it."""
    if any(DAMAGE in title for title in shape.header):
        raise PairscoreError(
            f"{text.name}, line {shape.header_line}: the header is not {text.encoding}; "
            "name the --encoding"
        )
    above = text.head[: max(shape.header_line - 1, 0)]
    if skipped := sum(bool(line.strip(" \t,;")) for line in above):
        message = f"the header is on line {shape.header_line}; "
        message += f"the {skipped} line(s) of text above it are skipped"
        text.file.notice(logging.INFO, message)
