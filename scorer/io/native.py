"""Fast paths for clean blocks of CSV and JSON Lines, which leave the interpreter lock free.

The native parsers cannot be trusted with a malformed line: pyarrow's swallows the rows after a
stray quotation mark, and polars' coerces values. So a block reaches them only if all of it matches
a grammar on which they agree with the careful readers. Every function gives None for another block.
"""

import json
import re
from collections.abc import Mapping

import polars as pl

SMALLEST = 1 << 16  # characters; less is read sooner in Python than these parsers start
_MOST_KEYS = 100  # the pattern grows with them

_HEX = "[0-9a-fA-F]"
_WHOLE_CHARACTER = f"[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
_SURROGATE_PAIR = rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_WHOLE_CHARACTER}|{_SURROGATE_PAIR}))*"'
_EXPONENT = "[eE][-+]?[0-9]{1,2}"
_DECIMAL = rf"-?(?:0|[1-9][0-9]{{0,16}})(?:\.[0-9]{{1,22}}(?:{_EXPONENT})?|{_EXPONENT})"
_VALUES: dict[pl.DataType, str] = {
    pl.Null(): _STRING,  # so far; it may well turn out to be text
    pl.String(): _STRING,
    pl.Boolean(): "true|false",
    pl.Int64(): "0|-?[1-9][0-9]{0,17}",
    pl.Float64(): f"{_DECIMAL}|0|-?[1-9][0-9]{{0,14}}",  # a longer integer may not fit a float
    pl.List(pl.String): rf"\[(?:{_STRING}(?:, ?{_STRING})*)?\]",
}


def json_frame(text: str, schema: Mapping[str, pl.DataType]) -> pl.DataFrame | None:
    """Lines that each have just these keys, in this order, with a value of that type or null."""
    plain_keys = all(re.fullmatch(r"[\w .-]+", key) for key in schema)
    if not (0 < len(schema) <= _MOST_KEYS and plain_keys and set(schema.values()) <= set(_VALUES)):
        return None
    pairs = (f"{_key(key)}: ?(?:{_VALUES[dtype]}|null)" for key, dtype in schema.items())
    if not _all_match(text, rf"\{{{', ?'.join(pairs)}\}}\n"):
        return None
    unknown = [key for key, dtype in schema.items() if dtype == pl.Null]
    frame = pl.read_ndjson(text.encode(), schema={**schema} | dict.fromkeys(unknown, pl.String))
    empty = [key for key in unknown if frame[key].null_count() == frame.height]
    return frame.with_columns(pl.lit(None).alias(key) for key in empty)


def _key(key: str) -> str:
    """The key as it is, or with escapes beyond ASCII."""
    spellings = {json.dumps(key), json.dumps(key, ensure_ascii=False)}
    return f"(?:{'|'.join(map(pl.escape_regex, sorted(spellings)))})"


def csv_columns(text: str, delimiter: str, width: int, literal: bool) -> list[pl.Series] | None:
    """Lines of `width` cells each, of which none spans lines. An empty cell is null."""
    if not delimiter.isascii() or delimiter == "\0":
        return None
    if not literal and '"' in text:
        mark = rf"\x{ord(delimiter):02x}"
        cell = rf'"(?:[^"\n]|"")*"|[^"\n{mark}][^\n{mark}]*|'
        if not _all_match(text, rf"(?:{cell})[\n{mark}]"):
            return None
    return _parse_csv(text.encode(), delimiter, width, literal=literal, ours=False)


def own_csv_columns(data: bytes, delimiter: str, width: int) -> list[pl.Series] | None:
    """Whole records as we write them. A cell may hold anything, and `""` differs from null."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    cell = rf'"(?:[^"]|"")*"|[^"\r\n{delimiter}]*'
    if not _all_match(text, rf"(?:{cell})[\n{delimiter}]"):
        return None
    return _parse_csv(data, delimiter, width, literal=False, ours=True)


def _all_match(text: str, unit: str) -> bool:
    try:
        return bool(pl.Series([text]).str.contains(rf"\A(?:{unit})*\z")[0])
    except pl.exceptions.ComputeError:  # the pattern is too large
        return False


def _parse_csv(
    data: bytes, delimiter: str, width: int, literal: bool, ours: bool
) -> list[pl.Series] | None:
    import pyarrow as pa
    from pyarrow import csv

    names = list(map(str, range(width)))
    # With a header before them, a byte-order mark that begins the first cell is not removed.
    data = (delimiter * (width - 1) + "\n").encode() + data
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(
                column_names=names, skip_rows=1, block_size=len(data) + 1, use_threads=False
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=False if literal else '"',
                newlines_in_values=ours,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not ours,
            ),
        )
    except pa.ArrowInvalid:  # a row of another width
        return None
    return pl.DataFrame(table).get_columns()
