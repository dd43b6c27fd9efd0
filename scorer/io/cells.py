"""Columns of any type as text, and back: for the formats that have few types or none."""

from collections.abc import Callable
from typing import Any

import polars as pl

from pairscore.io.lists import STRINGS, as_lists

_TRUTH = {"true": True, "false": False, "1": True, "0": False}
_DURATION = r"^(-)?P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d+))?S)?)?$"  # ISO 8601
_SECOND_DIGITS = {"ms": 3, "us": 6, "ns": 9}
_Convert = Callable[[pl.Series, Any], pl.Series]


def to_text(column: pl.Series) -> pl.Series:
    """Lists and objects become JSON, bytes hexadecimal, and times ISO 8601."""
    if column.dtype.is_nested():
        return to_json(column).set(column.is_null(), None)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.dt.to_string() if column.dtype.is_temporal() else column.cast(pl.String)


def to_json(column: pl.Series) -> pl.Series:
    """Each cell as a JSON value."""
    if column.dtype.is_float() and not is_finite(column):
        words = '"' + column.cast(pl.String) + '"'
        numbers = to_json(column.set(~column.is_finite().fill_null(True), None))
        return numbers.zip_with(column.is_finite().fill_null(True), words)
    written = json_ready(column).alias("v").to_frame().to_struct().struct.json_encode()
    return written.str.strip_prefix('{"v":').str.strip_suffix("}").alias(column.name)


def json_ready(column: pl.Series) -> pl.Series:
    """The column with text, at any depth, in place of what JSON cannot hold: bytes, and NaN."""

    def convert(leaf: pl.Series, _dtype: Any) -> pl.Series:
        return to_text(leaf) if leaf.dtype == pl.Binary or not is_finite(leaf) else leaf

    return column if column.dtype == STRINGS else _map_leaves(column, column.dtype, convert)


def is_finite(column: pl.Series) -> bool:
    return not column.dtype.is_float() or column.is_finite().all()


def from_text(text: pl.Series, dtype: Any) -> pl.Series:
    """The inverse of `to_text`, with null for a cell that is not of this type."""
    if not dtype.is_nested():
        return _parse_leaf(text, dtype)
    try:
        decoded = text.str.json_decode(_with_text_leaves(dtype))
        return decoded if dtype == STRINGS else _map_leaves(decoded, dtype, _parse_leaf).cast(dtype)
    except pl.exceptions.PolarsError:
        if dtype == STRINGS:  # pandas saves them as Python prints them
            return as_lists(text)
        return pl.Series(text.name, dtype=dtype).extend_constant(None, len(text))


def _with_text_leaves(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({part.name: _with_text_leaves(part.dtype) for part in dtype.fields})
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_with_text_leaves(dtype.inner))
    return dtype if dtype.is_nested() else pl.String


def _map_leaves(column: pl.Series, dtype: Any, convert: _Convert) -> pl.Series:
    """The same lists and objects around converted values. `dtype` is nested as the column is."""
    if not isinstance(dtype, pl.Struct | pl.List | pl.Array):
        return convert(column, dtype)
    if isinstance(dtype, pl.Struct):
        parts = zip(column.struct.unnest(), dtype.fields, strict=True)
        fields = {part.name: _map_leaves(cells, part.dtype, convert) for cells, part in parts}
        whole = pl.DataFrame(fields).to_struct()
    else:
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        whole = _lists_of(lists, lambda values: _map_leaves(values, dtype.inner, convert))
    return pl.select(pl.when(column.is_not_null()).then(whole)).to_series().alias(column.name)


def _lists_of(lists: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    import pyarrow as pa

    lengths = lists.list.len().fill_null(0).cast(pl.Int64)
    values = convert(lists.explode(empty_as_null=False, keep_nulls=False))
    offsets = pl.concat([pl.Series([0]), lengths.cum_sum()]).rechunk()
    rebuilt = pa.LargeListArray.from_arrays(offsets.to_arrow(), values.rechunk().to_arrow())
    return pl.Series(rebuilt)


def _parse_leaf(text: pl.Series, dtype: Any) -> pl.Series:
    if dtype == pl.Null:
        return pl.Series(text.name, dtype=pl.Null).extend_constant(None, len(text))
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=dtype)
    if dtype == pl.Binary:
        return text.str.decode("hex", strict=False)
    if dtype == pl.Date:
        return text.str.to_date("%Y-%m-%d", strict=False)
    if dtype == pl.Time:
        return text.str.to_time("%H:%M:%S%.f", strict=False)
    if isinstance(dtype, pl.Datetime):
        pattern = "%Y-%m-%d %H:%M:%S%.f" + ("%#z" if dtype.time_zone else "")
        return text.str.replace("T", " ").str.to_datetime(
            pattern, time_unit=dtype.time_unit, time_zone=dtype.time_zone, strict=False
        )
    if isinstance(dtype, pl.Duration):
        return _parse_duration(text, dtype)
    if dtype.is_integer():  # pandas saves integers as floats where one is missing
        text = text.str.strip_suffix(".0")
    return text.cast(dtype, strict=False)


def _parse_duration(text: pl.Series, dtype: pl.Duration) -> pl.Series:
    digits = _SECOND_DIGITS[dtype.time_unit]
    sign, *whole, fraction = text.str.extract_groups(_DURATION).struct.unnest()
    days, hours, minutes, seconds = (part.cast(pl.Int64).fill_null(0) for part in whole)
    ticks = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**digits
    ticks += fraction.fill_null("").str.pad_end(digits, "0").str.head(digits).cast(pl.Int64)
    signed = ticks.zip_with(sign.is_null(), -ticks)
    unreadable = ~text.str.contains(_DURATION).fill_null(False)
    return signed.set(unreadable, None).cast(dtype).alias(text.name)
