"""Read JSON Lines, or an array of objects. No value is coerced: mixed types become text."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import (
    BLOCK,
    EXACT_IN_FLOAT,
    MAX_ROW,
    Block,
    block_slices,
    check_width,
    most_rows,
    row_too_long,
)
from pairscore.io.file import extension
from pairscore.io.text import Lines, Text
from pairscore.io.values import JSON_STRING

_NONE = type(None)
_SCALARS: dict[frozenset[type], Any] = {
    frozenset(): pl.Null,
    frozenset({str}): pl.String,
    frozenset({bool}): pl.Boolean,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64,
}
# A raw tab inside a string is harmless, and Python writes a missing value as NaN.
_DECODER = json.JSONDecoder(
    strict=False, parse_constant=lambda word: None if word == "NaN" else float(word)
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_SAMPLE_LINES = 32
_SAMPLE_CHARACTERS = 1 << 18
_SMALLEST_FAST = 1 << 16  # characters; less is read sooner in Python than polars starts
_MOST_KEYS = 100  # on the fast path, whose pattern grows with them
_EXPONENT = "[eE][-+]?[0-9]{1,2}"
_DECIMAL = rf"-?(?:0|[1-9][0-9]{{0,16}})(?:\.[0-9]{{1,22}}(?:{_EXPONENT})?|{_EXPONENT})"
_VALUES: dict[pl.DataType, str] = {
    pl.Null(): JSON_STRING,  # so far; it may well turn out to be text
    pl.String(): JSON_STRING,
    pl.Boolean(): "true|false",
    pl.Int64(): "0|-?[1-9][0-9]{0,17}",
    pl.Float64(): f"{_DECIMAL}|0|-?[1-9][0-9]{{0,14}}",  # a longer integer may not fit a float
    pl.List(pl.String): rf"\[(?:{JSON_STRING}(?:, ?{JSON_STRING})*)?\]",
}
_Record = dict[str, Any]


class NotRecordsError(PairscoreError):
    """The file does not begin as JSON Lines does."""


class _Objects(NamedTuple):
    records: list[_Record]  # empty for a malformed line
    lines: list[int]
    faults: dict[int, str]  # by line


def jsonl_blocks(text: Text) -> Iterator[Block]:
    reader = _Reader(text)
    _refuse_one_object(text)
    if re.match(r"\s*\[\s*(\{|\]\s*$)", "\n".join(text.head)):
        for objects in _array(text):
            yield from reader.blocks(objects)
        return
    for lines in text.blocks():
        if clean := reader.clean_block(lines):
            yield clean
        else:
            yield from reader.blocks(_parse(lines.text.split("\n"), lines.first))


class _Reader:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._names: dict[str, None] = {}  # once seen, a key is a column of every later block

    def blocks(self, objects: _Objects) -> Iterator[Block]:
        records, lines, faults = objects
        self._add_names(chain.from_iterable(records))
        if not self._names and faults:
            line = min(faults)
            raise NotRecordsError(
                f"{self._text.name}, line {line}: {faults[line]}. JSON Lines has one object on "
                "each line; for another kind of file, name its --input-format"
            )
        if not records:
            return
        for rows in block_slices(len(records), len(self._names)):
            yield Block.of(_frame(records[rows], self._names), lines[rows], faults)

    def clean_block(self, lines: Lines) -> Block | None:
        """Read the lines by the fast path, if all have the keys and types of the first few."""
        if len(lines.text) < _SMALLEST_FAST:
            return None
        first_few = lines.text[:_SAMPLE_CHARACTERS].split("\n")[:-1][:_SAMPLE_LINES]
        sample = _parse(first_few, lines.first)
        if sample.faults or not sample.records:
            return None
        schema = _frame(sample.records, sample.records[0]).schema
        width = len({*self._names, *schema})
        if width > len(schema) and lines.text.count("\n") > most_rows(width):
            return None
        frame = _fast_frame(lines.text, schema)
        if frame is None:
            return None
        self._add_names(schema)
        absent = pl.Series(dtype=pl.Null).extend_constant(None, frame.height)
        columns = {name: frame[name] if name in schema else absent for name in self._names}
        return Block.consecutive(pl.DataFrame(columns), lines.first)

    def _add_names(self, keys: Iterable[str]) -> None:
        self._names.update(dict.fromkeys(keys))
        if not self._text.exact:
            check_width(len(self._names), self._text.name)


def _refuse_one_object(text: Text) -> None:
    """Refuse a file that is one object: over several lines, or a `.json` of nested values."""
    lines = [line.strip() for line in text.head if line.strip()]
    if text.exact or not lines or not lines[0].startswith("{"):
        return
    first = _parse(lines[:1], 1)
    spread = first.faults and len(lines) > 1 and lines[0].endswith(("{", "[", ","))
    nested = all(type(value) in (list, dict) for value in first.records[0].values())
    if spread or (nested and len(lines) == 1 and extension(text.name) == "json"):
        raise NotRecordsError(
            f"{text.name} holds a JSON object, not a list of rows. Save an array of objects or "
            "one object a line, as pandas does with orient='records'"
        )


def _fast_frame(text: str, schema: Mapping[str, pl.DataType]) -> pl.DataFrame | None:
    """Let polars read lines that each have just these keys, in this order, with these types.

    It coerces other values, so give None for any block that does not match as a whole.
    """
    plain_keys = all(re.fullmatch(r"[\w .-]+", key) for key in schema)
    if not (0 < len(schema) <= _MOST_KEYS and plain_keys and set(schema.values()) <= set(_VALUES)):
        return None
    pairs = (f"{_key(key)}: ?(?:{_VALUES[dtype]}|null)" for key, dtype in schema.items())
    try:
        if not pl.Series([text]).str.contains(rf"\A(?:\{{{', ?'.join(pairs)}\}}\n)*\z")[0]:
            return None
    except pl.exceptions.ComputeError:  # the pattern is too large
        return None
    unknown = [key for key, dtype in schema.items() if dtype == pl.Null]
    frame = pl.read_ndjson(text.encode(), schema={**schema} | dict.fromkeys(unknown, pl.String))
    empty = [key for key in unknown if frame[key].null_count() == frame.height]
    return frame.with_columns(pl.lit(None).alias(key) for key in empty)


def _key(key: str) -> str:
    """Match the key as it is, or with escapes beyond ASCII."""
    spellings = {json.dumps(key), json.dumps(key, ensure_ascii=False)}
    return f"(?:{'|'.join(map(pl.escape_regex, sorted(spellings)))})"


def _has_half_pair(written: str, record: _Record) -> bool:
    """Tell whether an escape has made a character that UTF-8 cannot hold."""
    escapes = "\\ud" in written or "\\uD" in written
    return escapes and bool(_HALF_PAIR.search(_ENCODER.encode(record)))


def _parse(lines: list[str], first: int) -> _Objects:
    found = _Objects([], [], {})
    for number, line in enumerate(lines, first):
        if not (line := line.strip()):
            continue
        try:
            record, end = _DECODER.raw_decode(line)
            if type(record) is not dict or (end < len(line) and line[end:].strip(" ,")):
                record, found.faults[number] = {}, "malformed JSON: not one object"
            elif _has_half_pair(line, record):
                record, found.faults[number] = {}, "malformed JSON: half of a surrogate pair"
        except (ValueError, RecursionError):
            record, found.faults[number] = {}, "malformed JSON"
        found.records.append(record)
        found.lines.append(number)
    return found


def _array(text: Text) -> Iterator[_Objects]:
    """Read an array. It has no line to resume from, so a fault in it ends the reading."""
    with text.stream() as stream:
        buffer = stream.read(BLOCK)
        at, counted, line = buffer.index("[") + 1, 0, 1
        while True:
            records, numbers = [], []
            text.checked(buffer, line)
            with contextlib.suppress(ValueError, RecursionError):
                while True:
                    at = next(_BETWEEN.finditer(buffer, at)).end()
                    line, counted = line + buffer.count("\n", counted, at), at
                    if not buffer.startswith("{", at):
                        break
                    record, at = _DECODER.raw_decode(buffer, at)
                    if _has_half_pair(buffer[counted:at], record):
                        raise PairscoreError(f"{text.name}, line {line}: half of a surrogate pair")
                    records.append(record)
                    numbers.append(line)
            yield _Objects(records, numbers, {})
            more = stream.read(BLOCK)
            if not more and buffer[at:].strip() == "]":
                return
            if not more:
                raise PairscoreError(f"{text.name}, line {line}: malformed JSON in the array")
            if len(buffer) - at > MAX_ROW:
                raise row_too_long(text.name, line)
            buffer, at, counted = buffer[at:] + more, 0, 0


def _frame(records: list[_Record], names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame({name: _column(name, [row.get(name) for row in records]) for name in names})


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = frozenset(map(type, values)) - {_NONE}
    with contextlib.suppress(TypeError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        if kinds in _SCALARS and not (kinds == {int, float} and any(map(_is_big, values))):
            return pl.Series(name, values, dtype=_SCALARS[kinds])
        if kinds == {list} and set(map(type, _flat(values))) <= {str, _NONE}:
            if any(_flat(values)):
                return _string_lists(name, values)
            return pl.Series(name, values)
        if kinds in ({list}, {dict}) and all(map(_is_regular, values)):
            nested = pl.Series(name, values)
            if nested.dtype != pl.Object and nested.to_list() == values:
                return nested
    cells = [value if type(value) in (str, _NONE) else _ENCODER.encode(value) for value in values]
    return pl.Series(name, cells, dtype=pl.String)


def _is_big(value: Any) -> bool:
    return type(value) is int and abs(value) > EXACT_IN_FLOAT


def _flat(lists: list[Any]) -> Iterator[Any]:
    return chain.from_iterable(filter(None, lists))


def _string_lists(name: str, values: list[Any]) -> pl.Series:
    """Convert by way of JSON, since polars takes several times as long over Python's lists."""
    whole = pl.Series([_ENCODER.encode(values)])
    return whole.str.json_decode(pl.List(pl.List(pl.String)))[0].alias(name)


def _is_regular(value: Any, depth: int = 0) -> bool:
    """Tell whether Parquet can hold the value: it has no empty object, and is not too deep."""
    if type(value) not in (list, dict):
        return type(value) is not int or abs(value) < 1 << 63
    inner = value.values() if type(value) is dict else value
    return value != {} and depth < 8 and all(_is_regular(part, depth + 1) for part in inner)
