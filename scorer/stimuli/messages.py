"""Contexts that are dialogues: lists of `{role, content}` messages, as structs or written out."""

import ast
import json
import warnings

import polars as pl

_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3})*"'
_MESSAGE = rf'\s*\{{\s*"role"\s*:\s*{_STRING}\s*,\s*"content"\s*:\s*{_STRING}\s*\}}\s*'
_PLAIN_JSON = rf"^\s*\[{_MESSAGE}(?:,{_MESSAGE})*\]\s*$"
_OPENS_LIKE_MESSAGES = r"""^\s*\[\s*\{\s*["']"""


def as_messages(cells: pl.Series) -> pl.Series:
    """The JSON text of each cell that holds messages, and null for every other cell."""
    if isinstance(cells.dtype, pl.List) and isinstance(cells.dtype.inner, pl.Struct):
        cells = "[" + cells.list.eval(pl.element().struct.json_encode()).list.join(",") + "]"
    nulls = pl.Series(cells.name, dtype=pl.String).extend_constant(None, len(cells))
    if cells.dtype != pl.String:
        return nulls
    candidates = cells.str.contains(_OPENS_LIKE_MESSAGES).fill_null(False)
    if not candidates.any():
        return nulls
    plain = cells.str.contains(_PLAIN_JSON).fill_null(False)
    others = cells.filter(candidates & ~plain).unique()
    parsed = pl.Series([_parse(cell) for cell in others], dtype=pl.String)
    rewritten = cells.replace_strict(others, parsed, default=None, return_dtype=pl.String)
    return cells.zip_with(plain, rewritten)


def _parse(cell: str) -> str | None:
    """For messages with other keys, in another order, or as Python prints them."""
    try:
        try:
            messages = json.loads(cell)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                messages = ast.literal_eval(cell.strip())
        if not all(isinstance(turn[key], str) for turn in messages for key in ("role", "content")):
            return None
        # A column of structs gives every message the keys of all, with nulls.
        turns = [{key: v for key, v in turn.items() if v is not None} for turn in messages]
        return json.dumps(turns, ensure_ascii=False).encode().decode()
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        return None
