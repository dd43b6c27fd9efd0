"""Read results back, with their types and provenance."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from pairscore.columns import COLUMNS
from pairscore.errors import PairscoreError
from pairscore.io.block import Block
from pairscore.io.file import FilePath
from pairscore.io.header import HeaderHint
from pairscore.io.read import Input, open_input, open_inputs
from pairscore.io.record import Record
from pairscore.io.values import from_text, is_missing, numbers, to_text
from pairscore.names import plain_name
from pairscore.settings import Dialect

_SCORES = ("surprisal", "mean_surprisal", "logprob", "mean_logprob")
_HINT = HeaderHint(tuple((name,) for name in _SCORES), ("item", "condition"), is_result=True)
# For a table that has lost its record.
_OUR_TYPES: dict[str, Any] = {"_row": pl.Int64(), "correct": pl.Boolean()} | {
    name: pl.Int64() if column.type == "Int32" else getattr(pl, column.type)()
    for name, column in COLUMNS.items()
    if column.type != "String" and not column.is_list
}
# A column that only an option adds may be the user's own, with anything in it.
_ALWAYS_OURS = {name for name in _OUR_TYPES if name not in COLUMNS or not COLUMNS[name].added_by}


class Result(NamedTuple):
    name: str
    frame: pl.DataFrame
    provenance: dict[str, Any]  # empty if there is none


@contextlib.contextmanager
def open_results(
    path: FilePath, dialect: Dialect | None = None
) -> Iterator[tuple[Input, dict[str, Any]]]:
    """Open a result file whose blocks have their proper types, and give its provenance."""
    with open_input(path, dialect or Dialect(), _HINT) as source:
        yield _typed(source), _provenance(source)


def read_results(
    path: FilePath, dialect: Dialect | None = None
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Read the scores in any output format, and their provenance, which may be empty.

    The `dialect` applies only if another program has saved the file.
    """
    with open_results(path, dialect) as (source, provenance):
        return source.whole(), provenance


def read_each_result(path: FilePath, dialect: Dialect | None = None) -> list[Result]:
    """Read a result file, or each table of scores in an archive."""
    with open_inputs(path, dialect or Dialect(), _HINT) as sources:
        return [Result(each.name, _typed(each).whole(), _provenance(each)) for each in sources]


def _provenance(source: Input) -> dict[str, Any]:
    return source.record.provenance if source.record else {}


def _typed(source: Input) -> Input:
    # A result that has lost its record is taken to have been written with the defaults. One in a
    # typed format may come straight from `Scorer.score`, so it keeps its apostrophes.
    record = source.record or Record(escaped=source.untyped, abbreviated=True)
    if source.format in ("parquet", "arrow"):
        return replace(source, record=record)

    def blocks() -> Iterator[Block]:
        block = None
        for block in record.as_written(source.read(), source.name):
            source.require_sound(block)  # or a moved cell would be blamed on its column
            columns = {c.name: _restore(c, record, source, block.lines) for c in block.frame}
            yield replace(block, frame=pl.DataFrame(columns))
        if block is None and record.types:  # JSON Lines without a row has no names either
            schema = {name: dtype or pl.String() for name, dtype in record.types.items()}
            yield Block.consecutive(pl.DataFrame(schema=schema), 1)

    return replace(source, read=blocks, record=None)


def _restore(column: pl.Series, record: Record, source: Input, lines: pl.Series) -> pl.Series:
    """Give a column its type. One of the user's that does not fit the type stays as it is."""
    dtype = record.types.get(column.name, _OUR_TYPES.get(plain_name(column.name)))
    if dtype is None or column.dtype == dtype:
        return column
    if column.null_count() == len(column):
        return pl.Series(dtype=dtype).extend_constant(None, len(column))
    text = to_text(column)
    typed = from_text(text, dtype)
    if typed.null_count() == text.null_count():
        return typed

    def where(row: int) -> str:
        return f"{source.name}, {source.unit} {lines[row]}"

    try:
        return _saved_again(text, dtype, where)
    except PairscoreError:
        if column.name in _ALWAYS_OURS:
            raise
        return column


def _saved_again(text: pl.Series, dtype: Any, where: Callable[[int], str]) -> pl.Series:
    """Read values as R and spreadsheets save them, with `NA` and with local numbers."""
    text = text.str.strip_chars()
    text = text.set(is_missing(text), None)
    typed = from_text(to_text(numbers(text, where)) if dtype.is_numeric() else text, dtype)
    if (lost := (typed.is_null() & text.is_not_null()).index_of(True)) is not None:
        kind = "TRUE or FALSE" if dtype == pl.Boolean else "a whole number"
        raise PairscoreError(
            f"{where(lost)}: {text[lost]!r} in the column {text.name!r} is not {kind}"
        )
    return typed
