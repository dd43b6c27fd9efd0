"""Open any supported input: a file, a pipe, or the tables in an archive."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import archive
from pairscore.io.arrow import arrow_blocks, arrow_record
from pairscore.io.block import Block, stack
from pairscore.io.delimited import Shape, delimited_blocks, find_shape, settle_quotes
from pairscore.io.file import EXTENSIONS, Copies, FilePath, InputFile, extension, uncompressed_name
from pairscore.io.header import HeaderHint, has_data
from pairscore.io.jsonl import NotRecordsError, jsonl_blocks
from pairscore.io.record import DELIMITERS, SIDECAR_ENDING, Record
from pairscore.io.text import Text, plain_blocks
from pairscore.io.workbook import workbook_blocks, workbook_record
from pairscore.names import SOURCE_COLUMN
from pairscore.settings import Dialect

_SIGNATURES = {
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04": "xlsx",
}
_DIVIDER = re.compile(r"[,;](?![\s\"'”’]|\d{3}\b|$)")  # as no sentence has it
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"  # .xls, and any workbook with a password


@dataclass(frozen=True)
class Input:
    """A table that can be read many times. Each reading gives one version of the file, or fails."""

    file: InputFile
    format: str
    read: Callable[[], Iterator[Block]]
    record: Record | None = None  # if pairscore wrote the file
    member: str | None = None  # its path in an archive

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def unit(self) -> str:
        return "row" if self.format in _SIGNATURES.values() else "line"

    @property
    def untyped(self) -> bool:
        """Tell whether its numbers are read as text."""
        return self.format in ("csv", "tsv", "txt", "xlsx")

    def sha256(self) -> str:
        return self.file.sha256()

    def check_unchanged(self) -> None:
        self.file.check_unchanged()

    def blocks(self) -> Generator[Block, None, None]:
        with self.file.reading():
            for block in (
                self.record.as_written(self.read(), self.name) if self.record else self.read()
            ):
                self.file.check_unchanged()
                yield block
            self.file.check_unchanged()

    def sound_frames(self) -> Iterator[pl.DataFrame]:
        for block in self.blocks():
            self.require_sound(block)
            yield block.frame

    def require_sound(self, block: Block) -> None:
        """Refuse a malformed row, for a caller that has no `status` to give it."""
        if (at := block.faults.is_not_null().index_of(True)) is not None:
            raise PairscoreError(f"{self.name}, {self.unit} {block.lines[at]}: {block.faults[at]}")

    def whole(self) -> pl.DataFrame:
        frame = stack(self.sound_frames())
        if not frame.width:
            raise PairscoreError(f"{self.name} is empty")
        return frame


@contextlib.contextmanager
def open_inputs(
    path: FilePath, dialect: Dialect, hint: HeaderHint | None = None
) -> Iterator[list[Input]]:
    """Open the table in a file, or in standard input for `-`, or the tables in an archive.

    A path that goes on inside an archive, such as `a.zip/data/*.csv`, chooses among its members.
    """
    with contextlib.ExitStack() as cleanup:
        opener = _Opener(dialect, hint or HeaderHint(), Copies(cleanup))
        file, contents = archive.open_path(path, opener.copies)
        beside = next(filter(os.path.isfile, _sidecar_names(str(file.path))), None)
        yield opener.members(file, contents) if contents else [opener.table(file, beside)]


@contextlib.contextmanager
def open_input(path: FilePath, dialect: Dialect, hint: HeaderHint | None) -> Iterator[Input]:
    """Open a path that must hold exactly one table."""
    with open_inputs(path, dialect, hint) as sources:
        if len(sources) > 1:
            several = f"{os.fspath(path)} holds {len(sources):,} tables"
            raise PairscoreError(f"{several}; name one, as in {sources[0].name}")
        yield sources[0]


def read_table(
    path: FilePath,
    *,
    dialect: Dialect | None = None,
    hint: HeaderHint | None = None,
    **keywords: Any,
) -> pl.DataFrame:
    """Read any supported file, whole. CSV, TSV, plain text and workbooks give String columns.

    The keywords are `format`, `encoding`, `delimiter`, `quotes` and `sheet`. A `hint` names the
    columns by which to find the header. An archive's tables are stacked, with `source_file`.
    """
    with open_inputs(path, replace(dialect or Dialect(), **keywords), hint) as sources:
        return stack(_with_source(each) if each.member else each.whole() for each in sources)


def _with_source(source: Input) -> pl.DataFrame:
    frame, kept_as = source.whole(), SOURCE_COLUMN
    while kept_as in frame.columns:
        kept_as = f"input_{kept_as}"
    frame = frame.rename({SOURCE_COLUMN: kept_as}, strict=False)
    return frame.with_columns(pl.lit(source.name).alias(SOURCE_COLUMN))


def _sidecar_names(name: str) -> tuple[str, str]:
    """Name both places of a result's record: the result may have been compressed since."""
    return name + SIDECAR_ENDING, uncompressed_name(name) + SIDECAR_ENDING


