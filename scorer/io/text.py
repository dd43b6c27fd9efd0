"""A text file as blocks of whole lines, and the reader of plain text."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import polars as pl

from pairscore.io.chunk import BLOCK, MAX_ROW, Chunk, row_too_long

# A noncharacter stands for undecodable bytes, since U+FFFD may be in the text already.
DAMAGE = "\ufdd0"
codecs.register_error("pairscore", lambda error: (DAMAGE, getattr(error, "end", 0)))


@dataclass(frozen=True)
class Text:
    name: str
    open: Callable[[], IO[bytes]]
    encoding: str

    def stream(self) -> IO[str]:
        """The text, with every kind of line end read as a line feed."""
        return io.TextIOWrapper(self.open(), self.encoding, errors="pairscore")

    def head(self) -> list[str]:
        """The first lines; the last may be cut short."""
        with self.stream() as stream:
            return stream.read(BLOCK).removeprefix("\ufeff").split("\n", 200)[:200]

    def blocks(self) -> Iterator[tuple[int, list[str], dict[int, str]]]:
        """A first line number, the lines without their ends, and the faults of damaged lines."""
        first = 1
        with self.stream() as stream:
            while block := stream.read(BLOCK):
                block += stream.readline(MAX_ROW + 1)
                if "\ufeff" in block:  # files joined end to end have a mark each
                    block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                lines = block.removesuffix("\n").split("\n")
                if len(lines[-1]) > MAX_ROW:
                    raise row_too_long(self.name, first + len(lines) - 1)
                faults = {}
                if DAMAGE in block:
                    why = f"bytes that are not {self.encoding}; see --encoding"
                    faults = {n: why for n, line in enumerate(lines, first) if DAMAGE in line}
                    lines = [line.replace(DAMAGE, "\ufffd") for line in lines]
                yield first, lines, faults
                first += len(lines)


def plain_chunks(text: Text) -> Iterator[Chunk]:
    """One sentence a line. Blank lines, and spaces at the end of a line, are dropped."""
    for first, lines, faults in text.blocks():
        numbers = [number for number, line in enumerate(lines, first) if line.strip()]
        cells = pl.Series("text", [lines[number - first] for number in numbers], pl.String)
        yield Chunk.of(cells.str.strip_chars_end().to_frame(), numbers, faults)
