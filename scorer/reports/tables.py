"""A table of results, and its forms as plain text, Markdown, LaTeX and CSV."""

import math
import re
import textwrap
import unicodedata
from dataclasses import dataclass
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.reports.latex import latex_table

_P_VALUES = ("p", "p_holm")
# An underscore inside a word is no markup, nor is a bracket that opens no link.
_MARKDOWN = re.compile(r"[\\`*|<>&~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])")


@dataclass(frozen=True)
class Table:
    """A titled frame. `name` is the stem of its files.

    Columns `x`, `x_low` and `x_high` are shown as one, `x [low, high]`, and a null float as
    `missing`. CSV keeps every column and digit.
    """

    name: str
    title: str
    frame: pl.DataFrame
    note: str = ""
    digits: int = 3
    missing: str = "undefined"

    def cells(self) -> tuple[list[str], list[list[str]], list[bool]]:
        """The header, the rows as text, and which columns hold numbers."""
        schema = self.frame.schema
        ranged = {name for name in schema if f"{name}_low" in schema and f"{name}_high" in schema}
        bounds = {f"{name}_{side}" for name in ranged for side in ("low", "high")}
        header = [name for name in schema if name not in bounds]
        rows = [
            [self._cell(row, name, name in ranged) for name in header]
            for row in self.frame.iter_rows(named=True)
        ]
        return header, rows, [schema[name].is_numeric() or name in ranged for name in header]

    def _cell(self, row: dict[str, Any], name: str, ranged: bool) -> str:
        value = row[name]
        if value is None or value != value:
            return self.missing if ranged or self.frame.schema[name].is_float() else ""
        if not isinstance(value, float):
            return one_line(str(value))
        if name in _P_VALUES:
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        if ranged and None not in (low := row[f"{name}_low"], high := row[f"{name}_high"]):
            return f"{self._number(value)} [{self._number(low)}, {self._number(high)}]"
        return self._number(value)

    def _number(self, value: float) -> str:
        return f"{value:z.{self.digits}f}" if math.isfinite(value) else str(value)

    def render(self, form: str) -> str:
        """The table as `text`, `md`, `tex` or `csv`."""
        writers = {"text": _text, "md": _markdown, "tex": _latex, "csv": _csv}
        if form not in writers:
            raise PairscoreError(f"a table's format is one of {', '.join(writers)}, not {form!r}")
        return writers[form](self)


def one_line(text: str) -> str:
    """The text with a space for each run of line breaks and control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def display_width(text: str) -> int:
    """Columns that the text takes in a terminal."""
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _aligned(rows: list[list[str]], numeric: list[bool]) -> list[list[str]]:
    widths = [max(3, *map(display_width, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, width: int, right: bool) -> str:
        space = " " * (width - display_width(cell))
        return space + cell if right else cell + space

    return [list(map(pad, row, widths, numeric)) for row in rows]


def _text(table: Table) -> str:
    header, rows, numeric = table.cells()
    top, *body = _aligned([header, *rows], numeric)
    lines = ["  ".join(row).rstrip() for row in (top, ["-" * display_width(c) for c in top], *body)]
    return "\n".join(filter(None, [table.title, *lines, textwrap.fill(table.note, 100)])) + "\n"


def escape_markdown(text: str) -> str:
    """Text that Markdown shows as it is."""
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def _markdown(table: Table) -> str:
    header, rows, numeric = table.cells()
    top, *body = _aligned([list(map(escape_markdown, row)) for row in (header, *rows)], numeric)
    rule = [
        "-" * (display_width(cell) - 1) + (":" if right else "-")
        for cell, right in zip(top, numeric, strict=True)
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (top, rule, *body))
    parts = [f"**{escape_markdown(table.title)}**", grid, escape_markdown(table.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex(table: Table) -> str:
    header, rows, numeric = table.cells()
    header, *rows = ([one_line(cell) for cell in row] for row in (header, *rows))
    return latex_table(one_line(table.title), one_line(table.note), header, rows, numeric)


def _csv(table: Table) -> str:
    return table.frame.write_csv()