@dataclass(frozen=True)
class _Opener:
    dialect: Dialect
    hint: HeaderHint
    copies: Copies

    def table(self, file: InputFile, sidecar: FilePath | None) -> Input:
        with file.reading():
            start, ending = file.start(8), extension(file.name)
            if start.startswith(_OLD_WORKBOOK) or ending in ("ods", "numbers", "xlsb"):
                raise PairscoreError(f"{file.name}: save this workbook as .xlsx without a password")
            record = None
            if sidecar:
                record = Record.parse(Path(sidecar).read_text("utf-8", "replace"), file.name)
                if own := _own_text(file, record):
                    return own
            # A signature outranks --input-format, which may be meant for another table.
            signed = (kind for mark, kind in _SIGNATURES.items() if re.match(mark, start))
            kind = next(signed, None) or self.dialect.format or EXTENSIONS.get(ending, "txt")
            if kind in _SIGNATURES.values():
                return self._binary(file, kind)
            # Whatever saved a result again has quoted its cells as CSV does.
            quotes = self.dialect.quotes or ("csv" if record or self.hint.is_result else None)
            return replace(
                self._text(file, kind, replace(self.dialect, quotes=quotes)), record=record
            )

    def _binary(self, file: InputFile, kind: str) -> Input:
        if file.is_compressed:  # these formats are read out of order
            with file.open() as stream:
                copy = self.copies.add(file.name, stream)
            file.check_unchanged()
            file = copy
        written = workbook_record(file) if kind == "xlsx" else arrow_record(file, kind)
        record = Record.parse(written, file.name) if written else None
        if kind == "xlsx":
            read = partial(workbook_blocks, file, self.dialect.sheet, self.hint, record)
            return Input(file, kind, read, record)
        self._refuse_names(file)
        return Input(file, kind, partial(arrow_blocks, file, kind, record is None), record)

    def _text(self, file: InputFile, kind: str, dialect: Dialect) -> Input:
        text, names = Text.of(file, dialect.encoding), self.hint.names
        undecided = kind == "txt" and not dialect.format  # Excel and R save tables as .txt
        starts_as_json = re.match(r'\s*(\[\s*)?\{\s*"', "\n".join(text.head))
        if kind == "jsonl" or (undecided and starts_as_json):
            self._refuse_names(file)
            return Input(file, "jsonl", partial(jsonl_blocks, text))
        if dialect.format == "txt":
            if len(names) > 1:
                raise PairscoreError(
                    "--input-format txt is one column, and --columns names several"
                )
            return Input(file, kind, partial(plain_blocks, text, names[0] if names else "text"))
        shape = find_shape(text, dialect, self.hint, DELIMITERS.get(kind, "\t"))
        if shape is None:
            return Input(file, kind, lambda: iter(()))
        if undecided and not (dialect.delimiter or names or self._is_table(text, shape)):
            return Input(file, kind, partial(plain_blocks, text, "text"))
        tabbed = shape.delimiter == "\t" or kind == "tsv" or (undecided and len(shape.header) == 1)
        if tabbed and not shape.quotes:
            shape = settle_quotes(text, shape)
        if shape.header_line > 1 or (undecided and shape.header_line):
            file.notice(logging.INFO, f"line {shape.header_line} is read as the header")
        kind = "tsv" if shape.delimiter == "\t" else "csv"
        return Input(file, kind, partial(delimited_blocks, text, shape))

    def _is_table(self, text: Text, shape: Shape) -> bool:
        """Tell a table from a sentence a line, and refuse a table that has no header."""
        lines = [line.strip() for line in text.head if line.strip()]
        below = next(filter(str.strip, text.head[shape.body_line - 1 :]), "")
        if shape.hinted and not has_data(shape.header):
            if len(shape.header) > 1 and shape.delimiter in below:
                return True
            if len(shape.header) == 1 and text.head[shape.header_line - 1].strip() == lines[0]:
                return True
        tabs = any("\t" in line for line in lines)
        if not (tabs or all(map(_DIVIDER.search, lines))):
            return False
        if len(shape.header) > 1 and not has_data(shape.header):
            return True
        raise PairscoreError(
            f"{text.name} is divided into cells, and has no header. Name its columns with "
            "--columns, or add --input-format txt if each line is one sentence"
        )

    def _refuse_names(self, file: InputFile) -> None:
        if self.hint.names:
            raise PairscoreError(f"{file.name} names its own columns, so --columns does not apply")

    def members(self, file: InputFile, contents: archive.Contents) -> list[Input]:
        """Open an archive's tables. Unless the user named them, they must all be of one kind."""
        fitting: list[Input] = []
        others: list[Input] = []
        for member, copy in contents.tables.items():
            beside = filter(None, map(contents.sidecars.get, _sidecar_names(member)))
            try:
                table = self.table(copy, next((found.path for found in beside), None))
                columns = [] if contents.named else _first_columns(table)
            except PairscoreError as error:
                raise PairscoreError(f"{error}. {_advice(file, 'FOLDER/*.csv')}") from error
            if contents.named or columns:
                fits = table.format != "txt" and self.hint.score(columns)
                (fitting if fits else others).append(replace(table, member=member))
        if fitting and others:
            pattern = archive.pattern_for(str(fitting[0].member), [str(t.member) for t in others])
            raise PairscoreError(
                f"{others[0].name} lacks the columns that {fitting[0].member} has. "
                + _advice(file, pattern)
            )
        if not (tables := fitting or others):
            raise PairscoreError(f"the archive {file.name} has no table with any content")
        if not contents.named:
            _refuse_twins(file, tables)
        empty = contents.tables.keys() - {table.member for table in tables}
        archive.report_skipped(file, sorted(empty) + contents.skipped)
        return tables


