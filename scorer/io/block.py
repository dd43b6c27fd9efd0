"""Blocks of rows as every reader yields them, their limits, and one schema for all of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.values import to_text

BLOCK = 4 << 20  # characters or bytes read at a time
BLOCK_ROWS = 65_536
_BLOCK_CELLS = 2 << 20  # an empty cell takes no room in a file, and some in a frame
MAX_ROW = 8 << 20  # characters in one line or record
MAX_COLUMNS = 2_000
EXACT_IN_FLOAT = 2**53  # every integer up to this is a float too
_WHOLE = r"^(?:0|-?[1-9][0-9]{0,17})$"
_DECIMAL = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{2})?$"
Schema = dict[str, Any]


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. Blocks of one file may differ in their columns and types."""

    frame: pl.DataFrame
    lines: pl.Series  # Int64: the line or row on which each begins, from 1
    faults: pl.Series  # String: why a row is malformed, else null

    @staticmethod
    def of(frame: pl.DataFrame, lines: list[int] | pl.Series, faults: dict[int, str]) -> "Block":
        """Make a block from faults that are keyed by line."""
        found = pl.Series([faults.get(line) for line in lines] if faults else [], dtype=pl.String)
        found = found.extend_constant(None, len(lines) - len(found))
        return Block(frame, pl.Series(lines, dtype=pl.Int64), found)

    @staticmethod
    def consecutive(frame: pl.DataFrame, first: int) -> "Block":
        """Make a block of sound rows, one on each line from `first` on."""
        return Block.of(frame, pl.int_range(first, first + frame.height, eager=True), {})


def most_rows(columns: int) -> int:
    """Count the rows of this width that a block may hold."""
    return max(1, min(BLOCK_ROWS, _BLOCK_CELLS // max(columns, 1)))


def block_slices(rows: int, columns: int) -> Iterator[slice]:
    """Cut the rows into blocks, of which there is one even for no rows."""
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


class CommonSchema:
    """Collect the columns of several frames, each with a type that holds all its values."""

    def __init__(self) -> None:
        self._types: Schema = {}
        self._too_big_for_floats: set[str] = set()
        self._spellings: dict[str, set[str]] = {}  # of the cells that may be numbers

    def add(self, frame: pl.DataFrame, untyped: Collection[str] = ()) -> None:
        """Add a frame. An `untyped` column becomes numeric if no frame loses anything by that."""
        for column in frame:
            self._types[column.name] = _holder(self._types.get(column.name, pl.Null), column.dtype)
            if _has_big_integer(column):
                self._too_big_for_floats.add(column.name)
            seen = self._spellings.setdefault(column.name, set())
            if "text" not in seen and column.null_count() < len(column):
                may_be_numbers = column.name in untyped and column.dtype == pl.String
                seen |= _spellings(column) if may_be_numbers else {"text"}

    @property
    def schema(self) -> Schema:
        return {name: self._type(name, dtype) for name, dtype in self._types.items()}

    def _type(self, name: str, dtype: Any) -> Any:
        if (seen := self._spellings[name]) and "text" not in seen:
            if seen <= {"whole", "long"}:
                return pl.Int64
            # 1.10 beside 1.1 is a label, whereas 1.10 beside 1.25 is a number with two places.
            places = {spelling for spelling in seen if spelling.isdigit()}
            if "long" not in seen and ("padded" not in seen or len(places) == 1):
                return pl.Float64
        number = dtype.inner if isinstance(dtype, pl.List) else dtype
        return pl.String if name in self._too_big_for_floats and number.is_float() else dtype


def _spellings(cells: pl.Series) -> set[str]:
    """Name the ways in which these cells write numbers. A count of decimal places is one way."""
    cells = cells.filter(cells != "NA")
    whole = cells.str.contains(_WHOLE)
    decimals = cells.filter(~whole)
    digits = decimals.str.replace_all(r"[eE].*|[-.]", "").str.strip_chars("0").str.len_bytes()
    if not (decimals.str.contains(_DECIMAL) & (digits <= 17)).all():
        return {"text"}
    signs = {
        "whole": whole.any(),
        "long": (cells.filter(whole).str.len_bytes() > 15).any(),
        "decimal": len(decimals) > 0,
        "padded": decimals.str.contains(r"\.[0-9]+0$").any(),
    }
    places = decimals.str.extract(r"\.([0-9]+)").str.len_bytes().drop_nulls().unique()
    return {sign for sign, found in signs.items() if found} | set(map(str, places))


def _has_big_integer(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List) and column.dtype.inner.is_integer():
        column = column.explode(empty_as_null=False, keep_nulls=False)
    if not column.dtype.is_integer():
        return False
    ends: list[Any] = [column.min(), column.max()]
    return any(abs(end or 0) > EXACT_IN_FLOAT for end in ends)


def _holder(one: Any, other: Any) -> Any:
    if one == other or other == pl.Null:
        return one
    if one == pl.Null:
        return other
    if one.is_integer() and other.is_integer():
        beyond_int64 = any(kind in (pl.UInt64, pl.Int128, pl.UInt128) for kind in (one, other))
        return pl.String if beyond_int64 else pl.Int64
    if all(kind.is_integer() or kind.is_float() for kind in (one, other)):
        return pl.Float64
    if isinstance(one, pl.List) and isinstance(other, pl.List):
        return pl.List(_holder(one.inner, other.inner)) if _alike(one, other) else pl.String
    return pl.String


def _alike(one: pl.List, other: pl.List) -> bool:
    kinds = (one.inner, other.inner)
    return any(kind == pl.Null for kind in kinds) or all(kind.is_numeric() for kind in kinds)


def conform(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    """Convert a frame to a common schema that was made from its own."""
    present = frame.schema
    if list(present.items()) == list(schema.items()):
        return frame
    columns = {}  # as series, since polars reads a name such as `^.*$` or `*` as a pattern
    for name, dtype in schema.items():
        if name not in present:
            columns[name] = pl.Series(dtype=dtype).extend_constant(None, frame.height)
        elif dtype == pl.String:
            columns[name] = to_text(frame[name])
        elif present[name] == pl.String and dtype.is_numeric():
            columns[name] = frame[name].replace("NA", None).cast(dtype)
        else:
            columns[name] = frame[name].cast(dtype)
    return pl.DataFrame(columns)


def stack(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Put the frames one below the other. With none, give a frame without columns."""
    held, common = list(frames), CommonSchema()
    for frame in held:
        common.add(frame)
    schema = common.schema
    return pl.concat([conform(frame, schema) for frame in held] or [pl.DataFrame()], rechunk=True)
