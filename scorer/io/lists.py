"""Lists of strings, also where a program wrote them into a cell of text."""

import ast
import json
import re
import warnings

import polars as pl

STRINGS = pl.List(pl.String)
_ELEMENT = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|null|None"""
_LIST = re.compile(rf"\s*\[\s*(?:(?:{_ELEMENT})\s*+,?\s*+)*+\]\s*")


def is_list(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def as_lists(column: pl.Series) -> pl.Series:
    """Lists of strings, also where JSON or Python wrote them into a cell; null for other cells."""
    if is_list(column):
        return column
    if not column.str.contains(r"^\s*\[").any():
        return pl.Series(column.name, dtype=STRINGS).extend_constant(None, len(column))
    return pl.Series(column.name, [_parse_list(cell) for cell in column], dtype=STRINGS)


def _parse_list(cell: str | None) -> list[str | None] | None:
    if cell is None or not _LIST.fullmatch(cell):
        return None
    try:
        try:
            pieces = json.loads(cell)
        except ValueError:
            # One literal at a time: NumPy writes no commas, and Python would merge the strings.
            with warnings.catch_warnings(action="ignore"):
                found = re.findall(_ELEMENT, cell)
                pieces = [None if piece == "null" else ast.literal_eval(piece) for piece in found]
        "".join(filter(None, pieces)).encode()  # an escape may have made half a surrogate pair
    except (ValueError, SyntaxError):
        return None
    return pieces