def _advice(file: InputFile, pattern: str) -> str:
    return f"To leave it out, name the members to read, as in '{file.name}/{pattern}'"


def _refuse_twins(file: InputFile, tables: list[Input]) -> None:
    """Refuse members that have the same content, or the same name in two formats."""
    seen: dict[str, Input] = {}
    for table in tables:
        stem = PurePosixPath(uncompressed_name(str(table.member))).stem
        namesake, copy = seen.setdefault(f"/{stem}", table), seen.setdefault(table.sha256(), table)
        twin = namesake if extension(namesake.name) != extension(table.name) else copy
        if twin is not table:
            pattern = archive.pattern_for(str(twin.member), [str(table.member)])
            raise PairscoreError(
                f"{table.name} repeats the table {twin.member}. {_advice(file, pattern)}"
            )


def _own_text(file: InputFile, record: Record) -> Input | None:
    """Open a text result that is still as pairscore wrote it. No flag changes how that is read."""
    if (
        record.size is not None
        and not file.is_compressed
        and record.size != file.path.stat().st_size
    ):
        return None
    text, ending = Text(file, exact=True), extension(file.name)
    if ending == "jsonl" and file.start(2) in (b'{"', b""):
        return Input(file, "jsonl", partial(jsonl_blocks, text), record)
    mark, names = record.delimiter or DELIMITERS.get(ending), record.written_names()
    if not names or mark not in DELIMITERS.values():
        return None
    header = pl.DataFrame(schema=names).write_csv(separator=str(mark)).encode()
    if file.start(len(header)) != header:
        return None
    shape = Shape(names, str(mark), body_line=1 + header.count(b"\n"), quotes="csv")
    kind = "tsv" if mark == "\t" else "csv"
    return Input(file, kind, partial(delimited_blocks, text, shape), record)


def _first_columns(table: Input) -> list[str]:
    """List a member's columns, or none if it turns out to be no table."""
    try:
        with contextlib.closing(table.blocks()) as blocks:
            return next((block.frame.columns for block in blocks if block.frame.width), [])
    except NotRecordsError:
        if extension(table.name) == "json":  # which may be any document
            return []
        raise
