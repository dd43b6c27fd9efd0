"""Reading results back, with their types and provenance."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.arrow import arrow_provenance
from pairscore.io.read import FilePath, Input, open_input, read_whole
from pairscore.io.workbook import workbook_provenance
from pairscore.io.write import RESULT_FORMAT, sidecar
from pairscore.settings import Dialect
from pairscore.stimuli.columns import STRINGS, as_lists

_INTEGERS = ("index", "start", "end", "token_id", "n_tokens", "n_unknown", "n_truncated", "_row")
_OUR_TYPES: dict[str, Any] = {
    **dict.fromkeys(_INTEGERS, pl.Int64),
    **dict.fromkeys(("surprisal", "mean_surprisal", "logprob", "mean_logprob"), pl.Float64),
    **dict.fromkeys(("crosses_boundary", "same_tokens", "correct"), pl.Boolean),
}
_NUMBERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_STORED: dict[str, Any] = {
    str(dtype): dtype
    for dtype in (*_NUMBERS, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Date, STRINGS)
}


@contextlib.contextmanager
def open_results(path: FilePath) -> Iterator[tuple[Input, dict[str, Any]]]:
    """A result file whose chunks have their proper types, and its provenance."""
    beside = sidecar(Path(path)) if Path(path).name else None
    written = beside.read_text("utf-8", "replace") if beside and beside.is_file() else None
    with open_input(path, Dialect(quotes="csv" if written else None), None) as source:
        if source.format == "xlsx":
            written = workbook_provenance(source.path, source.name)
        elif source.format in ("parquet", "arrow"):
            written = arrow_provenance(source.path, source.name, source.format)
        try:
            provenance = dict(json.loads(written or "{}"))
            version = int(provenance.pop("result_format", RESULT_FORMAT))
            stored = {name: _STORED.get(kind) for name, kind in provenance.pop("types", {}).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise PairscoreError(f"the provenance of {source.name} is damaged: {error}") from error
        if version > RESULT_FORMAT:
            raise PairscoreError(
                f"{source.name} is in result format {version}, and this pairscore reads up to "
                f"{RESULT_FORMAT}; upgrade pairscore"
            )
        if source.format in ("parquet", "arrow"):
            yield source, provenance
            return

        def typed() -> Iterator[Any]:
            for chunk in source.reader():
                columns = [
                    _restore(column, (_OUR_TYPES | stored).get(column.name), source, chunk.lines)
                    for column in chunk.frame
                ]
                yield replace(chunk, frame=pl.DataFrame(columns))

        yield replace(source, reader=typed), provenance


def read_results(path: FilePath) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The scores in any output format, and their provenance, which is empty if there is none."""
    with open_results(path) as (source, provenance):
        return read_whole(source), provenance


def _restore(column: pl.Series, dtype: Any, source: Input, lines: pl.Series) -> pl.Series:
    if dtype is None or column.dtype == dtype or column.dtype.is_nested():
        return column
    if column.dtype == pl.Null:
        return column.cast(dtype)
    text = column.cast(pl.String).str.strip_chars()
    text = text.set(text.is_in(["NA", ""]).fill_null(False), None)  # as R saves a null
    if dtype == pl.Boolean:
        truth = {"true": True, "false": False, "1": True, "0": False}
        typed = text.str.to_lowercase().replace_strict(truth, default=None, return_dtype=pl.Boolean)
    elif dtype == STRINGS:
        typed = as_lists(text)
    elif dtype == pl.String:
        return column.cast(pl.String)
    elif dtype == pl.Date:
        typed = text.str.to_date("%Y-%m-%d", strict=False)
    else:
        number = text.str.strip_suffix(".0") if dtype.is_integer() else text
        typed = number.cast(dtype, strict=False)
    lost = (typed.is_null() & text.is_not_null()).arg_true()
    if len(lost) and column.name in _OUR_TYPES:
        raise PairscoreError(
            f"{source.name}, {source.unit} {lines[lost[0]]}: {text[lost[0]]!r} in the column "
            f"{column.name!r} is not {dtype}"
        )
    return column if len(lost) else typed
