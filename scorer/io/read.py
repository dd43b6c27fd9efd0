"""Opening any supported input: a file, a pipe, or the tables in an archive."""

import contextlib
import os
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import archive, formats
from pairscore.io.block import Block
from pairscore.io.file import Copies, InputFile, explained, extension, uncompressed_name
from pairscore.io.formats import Reader
from pairscore.io.header import NO_HINT, HeaderHint, header_hint
from pairscore.io.jsonl import NotRecordsError
from pairscore.io.record import SIDECAR_ENDING, Record
from pairscore.io.schema import stack
from pairscore.names import SOURCE_COLUMN
from pairscore.settings import Dialect, Layout

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Input:
    """A table whose format is settled. It can be read any number of times.

    Every reading gives the version that `sha256` names, or ends in an error.
    """

    file: InputFile
    reader: Reader
    member: str | None = None  # its path in an archive

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def path(self) -> Path:
        """Of a copy, if the input was a pipe, in an archive, or a compressed binary file."""
        return self.file.path

    @property
    def format(self) -> str:
        return self.reader.format

    @property
    def unit(self) -> str:
        return "row" if self.format in formats.BINARY_FORMATS else "line"

    def sha256(self) -> str:
        return self.file.sha256()

    def check_unchanged(self) -> None:
        """For a caller that stops before the last block; `blocks` does this at its end."""
        with explained(self.name):
            self.file.check_unchanged()

    def blocks(self) -> Generator[Block, None, None]:
        with self.file.reading():
            for block in self.reader.blocks():
                self.file.check_stamp()
                yield block
        self.check_unchanged()

    def sound_frames(self) -> Iterator[pl.DataFrame]:
        for block in self.blocks():
            self.require_sound(block)
            yield block.frame

    def require_sound(self, block: Block) -> None:
        """For callers that have no `status` to give a malformed row, which is then an error."""
        if (at := block.faults.is_not_null().index_of(True)) is not None:
            raise PairscoreError(f"{self.name}, {self.unit} {block.lines[at]}: {block.faults[at]}")


@contextlib.contextmanager
def open_inputs(
    path: FilePath, dialect: Dialect, hint: HeaderHint | None = None
) -> Iterator[list[Input]]:
    """The table in a file, or in standard input for `-`, or the tables in an archive.

    A path that goes on inside an archive, such as `a.zip/data/*.csv`, chooses among its members.
    """
    with contextlib.ExitStack() as cleanup:
        opener = _Opener(dialect, hint or NO_HINT, Copies(cleanup))
        yield opener.open(path)


@contextlib.contextmanager
def open_input(path: FilePath, dialect: Dialect, hint: HeaderHint | None) -> Iterator[Input]:
    """As `open_inputs`, where exactly one table is wanted."""
    with open_inputs(path, dialect, hint) as sources:
        if len(sources) > 1:
            several = f"{os.fspath(path)} holds {len(sources):,} tables"
            raise PairscoreError(f"{several}; name one, as in {sources[0].name}")
        yield sources[0]


def open_path(given: FilePath, copies: Copies) -> tuple[InputFile, archive.Contents | None]:
    """The file that a path names, and if that is an archive, the members that the path chooses."""
    name = os.fsencode(given).decode(errors="replace")
    pattern = ""
    with explained(name):
        if name == "-":
            file = copies.add("standard input", sys.stdin.buffer)
        else:
            path, pattern = archive.split_path(Path(given))
            shown = os.fsencode(path).decode(errors="replace") if pattern else name
            file = _regular_file(path, shown, copies)
    with file.reading():
        if archive.is_archive(file):
            return file, archive.unpack(file, pattern, copies)
    if pattern:
        raise PairscoreError(f"{name}: no such file")
    return file, None


def _regular_file(path: Path, name: str, copies: Copies) -> InputFile:
    if not path.exists():
        raise PairscoreError(f"{name}: no such file")
    if path.is_dir():
        raise PairscoreError(f"{name} is a folder; name the files in it")
    if path.is_file():
        return InputFile(name, path)
    with path.open("rb") as pipe:
        return copies.add(name, pipe)


