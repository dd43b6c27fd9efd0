"""What a result records of itself: its provenance, its columns' types, and how it was written."""

import ast
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import Block
from pairscore.io.values import escape_formulas, unescape_formulas

RESULT_FORMAT = 2  # format 1 had no escapes, abbreviations or size
SIDECAR_ENDING = ".provenance.json"
DELIMITERS = {"csv": ",", "tsv": "\t"}
LONG_CELL = 1_000  # bytes
_ABBREVIATION = r"… \[as above, [0-9a-f]{12}\]$"
_WRITING = ("delimiter", "escaped", "abbreviated", "size")


@dataclass(frozen=True)
class Record:
    provenance: dict[str, Any] = field(default_factory=dict)
    types: dict[str, Any] = field(default_factory=dict)  # None for one that polars does not know
    delimiter: str | None = None  # the first release left it to the extension
    escaped: bool = False  # by `escape_formulas`
    abbreviated: bool = False  # by `abbreviate`
    size: int | None = None  # of a text file, in bytes, so that another program's save shows

    @staticmethod
    def parse(written: str, name: str) -> "Record":
        try:
            provenance = dict(json.loads(written or "{}"))
            version = int(provenance.pop("result_format", RESULT_FORMAT))
            if version > RESULT_FORMAT:
                raise PairscoreError(
                    f"{name} is in result format {version}, and this pairscore reads up to "
                    f"{RESULT_FORMAT}; upgrade pairscore"
                )
            types = {key: parse_type(kind) for key, kind in provenance.pop("types", {}).items()}
            writing = {key: provenance.pop(key) for key in _WRITING if key in provenance}
        except (ValueError, TypeError, AttributeError) as error:
            raise PairscoreError(f"the provenance of {name} is damaged: {error}") from error
        return Record(provenance, types, **writing)

    def as_json(self) -> dict[str, Any]:
        """Make the object that `parse` reads."""
        types = {name: str(dtype) for name, dtype in self.types.items()}
        entries = {key: getattr(self, key) for key in _WRITING} | {"types": types}
        written = {key: value for key, value in entries.items() if value}
        return self.provenance | {"result_format": RESULT_FORMAT} | written

    def written_names(self) -> list[str]:
        names = pl.Series(list(self.types), dtype=pl.String)
        return (escape_formulas(names) if self.escaped else names).to_list()

    def as_written(self, blocks: Iterator[Block], name: str) -> Iterator[Block]:
        """Take off the escapes and abbreviations, to give the text that the writer was given."""
        latest: dict[str, str] = {}
        for block in blocks:
            if not (self.escaped or self.abbreviated):
                yield block
                continue
            names, columns = pl.Series(block.frame.columns, dtype=pl.String), []
            for column in block.frame:
                if column.dtype == pl.String:
                    column = unescape_formulas(column) if self.escaped else column
                    column = _expand(column, latest, name) if self.abbreviated else column
                columns.append(column)
            names = unescape_formulas(names) if self.escaped else names
            yield replace(block, frame=pl.DataFrame(dict(zip(names, columns, strict=True))))


def abbreviate(cells: pl.Series) -> pl.Series:
    """Shorten each long cell that repeats the one above, as a text does on its words' rows."""
    if not (long := cells.str.len_bytes() > LONG_CELL).any():
        return cells
    repeats = long & (cells == cells.shift())
    firsts = (long & ~repeats.fill_null(False)).arg_true()
    short = cells.clear(len(cells)).scatter(firsts, list(map(_abbreviation, cells[firsts])))
    return short.forward_fill().zip_with(repeats.fill_null(False), cells)


def _abbreviation(text: str) -> str:
    return f"{text[:30]}… [as above, {hashlib.sha256(text.encode()).hexdigest()[:12]}]"


def _expand(cells: pl.Series, latest: dict[str, str], name: str) -> pl.Series:
    """Undo `abbreviate`. `latest` carries each column's last long cell from block to block."""
    long = cells.filter(cells.str.len_bytes() > LONG_CELL)
    known = [latest.get(cells.name, ""), *long]
    latest[cells.name] = known[-1]
    short = cells.str.contains(_ABBREVIATION).fill_null(False)
    if not short.any():
        return cells
    places = {_abbreviation(text): place for place, text in enumerate(known)}
    escaped = ((place, text) for place, text in enumerate(known) if text.startswith("'"))
    places |= {"'" + _abbreviation(text[1:]): place for place, text in escaped}
    found = cells.replace_strict(places, default=None, return_dtype=pl.UInt32)
    if (lost := (short & found.is_null()).index_of(True)) is not None:
        raise PairscoreError(
            f"{name}: the row that spelled out {cells[lost]!r} has been moved or deleted. To sort "
            "or filter long texts elsewhere, write .parquet, or add --plain-csv"
        )
    return pl.Series(cells.name, known).gather(found).zip_with(short, cells)


def sidecar(path: Path) -> Path:
    """Name the file in which a text format keeps its record."""
    return path.with_name(path.name + SIDECAR_ENDING)


def parse_type(written: str) -> pl.DataType | None:
    """Read a type as polars prints it, such as `List(Struct({'a': Int64}))`."""
    try:
        dtype = _build(ast.parse(written, mode="eval").body)
        dtype = dtype() if isinstance(dtype, type) else dtype
    except (SyntaxError, ValueError, TypeError, RecursionError, pl.exceptions.PolarsError):
        return None
    return dtype if isinstance(dtype, pl.DataType) else None


def _build(node: ast.expr | None) -> Any:
    """Evaluate only polars' types and literals, since a record may come from anywhere."""
    match node:
        case ast.Name(name):
            found = vars(pl).get(name)
            if not (isinstance(found, type) and issubclass(found, pl.DataType)):
                raise ValueError(name)
            return found
        case ast.Call(ast.Name() as function, arguments, keywords):
            named = {str(keyword.arg): _build(keyword.value) for keyword in keywords}
            return _build(function)(*map(_build, arguments), **named)
        case ast.Dict(keys, values):
            return dict(zip(map(_build, keys), map(_build, values), strict=True))
    return ast.literal_eval(node or "")
