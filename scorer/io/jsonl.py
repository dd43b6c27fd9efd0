"""JSON Lines, and a JSON array of objects. No value is coerced: a column of mixed types is text."""

import contextlib
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.chunk import BLOCK, MAX_ROW, Chunk, check_width, row_too_long
from pairscore.io.text import DAMAGE, Text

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
_Record = dict[str, Any]


def is_array(head: list[str]) -> bool:
    return bool(re.match(r"\s*\[\s*(\{|\]\s*$)", "\n".join(head)))


def jsonl_chunks(text: Text) -> Iterator[Chunk]:
    names: dict[str, None] = {}  # once seen, a key is a column of every later chunk
    for records, lines, faults in (_array if is_array(text.head()) else _lines)(text):
        for keys in dict.fromkeys(map(tuple, records)):
            names.update(dict.fromkeys(keys))
        check_width(len(names), text.name)
        if not names and faults:
            line = min(faults)
            raise PairscoreError(
                f"{text.name}, line {line}: {faults[line]}. JSON Lines has one object on each "
                "line; for another kind of file, name its --format"
            )
        if records:
            try:
                frame = _frame(records, names)
            except UnicodeError:
                records = [_encodable(*pair, faults) for pair in zip(records, lines, strict=True)]
                names = dict.fromkeys(name.encode(errors="replace").decode() for name in names)
                frame = _frame(records, names)
            yield Chunk.of(frame, lines, faults)


def _lines(text: Text) -> Iterator[tuple[list[_Record], list[int], dict[int, str]]]:
    for first, lines, faults in text.blocks():
        records, numbers = [], []
        for number, line in enumerate(lines, first):
            if not (line := line.strip()):
                continue
            try:
                record, end = _DECODER.raw_decode(line)
                if type(record) is not dict or (end < len(line) and line[end:].strip(" ,")):
                    record, faults[number] = {}, "not one JSON object"
            except (ValueError, RecursionError):
                record, faults[number] = {}, "malformed JSON"
            records.append(record)
            numbers.append(number)
        yield records, numbers, faults


def _array(text: Text) -> Iterator[tuple[list[_Record], list[int], dict[int, str]]]:
    """An array has no line to resume from, so a fault in it ends the reading."""
    with text.stream() as stream:
        buffer = stream.read(BLOCK)
        at, counted, line = buffer.index("[") + 1, 0, 1
        while True:
            records, numbers = [], []
            if DAMAGE in buffer:
                raise PairscoreError(f"{text.name} is not all {text.encoding}; see --encoding")
            with contextlib.suppress(ValueError, RecursionError):
                while True:
                    at = next(_BETWEEN.finditer(buffer, at)).end()
                    line, counted = line + buffer.count("\n", counted, at), at
                    if not buffer.startswith("{", at):
                        break
                    record, at = _DECODER.raw_decode(buffer, at)
                    records.append(record)
                    numbers.append(line)
            yield records, numbers, {}
            more = stream.read(BLOCK)
            if not more and buffer[at:].strip() == "]":
                return
            if not more:
                raise PairscoreError(f"{text.name}, line {line}: malformed JSON in the array")
            if len(buffer) - at > MAX_ROW:
                raise row_too_long(text.name, line)
            buffer, at, counted = buffer[at:] + more, 0, 0


def _frame(records: list[_Record], names: dict[str, None]) -> pl.DataFrame:
    return pl.DataFrame([_column(name, [row.get(name) for row in records]) for name in names])


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = frozenset(map(type, values)) - {_NONE}
    with contextlib.suppress(TypeError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        if kinds in _SCALARS:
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


def _flat(lists: list[Any]) -> Iterator[Any]:
    return chain.from_iterable(filter(None, lists))


def _string_lists(name: str, values: list[Any]) -> pl.Series:
    """By way of JSON: polars takes several times as long over Python's own lists."""
    whole = pl.Series([_ENCODER.encode(values)])
    return whole.str.json_decode(pl.List(pl.List(pl.String)))[0].alias(name)


def _is_regular(value: Any, depth: int = 0) -> bool:
    """Whether Parquet can hold the value: it has no empty object, and is not absurdly deep."""
    if type(value) not in (list, dict):
        return type(value) is not int or abs(value) < 1 << 63
    inner = value.values() if type(value) is dict else value
    return value != {} and depth < 8 and all(_is_regular(part, depth + 1) for part in inner)


def _encodable(record: _Record, line: int, faults: dict[int, str]) -> _Record:
    written = _ENCODER.encode(record)
    repaired = written.encode(errors="replace").decode()
    if repaired != written:
        faults[line] = "half of a surrogate pair in a \\u escape"
    return json.loads(repaired)
