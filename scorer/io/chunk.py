"""What every reader yields, and the limits that keep it small."""

from dataclasses import dataclass

import polars as pl

from pairscore.errors import PairscoreError

BLOCK = 1 << 20  # characters or bytes read at a time
MAX_ROW = 8 << 20  # characters in one line or record
MAX_COLUMNS = 2_000


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file. Chunks of one file may differ in their columns and types."""

    frame: pl.DataFrame
    lines: pl.Series  # Int64: the line or row on which each begins, from 1
    faults: pl.Series  # String: why a row is malformed, else null

    @staticmethod
    def of(frame: pl.DataFrame, lines: list[int], faults: dict[int, str]) -> "Chunk":
        """`faults` is keyed by line."""
        numbers = pl.Series(lines, dtype=pl.Int64)
        if not faults:
            return Chunk(frame, numbers, no_faults(len(lines)))
        return Chunk(frame, numbers, pl.Series(list(map(faults.get, lines)), dtype=pl.String))


def no_faults(count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).extend_constant(None, count)


def check_width(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise PairscoreError(f"{name} has over {MAX_COLUMNS:,} columns, which is the limit")


def row_too_long(name: str, line: int) -> PairscoreError:
    return PairscoreError(
        f"{name}, line {line}: a row is over the limit of {MAX_ROW:,} characters. "
        "Is this a table with one row a line?"
    )
