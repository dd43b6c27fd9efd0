"""A text file as blocks of whole lines, and the reader of plain text."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import polars as pl

from pairscore.io.block import BLOCK, BLOCK_ROWS, MAX_ROW, Block, row_too_long
from pairscore.io.file import InputFile
from pairscore.io.header import HEAD_ROWS

# Stands for undecodable bytes. It is half a surrogate pair, which no sound text can hold.
DAMAGE = "\udfff"
_HEAD_CHARACTERS = 1 << 20
_SOME_LINES = re.compile(rf"(?:.*+\n){{1,{BLOCK_ROWS}}}")


def _mark_damage(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return DAMAGE, error.end


codecs.register_error("pairscore", _mark_damage)


@dataclass(frozen=True)
class Lines:
    """Consecutive lines of a file."""

    text: str  # each line ends in a line feed
    first: int  # the first one's number, from 1
    count: int
    faults: dict[int, str]  # by line number

    def split(self) -> list[str]:
        return self.text.split("\n")[:-1]


@dataclass(frozen=True)
class Text:
    file: InputFile
    encoding: str
    limited: bool = True  # a result is not: it is wider and longer than the input that it holds

    @property
    def name(self) -> str:
        return self.file.name

    def stream(self) -> IO[str]:
        """The text, with every kind of line end read as a line feed."""
        return io.TextIOWrapper(self.file.open(), self.encoding, errors="pairscore")

    @cached_property
    def head(self) -> list[str]:
        """The first lines; the last may be cut short."""
        with self.stream() as stream:
            start = stream.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
        return start.split("\n", HEAD_ROWS)[:HEAD_ROWS]

    def blocks(self, first: int = 1) -> Iterator[Lines]:
        """The lines from number `first` on."""
        with self.stream() as stream:
            for _ in range(first - 1):
                stream.readline(MAX_ROW + 1)
            while block := stream.read(BLOCK):
                block += stream.readline(MAX_ROW + 1 if self.limited else -1)
                if not block.endswith("\n"):
                    block += "\n"
                if "\ufeff" in block:  # files joined end to end have a mark each
                    block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                count = block.count("\n")
                last_length = len(block) - block.rfind("\n", 0, -1) - 2
                if self.limited and last_length > MAX_ROW:  # no other line can be that long
                    raise row_too_long(self.name, first + count - 1)
                if count <= BLOCK_ROWS:
                    yield self._lines(block, first, count)
                else:
                    for place, part in enumerate(_SOME_LINES.findall(block)):
                        yield self._lines(part, first + place * BLOCK_ROWS, part.count("\n"))
                first += count

    def _lines(self, text: str, first: int, count: int) -> Lines:
        if DAMAGE not in text:
            return Lines(text, first, count, {})
        why = f"bytes that are not {self.encoding}; see --encoding"
        faults = {n: why for n, line in enumerate(text.split("\n"), first) if DAMAGE in line}
        return Lines(text.replace(DAMAGE, "\ufffd"), first, count, faults)


def plain_blocks(text: Text, column: str) -> Iterator[Block]:
    """One sentence a line. Blank lines, and spaces at the end of a line, are dropped."""
    for block in text.blocks():
        lines = block.split()
        numbers = [number for number, line in enumerate(lines, block.first) if line.strip()]
        cells = pl.Series(column, [lines[number - block.first] for number in numbers], pl.String)
        yield Block.of(cells.str.strip_chars_end().to_frame(), numbers, block.faults)
