"""One schema for chunks that differ, without losing a value."""

from collections.abc import Mapping
from typing import Any

import polars as pl

Schema = dict[str, Any]


def widen(schema: Mapping[str, Any], other: Mapping[str, Any]) -> Schema:
    """The columns of both, each with a type that holds the values of both."""
    return {**schema} | {name: _holder(schema.get(name, pl.Null), other[name]) for name in other}


def _holder(one: Any, other: Any) -> Any:
    if one == other or other == pl.Null:
        return one
    if one == pl.Null:
        return other
    if one.is_integer() and other.is_integer() and pl.UInt64 not in (one, other):
        return pl.Int64
    if all(kind.is_integer() or kind.is_float() for kind in (one, other)):
        return pl.Float64 if one.is_float() or other.is_float() else pl.String
    if isinstance(one, pl.List) and isinstance(other, pl.List):
        return pl.List(_holder(one.inner, other.inner)) if _alike(one, other) else pl.String
    return pl.String


def _alike(one: pl.List, other: pl.List) -> bool:
    kinds = (one.inner, other.inner)
    return any(kind == pl.Null for kind in kinds) or all(kind.is_numeric() for kind in kinds)


def _stringify(column: pl.Series) -> pl.Series:
    """Lists and objects become JSON, and bytes hexadecimal."""
    if column.dtype.is_nested():
        written = column.alias("v").to_frame().to_struct(column.name).struct.json_encode()
        bare = written.str.strip_prefix('{"v":').str.strip_suffix("}").alias(column.name)
        return bare.set(column.is_null(), None)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)


def conform(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    """The frame in a schema that `widen` made from its own."""
    present = frame.schema
    if list(present.items()) == list(schema.items()):
        return frame
    columns = []  # as series, since polars reads a name such as `^.*$` or `*` as a pattern
    for name, dtype in schema.items():
        if name not in present:
            columns.append(pl.Series(name, dtype=dtype).extend_constant(None, frame.height))
        elif dtype == pl.String:
            columns.append(_stringify(frame[name]))
        else:
            columns.append(frame[name].cast(dtype))
    return pl.DataFrame(columns)


def flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with only such types as a cell of text can hold."""
    schema = {
        name: pl.String if dtype.is_nested() or dtype in (pl.Binary, pl.Duration) else dtype
        for name, dtype in frame.schema.items()
    }
    return conform(frame, schema)
