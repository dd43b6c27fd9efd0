"""Makes each row's context from a recipe's columns: text, a list of sentences, or a dialogue."""

import ast
import json
import warnings

import polars as pl

from pairscore.io.values import JSON_STRING, as_lists, is_list
from pairscore.stimuli import tidy
from pairscore.stimuli.cells import Cells, nulls, where
from pairscore.stimuli.join import join_texts, separators

_MESSAGE = rf'\{{ ?"role": ?{JSON_STRING}, ?"content": ?{JSON_STRING} ?\}}'
_PLAIN_MESSAGES = rf"^\[{_MESSAGE}(?:, ?{_MESSAGE})*\]$"
_OPENS_LIKE_MESSAGES = r"""^\s*\[\s*\{\s*["']"""


def contexts_of(cells: Cells, names: tuple[str, ...], separator: str | None) -> pl.DataFrame:
    """Make `_context`, `_messages` and `context_status` from these columns, in order."""
    count = cells.frame.height
    context, messages, status = nulls(count), nulls(count), cells.not_text(names, "context")
    filled = pl.zeros(count, pl.Int32, eager=True)  # how many of the row's cells hold something
    for name in names:
        column = cells.frame[name]
        if _holds_objects(column):
            written = "[" + column.list.eval(pl.element().struct.json_encode()).list.join(",") + "]"
            part = where(column.list.len() > 0, written)
            dialogue = _as_messages(part)
            why = f"a cell holds objects that are not messages of role and content: in {name!r}"
            status = status.fill_null(where(part.is_not_null() & dialogue.is_null(), why))
        else:
            part, doubts = _as_one_text(cells.text(name), separator), nulls(count)
            if not cells.verbatim:
                part, doubts = tidy.read_contexts(part, separator)
            part = where(part.str.contains(r"\S"), part)
            dialogue = _as_messages(part)
            status = status.fill_null(where(dialogue.is_null(), doubts))
        context, messages = _joined(context, part, separator), messages.fill_null(dialogue)
        filled += part.is_not_null()
    if not cells.verbatim:
        context = context.str.strip_chars_start()
    mixed = where(messages.is_not_null() & (filled > 1), "messages cannot join another context")
    return pl.DataFrame(
        {
            "_context": messages.fill_null(context),
            "_messages": messages,
            "context_status": status.fill_null(mixed),
        }
    )


def _holds_objects(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List) and isinstance(column.dtype.inner, pl.Struct)


def _as_one_text(cells: pl.Series, separator: str | None) -> pl.Series:
    """Join the lists in a column."""
    lists = as_lists(cells)
    if is_list(cells):
        return join_texts(lists, separator)
    if lists.count():
        return join_texts(lists, separator).zip_with(lists.is_not_null(), cells)
    return cells


def _joined(left: pl.Series, right: pl.Series, separator: str | None) -> pl.Series:
    if left.null_count() == len(left):
        return right
    both = left + separators(left, right, separator) + right
    return both.fill_null(left).fill_null(right)


def _as_messages(cells: pl.Series) -> pl.Series:
    """Give the JSON of each cell that holds a list of `{role, content}`, and null for others."""
    candidates = cells.str.contains(_OPENS_LIKE_MESSAGES).fill_null(False)
    if not candidates.any():
        return nulls(len(cells))
    plain = cells.str.contains(_PLAIN_MESSAGES).fill_null(False)
    others = cells.filter(candidates & ~plain).unique()
    with warnings.catch_warnings(action="ignore"):  # of Python escapes that mean nothing
        parsed = pl.Series([_parse_messages(cell) for cell in others], dtype=pl.String)
    rewritten = cells.replace_strict(others, parsed, default=None, return_dtype=pl.String)
    return cells.zip_with(plain, rewritten)


def _parse_messages(cell: str) -> str | None:
    """Read messages with other keys, in another order, or as Python prints them."""
    try:
        try:
            messages = json.loads(cell)
        except ValueError:
            messages = ast.literal_eval(cell.strip())
        if not all(isinstance(turn[key], str) for turn in messages for key in ("role", "content")):
            return None
        # A column of structs gives every message the keys of all, with nulls.
        turns = [{key: turn[key] for key in turn if turn[key] is not None} for turn in messages]
        # Encoding fails where an escape has made half a surrogate pair.
        return json.dumps(turns, ensure_ascii=False, separators=(",", ":")).encode().decode()
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        return None