@dataclass(frozen=True)
class _Opener:
    dialect: Dialect
    hint: HeaderHint
    copies: Copies

    def open(self, given: FilePath) -> list[Input]:
        file, contents = open_path(given, self.copies)
        with file.reading():
            if contents:
                return self._members(file, contents)
            beside = next(filter(os.path.isfile, _sidecar_names(str(file.path))), None)
            return [self._table(file, Path(beside) if beside else None)]

    def _table(self, file: InputFile, sidecar: Path | None) -> Input:
        record = Record.parse(sidecar.read_text("utf-8", "replace"), file.name) if sidecar else None
        if record and (own := formats.own_text_reader(file, record)):
            return Input(file, own)
        if kind := formats.binary_format(file, self.dialect):
            if file.is_compressed:  # these formats are read out of order
                with file.open() as stream:
                    copy = self.copies.add(file.name, stream)
                file.check_unchanged()
                file = copy
            return Input(file, formats.binary_reader(file, kind, self.dialect, self.hint))
        # Whatever saved a result again has quoted its cells as CSV does.
        dialect = (
            replace(self.dialect, quotes=self.dialect.quotes or "csv") if record else self.dialect
        )
        return Input(file, replace(formats.text_reader(file, dialect, self.hint), record=record))

    def _members(self, file: InputFile, contents: archive.Contents) -> list[Input]:
        tables: list[Input] = []
        fitting: list[Input] = []
        try:
            for member, copy in contents.tables.items():
                beside = [contents.sidecars.get(name) for name in _sidecar_names(member)]
                with copy.reading():
                    table = self._table(copy, next((found.path for found in beside if found), None))
                table = replace(table, member=member)
                if contents.named:
                    tables.append(table)
                elif columns := _first_columns(table):
                    tables.append(table)
                    if table.format != "txt" and self.hint.score(columns):
                        fitting.append(table)
        except PairscoreError as error:
            advice = f"To leave it out, name the members to read, as in {file.name}/FOLDER/*.csv"
            raise PairscoreError(f"{error}. {advice}") from error
        # Beside tables with the wanted columns, the others are summaries and notes.
        chosen = fitting or tables
        if not chosen:
            raise PairscoreError(f"the archive {file.name} has no table with any content")
        left_out = contents.tables.keys() - {table.member for table in chosen}
        archive.report_skipped(file, sorted(left_out) + contents.skipped)
        return chosen


def _sidecar_names(name: str) -> tuple[str, str]:
    """A result may have been compressed since it was written."""
    return name + SIDECAR_ENDING, uncompressed_name(name) + SIDECAR_ENDING


def _first_columns(table: Input) -> list[str]:
    """Empty if the member turns out to be no table."""
    try:
        with contextlib.closing(table.blocks()) as blocks:
            return next((block.frame.columns for block in blocks if block.frame.width), [])
    except NotRecordsError:
        if extension(table.name) == "json":  # which may be any document
            return []
        raise


def read_whole(source: Input) -> pl.DataFrame:
    """All rows, in one schema."""
    frame = stack(source.sound_frames())
    if not frame.width:
        raise PairscoreError(f"{source.name} is empty")
    return frame


def read_table(
    path: FilePath,
    *,
    layout: Layout | None = None,
    dialect: Dialect | None = None,
    hint: HeaderHint | None = None,
    **keywords: Any,
) -> pl.DataFrame:
    """Any supported file, whole. CSV, TSV, plain text and workbooks give String columns.

    The keywords `format`, `encoding`, `delimiter`, `quotes` and `sheet` are the fields of
    `dialect`. With a `layout`, the header and the sheet are those that name its sentence columns;
    a `hint` does the same for other columns. An archive's tables are stacked, with `source_file`.
    """
    dialect = replace(dialect or Dialect(), **keywords)
    with open_inputs(path, dialect, header_hint(layout) if layout else hint) as sources:
        if sources[0].member is None:
            return read_whole(sources[0])
        return stack(_with_source(read_whole(source), source.name) for source in sources)


def _with_source(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    kept_as = SOURCE_COLUMN
    while kept_as in frame.columns:
        kept_as = f"input_{kept_as}"
    frame = frame.rename({SOURCE_COLUMN: kept_as}, strict=False)
    return frame.with_columns(pl.lit(name).alias(SOURCE_COLUMN))
