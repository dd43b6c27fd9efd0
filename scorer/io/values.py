"""Turn values into the text of a cell and back: numbers, lists, and columns of any type."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError

STRINGS = pl.List(pl.String)
# A string that JSON allows, and that has no half of a surrogate pair.
JSON_STRING = (
    r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}'
    r'|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))*"'
)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_MISSING = r"null|None|nan|NaN|<NA>|NA_character_|NA"
_PIECE = rf"{_QUOTED}|{_MISSING}"
_ELEMENT = rf"(?:{_PIECE}|np\.str_\((?:{_QUOTED})\))"
_FORMS = (
    rf"\[\s*(?:{_ELEMENT}\s*,?\s*)*\]",  # NumPy writes no commas
    rf"\(\s*(?:{_ELEMENT}\s*,\s*)+{_ELEMENT}?\s*\)",  # without a comma, it is a quotation
    rf"(?:c|list)\(\s*(?:{_ELEMENT}\s*,?\s*)*\)",
    r"character\(0\)",
)
_OPENING = r"^\s*(?:\[|(?:c|list|character)?\()"
_LIST = rf"^\s*(?:{'|'.join(_FORMS)})\s*$"
_JSON_ELEMENT = rf"[ \t\r\n]*(?:{JSON_STRING}|null)[ \t\r\n]*"
_JSON_LIST = rf"^\[{_JSON_ELEMENT}(?:,{_JSON_ELEMENT})*\]$"
_TRUTH = {"true": True, "false": False, "1": True, "0": False}
_DURATION = r"^(-)?P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d+))?S)?)?$"  # ISO 8601
_SECOND_DIGITS = {"ms": 3, "us": 6, "ns": 9}
_Convert = Callable[[pl.Series, Any], pl.Series]
_MISSING_VALUES = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."]
_GROUPED = r"[1-9]\d{0,2}(?:[%s]\d{3})+"
_NUMBER = r"(?i)^[-+]?(?:inf|infinity|(?:(?:\d+|%s)(?:[%s]\d*)?|[%s]\d+)(?:e[-+]?\d+)?)$"
_PLAIN_NUMBER = r"^[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?$"
_FORMULA = r"'*[=+\-@\t\r]"


def is_missing(text: pl.Series) -> pl.Series:
    """Tell for each trimmed cell whether it is one of the usual ways to write "no value"."""
    return text.str.to_lowercase().is_in(_MISSING_VALUES).fill_null(True)


def numbers(cells: pl.Series, where: Callable[[int], str], *, counts: bool = False) -> pl.Series:
    """Read a column as Float64, null where a value is missing. `where` names a row in an error.

    The whole column has a decimal point, or a decimal comma, and the other mark may group
    thousands. If it can be read both ways, as `1,234` can, it is refused. `1.234` is refused only
    among `counts`, or beside a whole number of three digits.
    """
    if cells.dtype.is_numeric() or cells.dtype in (pl.Null, pl.Boolean):
        return cells.cast(pl.Float64)
    written = to_text(cells)
    text = written.str.normalize("NFKC").str.strip_chars().str.replace("\u2212", "-")
    text, scale = text.set(is_missing(text), None), 1
    if text.str.ends_with("%").all():
        text, scale = text.str.strip_chars_end("% "), 100
    by_point, by_comma = _read_numbers(text, ".", ","), _read_numbers(text, ",", ".")
    values = min(by_point, by_comma, key=pl.Series.null_count)
    fault, row = "is not a number", (values.is_null() & text.is_not_null()).index_of(True)
    doubtful = counts or text.str.contains(r",|^[-+]?\d{3}$").any()
    if row is None and doubtful and by_point.null_count() == by_comma.null_count():
        fault = "is ambiguous, since its mark may be decimal or group thousands"
        row = (by_point != by_comma).index_of(True)
    if row is not None:
        raise PairscoreError(
            f"{where(row)}: {written[row]!r} {fault}. Write the column {cells.name!r} as in 12345 "
            "or 1234.5, with nothing between the thousands"
        )
    return values / scale


def _read_numbers(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    groups = f"{thousands} '’"
    fits = text.str.contains(_NUMBER % (_GROUPED % groups, decimal, decimal))
    plain = _only(text, fits).str.replace_all(f"[{groups}]", "").str.replace(",", ".")
    return plain.cast(pl.Float64, strict=False)


def escape_formulas(text: pl.Series) -> pl.Series:
    """Put `'` before text that a spreadsheet would run, and before what only looks escaped."""
    runs = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_PLAIN_NUMBER)
    return ("'" + text).zip_with(runs, text).alias(text.name) if runs.any() else text


def unescape_formulas(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'({_FORMULA})", "$1")


def to_text(column: pl.Series) -> pl.Series:
    """Write lists and objects as JSON, bytes in hexadecimal, and times as ISO 8601."""
    if column.dtype.is_nested():
        return to_json(column).set(column.is_null(), None)
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.dt.to_string() if column.dtype.is_temporal() else column.cast(pl.String)


def to_json(column: pl.Series) -> pl.Series:
    """Write each cell as a JSON value."""
    if column.dtype.is_float() and not is_finite(column):
        words = '"' + column.cast(pl.String) + '"'
        numbers = to_json(column.set(~column.is_finite().fill_null(True), None))
        return numbers.zip_with(column.is_finite().fill_null(True), words)
    written = json_ready(column).alias("v").to_frame().to_struct().struct.json_encode()
    return written.str.strip_prefix('{"v":').str.strip_suffix("}").alias(column.name)


def json_ready(column: pl.Series) -> pl.Series:
    """Put text, at any depth, in place of what JSON cannot hold: bytes, and NaN."""

    def convert(leaf: pl.Series, _dtype: Any) -> pl.Series:
        return to_text(leaf) if leaf.dtype == pl.Binary or not is_finite(leaf) else leaf

    return column if column.dtype == STRINGS else _map_leaves(column, column.dtype, convert)


def is_finite(column: pl.Series) -> bool:
    return not column.dtype.is_float() or column.is_finite().all()


def from_text(text: pl.Series, dtype: Any) -> pl.Series:
    """Undo `to_text`, with null for a cell that is not of this type."""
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
    """Convert the values inside lists and objects. `dtype` is nested as the column is."""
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


def is_list(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def as_lists(column: pl.Series) -> pl.Series:
    """Read lists of strings as JSON, Python, NumPy or R write them. Other cells are null."""
    if is_list(column):
        return column
    lists = pl.Series(column.name, dtype=STRINGS).clear(len(column))
    if not column.str.contains(_OPENING).any():
        return lists
    is_json = column.str.contains(_JSON_LIST).fill_null(False)
    others = _only(column, ~is_json)
    printed = others.str.contains(_LIST).fill_null(False)
    escaped = others.str.contains("\\", literal=True).fill_null(False)
    for rows, read in (
        (is_json, _decode_json),
        (printed & ~escaped, _cut_at_quotes),
        (printed & escaped, _evaluate),
    ):
        if rows.any():
            lists = read(_only(column, rows)).zip_with(rows, lists)
    return lists.alias(column.name)


def _only(cells: pl.Series, chosen: pl.Series) -> pl.Series:
    return pl.select(pl.when(chosen).then(cells)).to_series()


def _cut_at_quotes(cells: pl.Series) -> pl.Series:
    piece = pl.element()
    quoted = piece.str.ends_with('"') | piece.str.ends_with("'")
    inside = pl.when(quoted).then(piece.str.slice(1).str.head(-1))
    return cells.str.extract_all(_PIECE).list.eval(inside)


def _decode_json(cells: pl.Series) -> pl.Series:
    return cells.str.json_decode(STRINGS)


def _evaluate(cells: pl.Series) -> pl.Series:
    """Python's escapes need Python, so each distinct cell is read once."""
    distinct = pl.DataFrame({"cell": cells.drop_nulls().unique()})
    with warnings.catch_warnings(action="ignore"):  # of escapes that mean nothing
        written = pl.Series([_as_json(cell) for cell in distinct["cell"]], dtype=pl.String)
    table = distinct.with_columns(pieces=_decode_json(written))
    return cells.to_frame("cell").join(table, "cell", "left", maintain_order="left")["pieces"]


def _as_json(cell: str) -> str | None:
    """Evaluate each literal alone, since Python merges strings that have no comma between them."""
    try:
        literals = re.findall(_PIECE, cell)
        pieces = [ast.literal_eval(piece) if piece[0] in "\"'" else None for piece in literals]
        # Encoding fails where an escape has made half a surrogate pair.
        return json.dumps(pieces, ensure_ascii=False).encode().decode()
    except (ValueError, SyntaxError):
        return None
