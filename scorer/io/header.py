"""Find a table's header among its first rows of cells, and name its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from pairscore.io.block import check_width
from pairscore.names import plain_name

HEAD_ROWS = 201  # the header must be among them
_LONGEST_NAME = 200
_DATUM = re.compile(r"\s*\d+\s*|.*[.。!?！？]\s*", re.DOTALL)  # a number or a sentence

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class HeaderHint:
    """What a caller knows of the columns that it wants. Names match as `plain_name` has them."""

    wanted: tuple[tuple[str, ...], ...] = ()  # a header has all the names of one of these groups
    optional: tuple[str, ...] = ()  # may stand in the header too, or in the row above it
    names: tuple[str, ...] = ()  # if given, the table has no header, and these are its columns
    is_result: bool = False  # quotation marks wrap its cells, even in TSV

    @cached_property
    def _groups(self) -> list[set[str]]:
        return [set(map(plain_name, group)) for group in self.wanted]

    @cached_property
    def known(self) -> set[str]:
        return set(map(plain_name, self.optional)).union(*self._groups)

    def score(self, cells: Sequence[str]) -> int:
        """Count the cells that name a known column, or give 0 if no wanted group is whole."""
        found = {plain_name(cell) for cell in cells if len(cell) < _LONGEST_NAME}
        return len(found & self.known) if any(map(found.issuperset, self._groups)) else 0


class Header(NamedTuple):
    place: int  # among the rows, from 0
    score: int  # under the hint; 0 if the row was chosen for its shape alone


def hinted_header(rows: Rows, hint: HeaderHint) -> Header | None:
    """Find the first row that names the wanted columns."""
    if not hint.wanted:
        return None

    def score(place: int) -> int:
        found = hint.score(rows[place])
        return 0 if found and place and _is_data(rows[place], rows[place - 1], hint) else found

    first = next(filter(score, range(len(rows))), None)
    if first is None:
        return None
    # A title, or a group name above the real header, may itself be "Sentence".
    best = max(range(first, min(first + 4, len(rows))), key=score)
    return Header(best, score(best))


def any_header(rows: Rows) -> Header | None:
    """Find the first row that spans the table, as a title or a note does not."""
    filled = list(map(_filled, rows))
    if not any(filled):
        return None
    usual = Counter(filter(None, filled)).most_common(1)[0][0]
    for place, (row, count) in enumerate(zip(rows, filled, strict=True)):
        unnamed_index = count > 0 and not row[0].strip()  # as pandas and R write it
        if count and 3 * (count + unnamed_index) > 2 * usual:
            return Header(place, 0)
    return None


def titles_at(rows: Rows, place: int, hint: HeaderHint) -> list[str]:
    """List a row's titles. In a header of two rows, an optional name may be above a blank."""
    upper = rows[place - 1] if place and _filled(rows[place - 1]) > 1 else ()
    optional = set(map(plain_name, hint.optional))
    titles = list(rows[place])
    for column, name in enumerate(upper):
        if plain_name(name) in optional and not "".join(titles[column : column + 1]).strip():
            titles += [""] * (column + 1 - len(titles))
            titles[column] = name
    return titles


def has_data(row: Sequence[str]) -> bool:
    return any(map(_DATUM.fullmatch, row))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(row: Sequence[str], above: Sequence[str], hint: HeaderHint) -> bool:
    """Tell whether a row with a cell such as "sentence" only continues the table above it."""
    others = [cell for cell in row if plain_name(cell) not in hint.known]
    return _filled(above) >= _filled(row) and has_data(others)


def titled(header: Sequence[str], columns: Sequence[pl.Series], name: str) -> pl.DataFrame:
    """Give the columns distinct titles. One without a title is kept unless it is empty."""
    kept: dict[str, pl.Series] = {}
    for place, column in enumerate(columns, 1):
        title = header[place - 1].strip() if place <= len(header) else ""
        if not title and not column.str.contains(r"\S").any():
            continue
        title = title or f"column_{place}"
        while title in kept:
            title += f"_{place}"
        check_width(len(kept) + 1, name)
        kept[title] = column
    return pl.DataFrame(kept)
