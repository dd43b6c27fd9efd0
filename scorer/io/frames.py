"""Convert any table in memory to a polars frame."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError

_LISTS = (list, tuple, np.ndarray)
_TEXT_TYPES = {str, type(None)}


def as_frame(table: Any, names: Sequence[str] = ()) -> pl.DataFrame:
    """Take a polars, pyarrow or pandas table, a dict of lists, or a list of dicts or of strings.

    `names` replace the names of its columns. With them, it may also be a list of rows.
    """
    try:
        frame = _as_frame(table, rows_allowed=bool(names))
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise PairscoreError(f"the table cannot be read: {error}") from error
    if frame is None:
        raise PairscoreError(
            "expected a polars, pyarrow or pandas table, a dict of lists, or a list of dicts or of "
            f"strings, not this {type(table).__name__}"
        )
    if names and len(names) != frame.width:
        raise PairscoreError(f"the table has {frame.width} columns, and {len(names)} are named")
    return frame.rename(dict(zip(frame.columns, names, strict=True))) if names else frame


def _as_frame(table: Any, rows_allowed: bool) -> pl.DataFrame | None:
    pandas = sys.modules.get("pandas")
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if pandas and isinstance(table, pandas.DataFrame):
        if any(table.index.names):
            table = table.reset_index(drop=bool(set(table.index.names) & set(table.columns)))
        return pl.DataFrame([_from_pandas(str(name), cells) for name, cells in table.items()])
    if isinstance(table, Mapping):
        return _of_columns(table)
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        return pl.DataFrame(table)
    if not isinstance(table, Iterable) or isinstance(table, str | bytes):
        return None
    rows: list[Any] = [None if _is_gap(row) else row for row in table]
    if all(row is None or isinstance(row, str) for row in rows):
        return pl.DataFrame({"text": rows}, schema={"text": pl.String})
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return _of_columns({name: [row.get(name) for row in rows] for name in names})
    if rows_allowed and all(isinstance(row, _LISTS) for row in rows):
        columns = zip(*rows, strict=True)
        return _of_columns({str(place): cells for place, cells in enumerate(columns)})
    return None


def _of_columns(columns: Mapping[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(
        {name: _from_python(cells) for name, cells in columns.items()}, strict=False
    )


def _from_pandas(name: str, cells: Any) -> pl.Series:
    try:
        column = pl.from_pandas(cells.to_frame(name)).to_series()
    except (TypeError, ValueError, NotImplementedError):  # an object column of several types
        values = zip(cells, cells.isna(), strict=True)
        return pl.Series(name, [None if gap else str(cell) for cell, gap in values], pl.String)
    # reticulate hands over R's missing integer as the lowest Int32.
    return column.replace(-(2**31), None) if column.dtype == pl.Int32 else column


def _from_python(cells: Any) -> Any:
    """Make NaNs missing values, and keep a column's lists beside its other values."""
    is_objects = getattr(getattr(cells, "dtype", None), "kind", "") == "O"
    if not (is_objects or isinstance(cells, list | tuple)):
        return cells
    kinds = set(map(type, cells))
    if kinds <= _TEXT_TYPES:
        return list(cells)
    if kinds <= {list, type(None)} and (lists := _string_lists(cells)) is not None:
        return lists
    values = [_plain(cell) for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list} and (lists := _string_lists(values)) is not None:
        return lists
    if len(kinds) < 2 or not kinds & {list, dict}:
        return values
    # As in a JSON Lines file, a column of several types is text.
    return [cell if cell is None or isinstance(cell, str) else _as_json(cell) for cell in values]


def _string_lists(cells: Sequence[list[Any] | None]) -> pl.Series | None:
    """Convert lists of strings by Arrow, which is several times faster; give None for others."""
    kinds = set(map(type, chain.from_iterable(filter(None, cells))))
    if str not in kinds or not kinds <= _TEXT_TYPES:
        return None
    import pyarrow as pa

    return pl.Series(pa.array(list(cells), pa.large_list(pa.large_string())))


def _plain(cell: Any) -> Any:
    """Turn arrays and tuples into lists, and NaN into None, also among a list's strings."""
    if isinstance(cell, str):
        return str.__str__(cell)  # NumPy has strings of its own
    if not isinstance(cell, _LISTS):
        return None if _is_gap(cell) else cell
    return [_plain(part) for part in (cell.tolist() if isinstance(cell, np.ndarray) else cell)]


def _as_json(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=str)


def _is_gap(cell: Any) -> bool:
    is_nan = isinstance(cell, float | np.floating) and bool(np.isnan(cell))
    return is_nan or type(cell).__name__ == "NAType"
