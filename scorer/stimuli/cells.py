"""A table's cells as text, as lists of text, or as labels."""

import contextlib
from dataclasses import dataclass

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.lists import STRINGS, as_lists, is_list


def nulls(count: int, dtype: pl.DataType | type[pl.DataType] = pl.String) -> pl.Series:
    return pl.Series(dtype=dtype).clear(count)


def where(chosen: pl.Series, value: pl.Series | str) -> pl.Series:
    """The value in the chosen rows, and null in the others."""
    return pl.select(pl.when(chosen).then(pl.lit(value))).to_series()


def trimmed(labels: pl.Series) -> pl.Series:
    return labels.str.strip_chars() if labels.dtype == pl.String else labels


def without_labels(choices: pl.Series) -> pl.Series:
    """The texts of choices that stand beside their labels, as ARC has them; else the column."""
    if isinstance(choices.dtype, pl.Struct) and "text" in choices.struct.fields:
        return choices.struct.field("text").alias(choices.name)
    return choices


def as_text(column: pl.Series, source: str) -> pl.Series:
    """The column as String, or as a list of String if it holds lists. NaN is a missing value."""
    dtype = column.dtype
    element = dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype
    if element.is_float() and is_list(column):
        column = column.cast(pl.List(element)).list.eval(pl.element().fill_nan(None))
    elif element.is_float():
        column = column.fill_nan(None)
    with contextlib.suppress(pl.exceptions.PolarsError):
        if not isinstance(element, pl.Struct):
            return column.cast(STRINGS if is_list(column) else pl.String)
    raise PairscoreError(f"{source}: the column {column.name!r} holds {dtype}, not text")


@dataclass(frozen=True)
class Cells:
    """One block of a table, with the name by which messages call it."""

    frame: pl.DataFrame
    source: str

    def text(self, name: str | None) -> pl.Series:
        """As `as_text`. No name gives a column of nulls."""
        return nulls(self.frame.height) if name is None else as_text(self.frame[name], self.source)

    def strings(self, name: str | None, part: str) -> pl.Series:
        """As `text`, for a column whose `part` leaves no room for lists."""
        if is_list(cells := self.text(name)):
            raise PairscoreError(f"{self.source}: the {part} column {name!r} holds lists, not text")
        return cells

    def not_text(self, names: tuple[str | None, ...]) -> pl.Series:
        """A status for each row that has true or false in these columns, which no one wrote so."""
        status = nulls(self.frame.height)
        for name in filter(None, names):
            if self.frame[name].dtype in (pl.Boolean, pl.List(pl.Boolean)):
                why = f"the column {name!r} holds true or false, not text"
                status = status.fill_null(where(self.frame[name].is_not_null(), why))
        return status

    def label(self, name: str | None) -> pl.Series:
        """Strings that are equal where the cells mean the same, and null for a blank cell."""
        cells = self.text(name)
        labels = cells.list.join("\x1f") if is_list(cells) else cells.str.strip_chars()
        if name is not None and self.frame[name].dtype.is_float():
            labels = labels.str.strip_suffix(".0")  # another block may hold it as an integer
        return where(labels != "", labels)

    def words(self, name: str | None) -> pl.Series:
        """A list, or words with spaces between them. A cell such as `7` is a count, not words."""
        cells = self.text(name)
        lists = as_lists(cells)
        if is_list(cells) or cells.null_count() == len(cells):
            return lists
        spaced = cells.str.contains(r"[^\d\s.]").fill_null(False) & lists.is_null()
        return cells.str.extract_all(r"\S+").zip_with(spaced, lists)
