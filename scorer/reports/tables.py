"""A table of results, and its forms as plain text, Markdown, LaTeX and CSV."""

import math
import re
import textwrap
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
from tabulate import tabulate

from pairscore.errors import PairscoreError
from pairscore.io.write import csv_text
from pairscore.reports.latex import latex_table

_P_VALUES = ("p", "p_holm", "p_gg")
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
        """Give the header, the rows as text, and which columns hold numbers."""
        schema = self.frame.schema
        ranged = {name for name in schema if f"{name}_low" in schema and f"{name}_high" in schema}
        bounds = {f"{name}_{side}" for name in ranged for side in ("low", "high")}
        header = [name for name in schema if name not in bounds]
        rows = [
            [self._cell(row, name, name in ranged) for name in header]
            for row in self.frame.iter_rows(named=True)
        ]
        numeric = [schema[name].is_numeric() or name in ranged for name in header]
        return list(map(one_line, header)), rows, numeric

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

    def render(self, form: str, plain_csv: bool = False) -> str:
        """Write the table as `text`, `md`, `tex` or `csv`.

        Unless `plain_csv`, text that a spreadsheet would run as a formula gets a `'` before it.
        """
        if form == "csv":
            return csv_text(self.frame, plain_csv=plain_csv)
        header, rows, numeric = self.cells()
        if form == "tex":
            return latex_table(one_line(self.title), one_line(self.note), header, rows, numeric)
        sides = ["right" if right else "left" for right in numeric]
        grid = partial(tabulate, colalign=sides, disable_numparse=True)
        if form == "text":
            parts = [self.title, grid(rows, header), textwrap.fill(self.note, 100)]
            return "\n".join(filter(None, parts)) + "\n"
        if form == "md":
            header, *rows = (list(map(escape_markdown, row)) for row in (header, *rows))
            title, note = escape_markdown(self.title), escape_markdown(self.note)
            return f"**{title}**\n\n{grid(rows, header, 'pipe')}\n\n{note}".rstrip() + "\n"
        raise PairscoreError(f"a table's format is one of text, md, tex, csv, not {form!r}")


def one_line(text: str) -> str:
    """Put a space for each run of line breaks and control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def escape_markdown(text: str) -> str:
    """Escape text, so that Markdown shows it as it is."""
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))
