"""Any table in memory as a polars frame."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError

_LISTS = (list, tuple, np.ndarray)


def as_frame(table: Any) -> pl.DataFrame:
    """A polars, pyarrow or pandas table, a dict of lists, or a list of dicts or of strings."""
    pandas = sys.modules.get("pandas")
    try:
        if isinstance(table, pl.DataFrame | pl.LazyFrame):
            return table.lazy().collect()
        if pandas and isinstance(table, pandas.DataFrame):
            if any(table.index.names):
                table = table.reset_index(drop=bool(set(table.index.names) & set(table.columns)))
            return pl.DataFrame([_from_pandas(str(name), cells) for name, cells in table.items()])
        if isinstance(table, Mapping):
            return pl.DataFrame(
                {k: _from_python(cells) for k, cells in table.items()}, strict=False
            )
        if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
            return pl.DataFrame(table)
        if isinstance(table, Iterable) and not isinstance(table, str | bytes):
            rows: list[Any] = [None if _is_gap(row) else row for row in table]
            if all(row is None or isinstance(row, str) for row in rows):
                return pl.DataFrame({"text": rows}, schema={"text": pl.String})
            if all(isinstance(row, Mapping) for row in rows):
                names = dict.fromkeys(name for row in rows for name in row)
                return as_frame({name: [row.get(name) for row in rows] for name in names})
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise PairscoreError(f"the table cannot be read: {error}") from error
    raise PairscoreError(
        "expected a polars, pyarrow or pandas table, a dict of lists, or a list of dicts or of "
        f"strings, not this {type(table).__name__}"
    )


def _from_pandas(name: str, cells: Any) -> pl.Series:
    try:
        return pl.from_pandas(cells.to_frame(name)).to_series()
    except (TypeError, ValueError):  # an object column of several types
        values = zip(cells, cells.isna(), strict=True)
        return pl.Series(name, [None if gap else str(cell) for cell, gap in values], pl.String)


def _from_python(cells: Any) -> Any:
    """A column whose NaNs are missing values, and whose lists survive beside strings."""
    is_objects = getattr(getattr(cells, "dtype", None), "kind", "") == "O"
    if not (is_objects or isinstance(cells, list | tuple)):
        return cells
    if set(map(type, cells)) <= {str, type(None)}:
        return list(cells)
    values = [None if _is_gap(cell) else cell for cell in cells]
    if not any(isinstance(cell, str) for cell in values):
        return values
    return [
        json.dumps(_from_python(list(cell)), ensure_ascii=False)
        if isinstance(cell, _LISTS)
        else cell
        for cell in values
    ]


def _is_gap(cell: Any) -> bool:
    is_nan = isinstance(cell, float | np.floating) and bool(np.isnan(cell))
    return is_nan or type(cell).__name__ == "NAType"
