"""One schema for blocks that differ, without losing a value."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from pairscore.io.cells import to_text

Schema = dict[str, Any]
EXACT_IN_FLOAT = 2**53  # every integer up to this is a float too


class CommonSchema:
    """The columns of all the frames that were added, each with a type that holds all its values."""

    def __init__(self) -> None:
        self._types: Schema = {}
        self._too_big_for_floats: set[str] = set()

    def add(self, frame: pl.DataFrame) -> None:
        self._types = widen(self._types, frame.schema)
        self._too_big_for_floats.update(column.name for column in frame if _has_big_integer(column))

    @property
    def schema(self) -> Schema:
        def is_lossy(name: str, dtype: Any) -> bool:
            number = dtype.inner if isinstance(dtype, pl.List) else dtype
            return name in self._too_big_for_floats and number.is_float()

        return {
            name: pl.String if is_lossy(name, dtype) else dtype
            for name, dtype in self._types.items()
        }


def _has_big_integer(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List) and column.dtype.inner.is_integer():
        column = column.explode(empty_as_null=False, keep_nulls=False)
    if not column.dtype.is_integer():
        return False
    ends: list[Any] = [column.min(), column.max()]
    return any(abs(end or 0) > EXACT_IN_FLOAT for end in ends)


def widen(schema: Mapping[str, Any], other: Mapping[str, Any]) -> Schema:
    """The columns of both, going by their types alone. `CommonSchema` also looks at the values."""
    return {**schema} | {name: _holder(schema.get(name, pl.Null), other[name]) for name in other}


def _holder(one: Any, other: Any) -> Any:
    if one == other or other == pl.Null:
        return one
    if one == pl.Null:
        return other
    if one.is_integer() and other.is_integer():
        beyond_int64 = any(kind in (pl.UInt64, pl.Int128, pl.UInt128) for kind in (one, other))
        return pl.String if beyond_int64 else pl.Int64
    if all(kind.is_integer() or kind.is_float() for kind in (one, other)):
        return pl.Float64
    if isinstance(one, pl.List) and isinstance(other, pl.List):
        return pl.List(_holder(one.inner, other.inner)) if _alike(one, other) else pl.String
    return pl.String


def _alike(one: pl.List, other: pl.List) -> bool:
    kinds = (one.inner, other.inner)
    return any(kind == pl.Null for kind in kinds) or all(kind.is_numeric() for kind in kinds)


def conform(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    """The frame in a common schema that was made from its own."""
    present = frame.schema
    if list(present.items()) == list(schema.items()):
        return frame
    columns = {}  # as series, since polars reads a name such as `^.*$` or `*` as a pattern
    for name, dtype in schema.items():
        if name not in present:
            columns[name] = pl.Series(dtype=dtype).extend_constant(None, frame.height)
        elif dtype == pl.String:
            columns[name] = to_text(frame[name])
        else:
            columns[name] = frame[name].cast(dtype)
    return pl.DataFrame(columns)


def stack(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The frames one below the other. With none, a frame without columns."""
    held, common = list(frames), CommonSchema()
    for frame in held:
        common.add(frame)
    schema = common.schema
    return pl.concat([conform(frame, schema) for frame in held] or [pl.DataFrame()], rechunk=True)


def flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with only such types as a cell of text can hold."""
    schema = {
        name: pl.String if dtype.is_nested() or dtype in (pl.Binary, pl.Duration) else dtype
        for name, dtype in frame.schema.items()
    }
    return conform(frame, schema)
