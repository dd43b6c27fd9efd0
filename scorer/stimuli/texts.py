"""From a recipe's columns to each row's text and its regions."""

from dataclasses import dataclass

import polars as pl

from pairscore.io.lists import STRINGS, as_lists, is_list
from pairscore.stimuli.cells import Cells, nulls
from pairscore.stimuli.design import Recipe
from pairscore.stimuli.join import join_lists

_OFFSETS = pl.List(pl.Int32)


@dataclass(frozen=True)
class TextMaker:
    """Each method gives the work columns `_text`, `_region_*` and `_status`, a row for a row."""

    separator: str | None
    marker: str | None
    by_region: bool  # whether scores are wanted for regions

    def of_recipe(self, cells: Cells, recipe: Recipe, region_list: str | None) -> pl.DataFrame:
        if recipe.region_names and (len(recipe.text) > 1 or recipe.condition is None):
            columns = [cells.strings(name, "region") for name in recipe.text]
            texts = self._of_region_columns(columns, recipe.region_names)
        elif recipe.condition is None:
            texts = self.of_cells(cells.text(recipe.text[0]))
        else:
            texts = self._of_variant(cells.text(recipe.text[0]))
            if recipe.region_names and self.by_region:
                texts = as_one_region(texts, recipe.region_names[0])
        if region_list:
            texts = self._prefer_regions(cells.text(region_list), texts)
        return texts.with_columns(pl.col("_status").fill_null(cells.not_text(recipe.text)))

    def of_cells(self, cells: pl.Series) -> pl.DataFrame:
        """Each cell is a list of regions, or a text that the marker may divide."""
        if is_list(cells):
            return self._of_lists(cells)
        if self.marker is None:
            return undivided(cells)
        # Spaces on both sides of a marker only set it off; the joining rule decides on a space.
        marker = f"(?:{pl.escape_regex(self.marker)})"
        tight = cells.str.replace_all(rf"(?:^|\s+)({marker}(?:\s*{marker})*)(?:\s+|$)", "${1}")
        return self._of_lists(_blanks_emptied(tight.str.split(self.marker)))

    def _of_lists(self, lists: pl.Series) -> pl.DataFrame:
        joined = join_lists(lists, self.separator)
        return undivided(joined["text"]).with_columns(
            _region_starts=joined["starts"], _region_ends=joined["ends"]
        )

    def _of_variant(self, cells: pl.Series) -> pl.DataFrame:
        """As `of_cells`, but a list may also be written into a cell."""
        texts, lists = self.of_cells(cells), as_lists(cells)
        if is_list(cells) or lists.null_count() == len(lists):
            return texts
        return _choose(lists.is_not_null(), self._of_lists(lists), texts)

    def _of_region_columns(
        self, columns: list[pl.Series], names: tuple[str | None, ...]
    ) -> pl.DataFrame:
        table = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        lists = _blanks_emptied(table.select(pl.concat_list(pl.all())).to_series())
        return self._of_lists(lists).with_columns(_region_names=pl.lit(list(names), dtype=STRINGS))

    def _prefer_regions(self, cells: pl.Series, texts: pl.DataFrame) -> pl.DataFrame:
        """Each row's `regions`, or its `text` where it has no list of them."""
        lists = as_lists(cells)
        if not is_list(cells):
            not_a_list = lists.is_null() & (cells.str.strip_chars() != "").fill_null(False)
            written, needed = self.of_cells(cells), texts["_text"].is_null()
            if self.marker is None:
                why = "regions is not a list of strings; name its delimiter with --region-marker"
                written = written.with_columns(_status=pl.lit(why))
            else:
                needed |= cells.str.contains(self.marker, literal=True).fill_null(False)
            texts = _choose(not_a_list & needed, written, texts)
        regions = self._of_lists(lists)
        return _choose(regions["_text"].is_not_null(), regions, texts)


def undivided(texts: pl.Series) -> pl.DataFrame:
    """Texts without regions."""
    count = len(texts)
    return pl.DataFrame(
        {
            "_text": texts,
            "_region_starts": nulls(count, _OFFSETS),
            "_region_ends": nulls(count, _OFFSETS),
            "_region_names": nulls(count, STRINGS),
            "_status": nulls(count),
        }
    )


def as_one_region(texts: pl.DataFrame, name: str | None) -> pl.DataFrame:
    """Make each text that has no regions a single region of this name."""
    lengths = texts["_text"].str.len_chars().cast(pl.Int32)
    whole = texts.with_columns(
        _region_starts=pl.lit([0], dtype=_OFFSETS),
        _region_ends=pl.concat_list(lengths),
        _region_names=pl.lit([name], dtype=STRINGS),
    )
    return _choose(texts["_region_starts"].is_null() & lengths.is_not_null(), whole, texts)


def _blanks_emptied(lists: pl.Series) -> pl.Series:
    return lists.list.eval(pl.element().str.replace(r"^\s+$", ""))


def _choose(mask: pl.Series, chosen: pl.DataFrame, otherwise: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column.zip_with(mask, otherwise[column.name]) for column in chosen])
