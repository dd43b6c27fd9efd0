"""Reading results back, with their types and provenance."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import Block
from pairscore.io.cells import from_text, to_text
from pairscore.io.header import HeaderHint
from pairscore.io.read import FilePath, Input, open_input, open_inputs, read_whole
from pairscore.names import plain_name
from pairscore.settings import Dialect

_SCORES = ("surprisal", "mean_surprisal", "logprob", "mean_logprob")
_INTEGERS = ("index", "start", "end", "token_id", "n_tokens", "n_unknown", "n_truncated", "_row")
# For a table that has lost its record. A value that does not fit one of these is an error.
_OUR_TYPES: dict[str, Any] = {
    **dict.fromkeys(_INTEGERS, pl.Int64()),
    **dict.fromkeys(_SCORES, pl.Float64()),
    **dict.fromkeys(("crosses_boundary", "same_tokens", "correct"), pl.Boolean()),
}
# By their plain names. Such a column may be the user's own, with anything in it.
_LIKELY_TYPES: dict[str, Any] = {
    **dict.fromkeys((*_SCORES, "entropy", "unigram_logprob", "slor"), pl.Float64()),
    "rank": pl.Int64(),
}
_HINT = HeaderHint(wanted=tuple((name,) for name in _SCORES), optional=("item", "condition"))
_THOUSANDS = r"^-?[1-9]\d{0,2}(,\d{3})*$"
# Excel saves TRUE and FALSE in the language of the user.
_TRUTH = {
    **dict.fromkeys(("WAHR", "VRAI", "VERDADERO", "VERDADEIRO", "VERO", "WAAR", "ИСТИНА"), "true"),
    **dict.fromkeys(("FALSCH", "FAUX", "FALSO", "ONWAAR", "ЛОЖЬ"), "false"),
}


class Result(NamedTuple):
    name: str
    frame: pl.DataFrame
    provenance: dict[str, Any]  # empty if there is none


@contextlib.contextmanager
def open_results(
    path: FilePath, dialect: Dialect | None = None
) -> Iterator[tuple[Input, dict[str, Any]]]:
    """A result file whose blocks have their proper types, and its provenance."""
    with open_input(path, dialect or Dialect(), _HINT) as source:
        yield _typed(source), _provenance(source)


def read_results(
    path: FilePath, dialect: Dialect | None = None
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The scores in any output format, and their provenance, which is empty if there is none.

    The `dialect` applies only if another program has saved the file.
    """
    with open_results(path, dialect) as (source, provenance):
        return read_whole(source), provenance


def read_each_result(path: FilePath, dialect: Dialect | None = None) -> list[Result]:
    """As `read_results`, for a file or for each table of scores in an archive."""
    with open_inputs(path, dialect or Dialect(), _HINT) as sources:
        return [Result(each.name, read_whole(_typed(each)), _provenance(each)) for each in sources]


def _provenance(source: Input) -> dict[str, Any]:
    return source.reader.record.provenance if source.reader.record else {}


def _typed(source: Input) -> Input:
    if source.format in ("parquet", "arrow"):
        return source
    recorded = source.reader.record.types if source.reader.record else {}
    types = _OUR_TYPES | recorded

    def type_of(name: str) -> Any:
        return types[name] if name in types else _LIKELY_TYPES.get(plain_name(name))

    def blocks() -> Iterator[Block]:
        block = None
        for block in source.reader.blocks():
            source.require_sound(block)  # or a moved cell would be blamed on its column
            columns = {
                column.name: _restore(column, type_of(column.name), source, block.lines)
                for column in block.frame
            }
            yield replace(block, frame=pl.DataFrame(columns))
        if block is None and recorded:  # JSON Lines without a row has no names either
            schema = {name: dtype or pl.String() for name, dtype in recorded.items()}
            yield Block.consecutive(pl.DataFrame(schema=schema), 1)

    return replace(source, reader=replace(source.reader, blocks=blocks))


def _restore(column: pl.Series, dtype: Any, source: Input, lines: pl.Series) -> pl.Series:
    """The column in its type. One of the user's that does not fit the type stays as it is."""
    if dtype is None or column.dtype == dtype:
        return column
    if column.null_count() == len(column):
        return pl.Series(dtype=dtype).extend_constant(None, len(column))
    text = to_text(column)
    typed = from_text(text, dtype)
    if typed.null_count() == text.null_count():
        return typed
    text = _as_we_write(text, dtype)
    typed = from_text(text, dtype)
    lost = (typed.is_null() & text.is_not_null()).index_of(True)
    if lost is None:
        return typed
    if column.name not in _OUR_TYPES:
        return column
    kind = "true or false" if dtype == pl.Boolean else "a number"
    raise PairscoreError(
        f"{source.name}, {source.unit} {lines[lost]}: {text[lost]!r} in the column "
        f"{column.name!r} is not {'a whole number' if dtype.is_integer() else kind}"
    )


def _as_we_write(text: pl.Series, dtype: Any) -> pl.Series:
    """Undo what R and spreadsheets do to values when they save them."""
    text = text.str.strip_chars()
    text = text.set(text.is_in(["NA", "#N/A", ""]).fill_null(False), None)
    if dtype == pl.Boolean:
        return text.replace(_TRUTH)
    if not dtype.is_numeric():
        return text
    text = text.str.replace("^\u2212", "-").str.replace_all(r"(\d)[\s'](\d{3})", "$1$2")
    return _with_decimal_points(text) if dtype.is_float() else text


def _with_decimal_points(text: pl.Series) -> pl.Series:
    """The numbers as they are, unless they show what their commas mean."""
    if text.str.contains(r",\d{3}\.").any():  # -1,234.5
        return text.str.replace_all(r",(\d{3})\b", "$1")
    if text.str.contains(r"\.\d{3},").any():  # -1.234,5
        text = text.str.replace_all(r"\.(\d{3})\b", "$1")
    has_points = text.str.contains(".", literal=True).any()
    # As in -998 and -1,002.
    may_be_whole = text.str.contains(_THOUSANDS).all() and text.str.contains(r"^-?\d{3}$").any()
    return text if has_points or may_be_whole else text.str.replace(",", ".", literal=True)
