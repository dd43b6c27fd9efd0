"""Reads a table's cells as text, as lists of text, or as labels."""

import contextlib
from dataclasses import dataclass

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.values import STRINGS, as_lists, is_list
from pairscore.stimuli import tidy


def nulls(count: int, dtype: pl.DataType | type[pl.DataType] = pl.String) -> pl.Series:
    return pl.Series(dtype=dtype).clear(count)


def where(chosen: pl.Series, value: pl.Series | str) -> pl.Series:
    """Give the value in the chosen rows, and null in the others."""
    return pl.select(pl.when(chosen).then(pl.lit(value))).to_series()


def trimmed(labels: pl.Series) -> pl.Series:
    return labels.str.strip_chars() if labels.dtype == pl.String else labels


def without_labels(choices: pl.Series) -> pl.Series:
    """Take the texts of choices that stand beside their labels, as ARC has them."""
    dtype = choices.dtype
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    if not isinstance(inner, pl.Struct) or "text" not in inner.to_schema():
        return choices
    if isinstance(dtype, pl.List):
        return choices.list.eval(pl.element().struct.field("text"))
    return choices.struct.field("text").alias(choices.name)


def as_text(column: pl.Series, source: str) -> pl.Series:
    """Cast the column to String, or to lists of String if it holds lists. NaN is missing."""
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
    verbatim: bool = False

    def written(self, name: str | None) -> pl.Series:
        """Read a column by `as_text`. No name gives a column of nulls."""
        return nulls(self.frame.height) if name is None else as_text(self.frame[name], self.source)

    def text(self, name: str | None) -> pl.Series:
        """Read a column as `written` does, but for `NA`, which is missing."""
        return self.written(name) if self.verbatim else tidy.without_na(self.written(name))

    def strings(self, name: str | None, part: str) -> pl.Series:
        """Read a column whose `part` leaves no room for lists."""
        if is_list(cells := self.text(name)):
            raise PairscoreError(f"{self.source}: the {part} column {name!r} holds lists, not text")
        return cells

    def whole_numbers(self, name: str | None) -> pl.Series:
        """Read a column as Int64, with null for any other cell."""
        cells = self.text(name)
        if is_list(cells):
            return nulls(len(cells), pl.Int64)
        digits = cells.str.strip_chars().str.strip_suffix(".0")
        return digits.cast(pl.Int64, strict=False)

    def not_text(self, names: tuple[str | None, ...], part: str) -> pl.Series:
        """Give a status to each row where a program's value stands for text in these columns."""
        status = nulls(self.frame.height)
        for name in filter(None, names):
            cells = self.frame[name]
            if cells.dtype in (pl.Boolean, pl.List(pl.Boolean)):
                why = f"a cell holds true or false, not text: in the column {name!r}"
                status = status.fill_null(where(cells.is_not_null(), why))
            elif cells.dtype == pl.String and not self.verbatim:
                found = cells.is_in(tidy.PLACEHOLDERS[part])
                status = status.fill_null(where(found, tidy.PLACEHOLDER_STATUS))
        return status

    def label(self, name: str | None) -> pl.Series:
        """Make strings that are equal where the cells mean the same, and null for a blank cell."""
        cells = self.text(name)
        labels = cells.list.join("\x1f") if is_list(cells) else cells.str.strip_chars()
        if name is not None and self.frame[name].dtype.is_float():
            labels = labels.str.strip_suffix(".0")  # another block may hold it as an integer
        return where(labels != "", labels)

    def words(self, name: str | None) -> pl.Series:
        """Read a list, or words with spaces between them. A cell such as `7` is only a count."""
        cells = self.text(name)
        lists = as_lists(cells)
        if not is_list(cells) and cells.count():
            spaced = cells.str.contains(r"[^\d\s.]").fill_null(False) & lists.is_null()
            lists = cells.str.extract_all(r"\S+").zip_with(spaced, lists)
        return tidy.plain_characters(lists) if lists.count() and not self.verbatim else lists
