"""Reads columns, numbers and identifiers as people and spreadsheets write them."""

from collections.abc import Iterable

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import values
from pairscore.io.values import is_missing as is_missing
from pairscore.names import plain_name
from pairscore.stimuli.headers import nested_column

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
ACCEPTABILITY = {
    **_TRUTHS,
    **dict.fromkeys(("yes", "good", "acceptable", "grammatical"), True),
    **dict.fromkeys(("no", "bad", "unacceptable", "ungrammatical"), False),
}
_SHIELD = "\N{WORD JOINER}"


def shielded(column: str) -> str:
    """Prefix a name that begins with `_`, `*` or `^` with U+2060.

    It then cannot clash with a work column, nor be read by polars as a pattern.
    """
    return _SHIELD + column if column.startswith(("_", "*", "^")) else column


def with_shields(frame: pl.DataFrame, wanted: Iterable[str]) -> pl.DataFrame:
    """Shield a user's table, with a column for each `wanted` name `a.b` of a nested field."""
    nested = (nested_column(frame, name) for name in set(wanted) - set(frame.columns))
    columns = [*frame, *(column for column in nested if column is not None)]
    return pl.DataFrame([column.alias(shielded(column.name)) for column in columns])


def users(columns: Iterable[str]) -> list[str]:
    """List the columns that came with a table, without our work columns."""
    return [name for name in columns if not name.startswith("_")]


def unshielded(column: str) -> str:
    """Give the column's name as the user wrote it."""
    return column.removeprefix(_SHIELD)


def listing(names: Iterable[object]) -> str:
    """List names for a message."""
    shown = [unshielded(str(name))[:40] for name in names]
    return ", ".join(shown[:30]) + (", ..." if len(shown) > 30 else "") or "none"


def match(wanted: str, names: Iterable[str]) -> str | None:
    """Find `wanted` among the names: exactly, or else ignoring case and spacing."""
    names = list(names)
    for exact in (shielded(wanted), wanted):
        if exact in names:
            return exact
    plain = plain_name(unshielded(wanted))
    close = [name for name in names if plain_name(unshielded(name)) == plain]
    return close[0] if len(close) == 1 else None


def require(wanted: str, names: Iterable[str], kind: str, where: str) -> str:
    """Find a name as `match` does, or raise an error that lists the names."""
    names = list(names)
    if (found := match(wanted, names)) is None:
        raise PairscoreError(f"there is no {kind} {wanted!r} in {where}. Found: {listing(names)}")
    return found


def refuse(cells: pl.Series, faulty: pl.Series, source: str, why: str) -> None:
    """Raise an error about the first faulty cell, if there is one."""
    if faulty.any():
        row = faulty.arg_true()[0]
        raise PairscoreError(
            f"{source}, data row {row + 1}: {unshielded(cells.name)} is {cells[row]!r:.40}{why}"
        )


def _trimmed(cells: pl.Series, source: str) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise PairscoreError(f"{source}: the column {cells.name!r} holds {cells.dtype}, not values")
    return cells.cast(pl.String).str.strip_chars()


def labels(cells: pl.Series, source: str) -> pl.Series:
    """Read trimmed text, null where blank."""
    return _trimmed(cells, source).replace("", None)


def join_key(cells: pl.Series, source: str) -> pl.Series:
    """Make the text under which 7, "07" and 7.0 meet, as do full-width and half-width forms."""
    text = labels(cells, source).str.normalize("NFKC")
    return text.str.replace(r"^0*(\d+)(?:[.,]0+)?$", "${1}")


def numbers(cells: pl.Series, source: str) -> pl.Series:
    """Read Float64, null where missing or infinite. A cell that is no number is an error."""
    read = values.numbers(cells, lambda row: f"{source}, data row {row + 1}")
    return read.set(~read.is_finite().fill_null(True), None)


def truths(cells: pl.Series, source: str) -> pl.Series:
    """Read true or false, null where missing."""
    if cells.dtype == pl.Boolean:
        return cells
    return _yes_or_no(cells, _TRUTHS, source, ", not true or false")


def acceptability(cells: pl.Series, source: str) -> pl.Series:
    """Read whether each label says that its sentence is acceptable; null where missing."""
    why = ". A label is 1 for acceptable or 0 for not; graded judgments are for --ratings"
    return _yes_or_no(cells, ACCEPTABILITY, source, why)


def _yes_or_no(cells: pl.Series, known: dict[str, bool], source: str, why: str) -> pl.Series:
    text = join_key(cells, source).str.to_lowercase()
    read = text.replace_strict(known, default=None, return_dtype=pl.Boolean)
    refuse(cells, read.is_null() & ~is_missing(text), source, why)
    return read
