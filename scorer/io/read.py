"""Opening any supported input: its compression, its format, and the reader for it."""

import bz2
import contextlib
import gzip
import io
import logging
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import delimited
from pairscore.io.arrow import arrow_chunks
from pairscore.io.chunk import Chunk
from pairscore.io.encoding import check_encoding, detect_encoding
from pairscore.io.jsonl import is_array, jsonl_chunks
from pairscore.io.schema import Schema, conform, widen
from pairscore.io.text import Text, plain_chunks
from pairscore.io.workbook import workbook_chunks
from pairscore.settings import INPUT_FORMATS, Dialect, Layout

FilePath = str | os.PathLike[str]
Reader = Callable[[], Iterator[Chunk]]

_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_BINARY = {
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04": "xlsx",
}
_ALIASES = {"tab": "tsv", "ndjson": "jsonl", "json": "jsonl", "feather": "arrow", "xlsm": "xlsx"}
_EXTENSIONS = {kind: kind for kind in INPUT_FORMATS} | _ALIASES
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Input:
    """An input whose format is settled. It can be read any number of times."""

    name: str
    path: Path  # of a copy, if the input was a pipe or a compressed binary file
    format: str
    reader: Reader

    @property
    def unit(self) -> str:
        return "row" if self.format in _BINARY.values() else "line"

    def chunks(self) -> Generator[Chunk, None, None]:
        with _reading(self.name):
            yield from self.reader()

    def sound_frames(self) -> Iterator[pl.DataFrame]:
        """For callers that have no `status` to give a malformed row, which is then an error."""
        for chunk in self.chunks():
            for at in chunk.faults.is_not_null().arg_true().head(1):
                where = f"{self.name}, {self.unit} {chunk.lines[at]}"
                raise PairscoreError(f"{where}: {chunk.faults[at]}")
            yield chunk.frame


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise PairscoreError(f"{name} is damaged or cut short: {error}") from error
    except UnicodeError as error:
        raise PairscoreError(f"{name} cannot be decoded: {error}; see --encoding") from error
    except OSError as error:
        raise PairscoreError(f"{name} cannot be read: {error.strerror or error}") from error


@contextlib.contextmanager
def open_input(path: FilePath, dialect: Dialect, layout: Layout | None) -> Iterator[Input]:
    """Open a file, or `-` for standard input. A `layout` says which header to look for."""
    piped = os.fspath(path) == "-"
    name = "standard input" if piped else os.fsencode(path).decode(errors="replace")
    with contextlib.ExitStack() as stack:

        def spool(stream: IO[bytes]) -> Path:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pairscore-")), "in")
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
            return copy

        with _reading(name):
            local = spool(sys.stdin.buffer) if piped else Path(path)
            if not local.exists():
                raise PairscoreError(f"{name}: no such file")
            if local.is_dir():
                raise PairscoreError(f"{name} is a folder; name the files in it")
            if not local.is_file():
                local = spool(stack.enter_context(local.open("rb")))
            unpack = _match(partial(io.FileIO, local), _COMPRESSIONS)
            opener: Callable[[], Any] = partial(unpack or open, local, "rb")
            extension = re.sub(r"\.(gz|bz2|xz)$", "", name.lower()).rpartition(".")[2]
            if _match(opener, {rb"\xd0\xcf\x11\xe0": True}) or extension in ("ods", "numbers"):
                raise PairscoreError(f"{name}: save this workbook as .xlsx without a password")
            kind = dialect.format or _match(opener, _BINARY) or _EXTENSIONS.get(extension)
            reader: Reader
            if kind and kind in _BINARY.values():
                if unpack:
                    local = spool(stack.enter_context(opener()))
                if kind == "xlsx":
                    reader = partial(workbook_chunks, local, name, dialect.sheet, layout)
                else:
                    reader = partial(arrow_chunks, local, name, kind)
            else:
                with opener() as stream:
                    given = dialect.encoding
                    encoding = check_encoding(given) if given else detect_encoding(stream, name)
                kind, reader = _text_reader(Text(name, opener, encoding), kind, dialect, layout)
        yield Input(name, local, kind, reader)


def _match(opener: Callable[[], IO[bytes]], signatures: dict[bytes, Any]) -> Any:
    with opener() as stream:
        start = stream.read(8)
    return next((value for mark, value in signatures.items() if re.match(mark, start)), None)


def _text_reader(
    text: Text, kind: str | None, dialect: Dialect, layout: Layout | None
) -> tuple[str, Reader]:
    head = [line for line in text.head() if line.strip()]
    guessing = kind in (None, "txt") and not dialect.format
    looks_json = bool(head) and (is_array(head) or re.match(r'\s*\{\s*"', head[0]))
    if kind == "jsonl" or (guessing and looks_json):
        return "jsonl", partial(jsonl_chunks, text)
    if dialect.format == "txt":
        return "txt", partial(plain_chunks, text)
    shape = delimited.find_shape(text, dialect, layout, "," if kind == "csv" else "\t")
    if shape is None:
        return kind or "txt", lambda: iter(())
    if guessing and not dialect.delimiter and not _is_table(shape, head, kind):
        if kind is None:
            _log.info("%s: no header found, so each line is a sentence; see --format", text.name)
        return "txt", partial(plain_chunks, text)
    shape = delimited.settle_quotes(text, shape, dialect, tabbed=kind == "tsv")
    delimited.report_skipped(text, shape)
    kind = "tsv" if shape.delimiter == "\t" else "csv"
    return kind, partial(delimited.delimited_chunks, text, shape)


def _is_table(shape: delimited.Shape, head: list[str], kind: str | None) -> bool:
    """Whether a file without a telling extension is a table. Excel saves tables as .txt."""
    if len(shape.header) == 1:
        return kind is None and shape.known > 0 and shape.header_line == 1
    if shape.delimiter == "\t":
        return shape.known > 0 or all("\t" in line.strip() for line in head)
    only_names = all(re.fullmatch(r"[A-Za-z_][\w.]*|", cell) for cell in shape.header)
    if shape.known and not re.search(r"[.。!?]\W*$", shape.header[-1]):
        below = [line.count(shape.delimiter) + 1 for line in head[shape.header_line :]]
        if 2 * sum(count >= len(shape.header) for count in below) > len(below):
            return True
    return shape.known > 1 or (only_names and not shape.padded and shape.header_line == 1)


def read_whole(source: Input) -> pl.DataFrame:
    """All rows, in one schema."""
    frames = list(source.sound_frames())
    schema: Schema = {}
    for frame in frames:
        schema = widen(schema, frame.schema)
    if not schema:
        raise PairscoreError(f"{source.name} is empty")
    return pl.concat([conform(frame, schema) for frame in frames], rechunk=True)


def read_table(path: FilePath, *, layout: Layout | None = None, **dialect: Any) -> pl.DataFrame:
    """Any supported file, whole. CSV, TSV, plain text and workbooks give String columns.

    The keywords are `format`, `encoding`, `delimiter`, `quotes` and `sheet`. With a `layout`, the
    header and the sheet are those that name its sentence columns.
    """
    with open_input(path, Dialect(**dialect), layout) as source:
        return read_whole(source)
