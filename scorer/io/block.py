"""What every reader yields, and the limits that keep it small."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pairscore.errors import PairscoreError

BLOCK = 4 << 20  # characters or bytes read at a time
BLOCK_ROWS = 65_536
_BLOCK_CELLS = 2 << 20  # an empty cell takes no room in a file, and some in a frame
MAX_ROW = 8 << 20  # characters in one line or record
MAX_COLUMNS = 2_000


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. Blocks of one file may differ in their columns and types."""

    frame: pl.DataFrame
    lines: pl.Series  # Int64: the line or row on which each begins, from 1
    faults: pl.Series  # String: why a row is malformed, else null

    @staticmethod
    def of(frame: pl.DataFrame, lines: list[int], faults: dict[int, str]) -> "Block":
        """`faults` is keyed by line."""
        numbers = pl.Series(lines, dtype=pl.Int64)
        if not faults:
            return Block(frame, numbers, no_faults(len(lines)))
        return Block(frame, numbers, pl.Series(list(map(faults.get, lines)), dtype=pl.String))

    @staticmethod
    def consecutive(frame: pl.DataFrame, first: int) -> "Block":
        """Sound rows, one on each line from `first` on."""
        lines = pl.int_range(first, first + frame.height, dtype=pl.Int64, eager=True)
        return Block(frame, lines, no_faults(frame.height))


def no_faults(count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).extend_constant(None, count)


def most_rows(columns: int) -> int:
    """How many rows of this width a block may hold."""
    return max(1, min(BLOCK_ROWS, _BLOCK_CELLS // max(columns, 1)))


def block_slices(rows: int, columns: int) -> Iterator[slice]:
    """The rows cut into blocks, of which there is one even for no rows."""
    step = most_rows(columns)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def check_width(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise PairscoreError(f"{name} has over {MAX_COLUMNS:,} columns, which is the limit")


def row_too_long(name: str, line: int) -> PairscoreError:
    return PairscoreError(
        f"{name}, line {line}: a row is over the limit of {MAX_ROW:,} characters. "
        "Is this a table with one row a line?"
    )
