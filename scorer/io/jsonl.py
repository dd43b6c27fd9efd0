"""JSON Lines, and a JSON array of objects. No value is coerced: a column of mixed types is text."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import native
from pairscore.io.block import (
    BLOCK,
    MAX_ROW,
    Block,
    block_slices,
    check_width,
    most_rows,
    row_too_long,
)
from pairscore.io.schema import EXACT_IN_FLOAT
from pairscore.io.text import DAMAGE, Lines, Text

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
_Record = dict[str, Any]


class NotRecordsError(PairscoreError):
    """The file does not begin as JSON Lines does."""


class _Objects(NamedTuple):
    records: list[_Record]  # empty for a malformed line
    lines: list[int]
    faults: dict[int, str]  # by line


def is_array(head: list[str]) -> bool:
    return bool(re.match(r"\s*\[\s*(\{|\]\s*$)", "\n".join(head)))


def jsonl_blocks(text: Text) -> Iterator[Block]:
    reader = _Reader(text)
    if is_array(text.head):
        for objects in _array(text):
            yield from reader.blocks(objects)
        return
    for lines in text.blocks():
        if clean := reader.clean_block(lines):
            yield clean
        else:
            yield from reader.blocks(_parse(lines.split(), lines.first, lines.faults))


class _Reader:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._names: dict[str, None] = {}  # once seen, a key is a column of every later block

    def blocks(self, objects: _Objects) -> Iterator[Block]:
        records, lines, faults = objects
        keys = dict.fromkeys(chain.from_iterable(records))
        if _HALF_PAIR.search("".join(keys)):
            records = _repaired(objects)
            keys = dict.fromkeys(chain.from_iterable(records))
        self._add_names(keys)
        if not self._names and faults:
            line = min(faults)
            raise NotRecordsError(
                f"{self._text.name}, line {line}: {faults[line]}. JSON Lines has one object on "
                "each line; for another kind of file, name its --input-format"
            )
        if not records:
            return
        if self._text.limited and lines == [1] and _is_whole_table(records[0]):
            raise NotRecordsError(
                f"{self._text.name} is one JSON object that holds a whole table. Save an object "
                "for each row, as pandas does with orient='records'"
            )
        for rows in block_slices(len(records), len(self._names)):
            try:
                frame = _frame(records[rows], self._names)
            except UnicodeError:
                frame = _frame(_repaired(_Objects(records[rows], lines[rows], faults)), self._names)
            yield Block.of(frame, lines[rows], faults)

    def clean_block(self, lines: Lines) -> Block | None:
        """The lines by the fast path, if all have the keys and the types of the first few."""
        if len(lines.text) < native.SMALLEST or lines.faults:
            return None
        first_few = lines.text[:_SAMPLE_CHARACTERS].split("\n")[:-1][:_SAMPLE_LINES]
        sample = _parse(first_few, lines.first, {})
        if sample.faults or not sample.records:
            return None
        try:
            schema = _frame(sample.records, sample.records[0]).schema
        except UnicodeError:
            return None
        width = len({*self._names, *schema})
        if width > len(schema) and lines.count > most_rows(width):
            return None
        frame = native.json_frame(lines.text, schema)
        if frame is None:
            return None
        self._add_names(schema)
        absent = pl.Series(dtype=pl.Null).extend_constant(None, frame.height)
        columns = {name: frame[name] if name in schema else absent for name in self._names}
        return Block.consecutive(pl.DataFrame(columns), lines.first)

    def _add_names(self, keys: Iterable[str]) -> None:
        self._names.update(dict.fromkeys(keys))
        if self._text.limited:
            check_width(len(self._names), self._text.name)


def _is_whole_table(record: _Record) -> bool:
    """As pandas' `to_json` writes it, in the layouts `columns`, `index`, `split` and `table`."""
    numbered = all(type(part) is dict and "0" in part for part in record.values())
    has_rows = type(record.get("data")) is list and ("columns" in record or "schema" in record)
    return bool(record) and (numbered or has_rows or type(record.get("0")) is dict)


def _parse(lines: list[str], first: int, damaged: dict[int, str]) -> _Objects:
    found = _Objects([], [], dict(damaged))
    for number, line in enumerate(lines, first):
        if not (line := line.strip()):
            continue
        try:
            record, end = _DECODER.raw_decode(line)
            if type(record) is not dict or (end < len(line) and line[end:].strip(" ,")):
                record, found.faults[number] = {}, "not one JSON object"
        except (ValueError, RecursionError):
            record, found.faults[number] = {}, "malformed JSON"
        found.records.append(record)
        found.lines.append(number)
    return found


def _array(text: Text) -> Iterator[_Objects]:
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
    """By way of JSON: polars takes several times as long over Python's own lists."""
    whole = pl.Series([_ENCODER.encode(values)])
    return whole.str.json_decode(pl.List(pl.List(pl.String)))[0].alias(name)


def _is_regular(value: Any, depth: int = 0) -> bool:
    """Whether Parquet can hold the value: it has no empty object, and is not absurdly deep."""
    if type(value) not in (list, dict):
        return type(value) is not int or abs(value) < 1 << 63
    inner = value.values() if type(value) is dict else value
    return value != {} and depth < 8 and all(_is_regular(part, depth + 1) for part in inner)


def _repaired(objects: _Objects) -> list[_Record]:
    """The records with `?` for what UTF-8 cannot hold. Those that changed get a fault."""
    records = []
    for record, line in zip(objects.records, objects.lines, strict=True):
        written, changes = _HALF_PAIR.subn("?", _ENCODER.encode(record))
        if changes:
            objects.faults[line] = "half of a surrogate pair in a \\u escape"
        records.append(json.loads(written) if changes else record)
    return records
