"""Decode a text file into blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, NamedTuple

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK, BLOCK_ROWS, MAX_ROW, Block, row_too_long
from pairscore.io.file import InputFile
from pairscore.io.header import HEAD_ROWS

_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them begins with one of UTF-16's
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
# Undecodable bytes become half a surrogate pair, which no text holds, so their line can be named.
_UNDECODED = "\udfff"
codecs.register_error("pairscore", lambda error: (_UNDECODED, error.end))
_HEAD_CHARACTERS = 1 << 20
_SOME_LINES = re.compile(rf"(?:.*+\n){{1,{BLOCK_ROWS}}}")


class Lines(NamedTuple):
    text: str  # each line ends in a line feed
    first: int  # the first line's number, from 1

    def frame(self) -> pl.DataFrame:
        """Give each line a row, with its `text` and its number, `line`."""
        text = pl.Series("text", [self.text[:-1]]).str.split("\n").explode(empty_as_null=False)
        return text.to_frame().with_columns(line=pl.int_range(pl.len()) + self.first)


@dataclass(frozen=True)
class Text:
    file: InputFile
    encoding: str = "utf-8"
    exact: bool = False  # a result as pairscore wrote it, to which no limit or tidying applies

    @staticmethod
    def of(file: InputFile, encoding: str | None) -> "Text":
        """Obey a byte-order mark, or else the user's encoding, or else read UTF-8."""
        codec = encoding or "utf-8"
        try:
            b"\0\0\0\0".decode(codec, "replace")
        except (LookupError, UnicodeError):
            raise PairscoreError(f"--encoding {codec} is not one that Python knows") from None
        if codecs.lookup(codec).name == "shift_jis":  # Windows gives that name to its extension
            codec = "cp932"
        start = file.start(4)
        marked = (name for marks, name in _BYTE_ORDER_MARKS.items() if start.startswith(marks))
        return Text(file, next(marked, codec))

    @property
    def name(self) -> str:
        return self.file.name

    def stream(self) -> IO[str]:
        newline = "\n" if self.exact else None
        return io.TextIOWrapper(self.file.open(), self.encoding, "pairscore", newline)

    def checked(self, text: str, first: int) -> str:
        """Refuse text that was not in this encoding. It begins on line `first`."""
        at = text.find(_UNDECODED)
        if at < 0 and not self.exact:
            # UTF-16 without a mark, and ISO-2022-JP, are valid UTF-8 with these in them.
            at = max(text.find("\0", 0, 8 if first == 1 else 0), text.find("\x1b$B"))
        if at < 0:
            return text
        line = first + text.count("\n", 0, at)
        raise PairscoreError(
            f"{self.name}, line {line}: this is not text in {self.encoding.upper()}. Save the "
            "file as UTF-8, or name its --encoding: Excel's is cp1252 for Western languages, and "
            "cp932 for Japanese"
        )

    @cached_property
    def head(self) -> list[str]:
        """Read the first lines. The last may be cut short."""
        with self.stream() as stream:
            start = self.checked(stream.read(_HEAD_CHARACTERS), 1).removeprefix("\ufeff")
        return start.split("\n", HEAD_ROWS)[:HEAD_ROWS]

    def blocks(self, first: int = 1) -> Iterator[Lines]:
        """Yield the lines from number `first` on."""
        with self.stream() as stream:
            for _ in range(first - 1):
                stream.readline(MAX_ROW + 1)
            while block := stream.read(BLOCK):
                block += stream.readline(-1 if self.exact else MAX_ROW + 1)
                block = self.checked(block if block.endswith("\n") else block + "\n", first)
                count = block.count("\n")
                if not self.exact:
                    # Files that were joined end to end have a byte-order mark each.
                    block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                    if len(block) - block.rfind("\n", 0, -1) - 2 > MAX_ROW:
                        raise row_too_long(self.name, first + count - 1)
                parts = _SOME_LINES.findall(block) if count > BLOCK_ROWS else [block]
                for place, part in enumerate(parts):
                    yield Lines(part, first + place * BLOCK_ROWS)
                first += count


def plain_blocks(text: Text, column: str) -> Iterator[Block]:
    """Read a sentence a line. Blank lines, and spaces at the end of a line, are dropped."""
    for lines in text.blocks():
        rows = lines.frame().with_columns(pl.col("text").str.strip_chars_end())
        rows = rows.filter(pl.col("text") != "")
        yield Block.of(rows["text"].to_frame(column), rows["line"], {})
