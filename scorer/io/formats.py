"""Which format a file is in, and the reader for it."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from pairscore.errors import PairscoreError
from pairscore.io.arrow import arrow_blocks, arrow_record
from pairscore.io.block import Block
from pairscore.io.delimited import delimited_blocks
from pairscore.io.encoding import choose_encoding
from pairscore.io.file import InputFile, extension
from pairscore.io.header import HeaderHint
from pairscore.io.jsonl import is_array, jsonl_blocks
from pairscore.io.own_csv import OwnCsv
from pairscore.io.quotes import settle_quotes
from pairscore.io.record import Record
from pairscore.io.shape import Shape, check_header, find_shape
from pairscore.io.text import Text, plain_blocks
from pairscore.io.workbook import workbook_blocks, workbook_record
from pairscore.settings import INPUT_FORMATS, Dialect

_SIGNATURES = {
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04": "xlsx",
}
BINARY_FORMATS = tuple(_SIGNATURES.values())
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"  # .xls, and any workbook with a password
_ALIASES = {"tab": "tsv", "ndjson": "jsonl", "json": "jsonl", "feather": "arrow", "xlsm": "xlsx"}
EXTENSIONS = {kind: kind for kind in INPUT_FORMATS} | _ALIASES


@dataclass(frozen=True)
class Reader:
    format: str
    blocks: Callable[[], Iterator[Block]]
    record: Record | None = None  # if the file is a result of ours


def binary_format(file: InputFile, dialect: Dialect) -> str | None:
    """None for text. A signature outranks --format, which may be meant for another table."""
    start, ending = file.start(8), extension(file.name)
    if start.startswith(_OLD_WORKBOOK) or ending in ("ods", "numbers", "xlsb"):
        raise PairscoreError(f"{file.name}: save this workbook as .xlsx without a password")
    signed = (kind for mark, kind in _SIGNATURES.items() if re.match(mark, start))
    kind = next(signed, None) or dialect.format or EXTENSIONS.get(ending)
    return kind if kind in BINARY_FORMATS else None


def binary_reader(file: InputFile, kind: str, dialect: Dialect, hint: HeaderHint) -> Reader:
    written = workbook_record(file) if kind == "xlsx" else arrow_record(file, kind)
    record = Record.parse(written, file.name) if written else None
    if kind == "xlsx":
        return Reader(kind, partial(workbook_blocks, file, dialect.sheet, hint, record), record)
    _refuse_names(file, hint)
    return Reader(kind, partial(arrow_blocks, file, kind, limited=record is None), record)


def own_text_reader(file: InputFile, record: Record) -> Reader | None:
    """For a result that is still as we wrote it. No flag changes how that is read."""
    if extension(file.name) == "jsonl" and file.start(2) in (b'{"', b""):
        return Reader("jsonl", partial(jsonl_blocks, Text(file, "utf-8", limited=False)), record)
    if table := OwnCsv.of(file, record):
        return Reader("tsv" if table.delimiter == "\t" else "csv", table.blocks, record)
    return None


def text_reader(file: InputFile, dialect: Dialect, hint: HeaderHint) -> Reader:
    text = Text(file, choose_encoding(file, dialect.encoding))
    kind = dialect.format or EXTENSIONS.get(extension(file.name))
    guessing = kind in (None, "txt") and not dialect.format
    head = [line for line in text.head if line.strip()]
    looks_json = bool(head) and (is_array(head) or re.match(r'\s*\{\s*"', head[0]))
    if kind == "jsonl" or (guessing and looks_json):
        _refuse_names(file, hint)
        return Reader("jsonl", partial(jsonl_blocks, text))
    if dialect.format == "txt":
        if len(hint.names) > 1:
            raise PairscoreError("--format txt is one column, and --columns names several")
        return Reader("txt", partial(plain_blocks, text, hint.names[0] if hint.names else "text"))

    shape = find_shape(text, dialect, hint, "," if kind == "csv" else "\t")
    if shape is None:
        return Reader(kind or "txt", lambda: iter(()))
    if guessing and not (dialect.delimiter or hint.names or _is_table(shape, text)):
        if kind is None:
            message = "no header found, so each line is a sentence; see --input-format"
            file.notice(logging.INFO, message)
        return Reader("txt", partial(plain_blocks, text, "text"))
    headed_list = guessing and kind == "txt" and len(shape.header) == 1
    if headed_list and not hint.names:
        message = f"the first line, {shape.header[0]!r}, is read as a header"
        file.notice(logging.WARNING, f"{message}; with --input-format txt it is a sentence too")
    shape = settle_quotes(text, shape, dialect, tabbed=kind == "tsv" or headed_list)
    check_header(text, shape)
    kind = "tsv" if shape.delimiter == "\t" else "csv"
    return Reader(kind, partial(delimited_blocks, text, shape))


def _refuse_names(file: InputFile, hint: HeaderHint) -> None:
    if hint.names:
        raise PairscoreError(f"{file.name} names its own columns, so --columns does not apply")


def _is_table(shape: Shape, text: Text) -> bool:
    """Whether a file without a telling extension is a table. Excel saves tables as .txt."""
    above = [line for line in text.head[: shape.header_line - 1] if line.strip()]
    below = [line for line in text.head[shape.body_line - 1 :] if line.strip()]
    if len(shape.header) == 1:
        return shape.known > 0 and not above
    if shape.delimiter == "\t":
        return shape.known > 0 or all("\t" in line.strip() for line in above + below)
    if shape.known and not re.search(r"[.。!?]\W*$", shape.header[-1]):
        wide_enough = sum(line.count(shape.delimiter) + 1 >= len(shape.header) for line in below)
        if 2 * wide_enough > len(below):
            return True
    only_names = all(re.fullmatch(r"[A-Za-z_][\w.]*|", cell) for cell in shape.header)
    return shape.known > 1 or (only_names and not shape.padded and shape.header_line == 1)
