"""A CSV or TSV result, read exactly as it was written: nothing is guessed, skipped or tidied."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK, MAX_ROW, Block, block_slices, no_faults
from pairscore.io.file import InputFile, extension
from pairscore.io.native import own_csv_columns
from pairscore.io.record import DELIMITERS, Record

_LONGEST_RECORD = 32 * MAX_ROW  # bytes; past this, a quotation mark has been left open


class _EditedError(PairscoreError):
    """Our writer cannot have written this."""


@dataclass(frozen=True)
class OwnCsv:
    file: InputFile
    names: list[str]
    delimiter: str

    @staticmethod
    def of(file: InputFile, record: Record) -> "OwnCsv | None":
        """None if another program has saved the file since, in a dialect of its own."""
        delimiter = record.delimiter or DELIMITERS.get(extension(file.name))
        if not record.types or delimiter is None or delimiter not in DELIMITERS.values():
            return None
        table = OwnCsv(file, list(record.types), delimiter)
        try:
            for _ in table.blocks():
                pass
        except _EditedError:
            return None
        return table

    def blocks(self) -> Iterator[Block]:
        empty = pl.DataFrame(schema=dict.fromkeys(self.names, pl.String))
        header = csv_bytes(empty, self.delimiter, header=True)
        with self.file.open() as stream:
            if stream.read(len(header)) != header:
                raise self._edited(1)
            line = 1 + header.count(b"\n")
            yield Block.consecutive(empty, line)
            while data := self._whole_records(stream, line):
                yield from self._parse(data, line)
                line += data.count(b"\n")

    def _whole_records(self, stream: IO[bytes], line: int) -> bytes:
        """About a block. Inner marks are doubled, so an even count means that no cell is open."""
        parts = [stream.read(BLOCK) + stream.readline(_LONGEST_RECORD)]
        marks, size = parts[0].count(b'"'), len(parts[0])
        while marks % 2 and size < _LONGEST_RECORD and (more := stream.readline(_LONGEST_RECORD)):
            parts.append(more)
            marks, size = marks + more.count(b'"'), size + len(more)
        if marks % 2:
            raise self._edited(line)
        return b"".join(parts)

    def _parse(self, data: bytes, line: int) -> Iterator[Block]:
        columns = own_csv_columns(data, self.delimiter, len(self.names))
        if columns is None:
            raise self._edited(line)
        frame = pl.DataFrame(dict(zip(self.names, columns, strict=True)))
        heights = pl.repeat(1, frame.height, dtype=pl.Int64, eager=True)
        if data.count(b"\n") > frame.height:
            for column in columns:
                heights += column.str.count_matches("\n", literal=True).fill_null(0)
        # pyarrow reads a blank line as a row of nulls, for which we would have written delimiters.
        if len(columns) > 1 and _delimiters_are_missing(data, columns, self.delimiter):
            raise self._edited(line)
        lines = line + heights.cum_sum() - heights
        for rows in block_slices(frame.height, frame.width):
            yield Block(frame[rows], lines[rows], no_faults(len(lines[rows])))

    def _edited(self, line: int) -> _EditedError:
        return _EditedError(f"{self.file.name} is not as pairscore wrote it, from line {line} on")


def _delimiters_are_missing(data: bytes, columns: list[pl.Series], delimiter: str) -> bool:
    if b"\n\n" not in data and not data.startswith(b"\n"):
        return False
    inside = sum(column.str.count_matches(delimiter, literal=True).sum() for column in columns)
    return data.count(delimiter.encode()) - inside != len(columns[0]) * (len(columns) - 1)


def csv_bytes(frame: pl.DataFrame, delimiter: str, header: bool) -> bytes:
    """Our dialect: UTF-8, line feeds, and quotation marks only where a cell needs them."""
    buffer = io.BytesIO()  # polars would hide a full disk in an error of its own
    frame.write_csv(buffer, separator=delimiter, include_header=header)
    return buffer.getvalue()
