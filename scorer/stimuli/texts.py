"""Makes each row's text and its regions from a recipe's columns."""

from dataclasses import dataclass

import polars as pl

from pairscore.io.values import STRINGS, as_lists, is_list
from pairscore.stimuli import tidy
from pairscore.stimuli.cells import Cells, nulls, where
from pairscore.stimuli.design import Recipe
from pairscore.stimuli.join import join_lists

_OFFSETS = pl.List(pl.Int32)
_BLANK = rf"{tidy.MASKS}|_+"
_INSIDE_WORD = r"([a-zA-Z0-9])_([a-zA-Z0-9])"  # as in a file's name, which is no blank


@dataclass(frozen=True)
class TextMaker:
    """Each method gives the work columns `_text`, `_region_*` and `_status`, a row for a row."""

    separator: str | None
    marker: str | None
    by_region: bool  # whether scores are wanted for regions
    verbatim: bool

    def of_recipe(self, cells: Cells, recipe: Recipe, region_list: str | None) -> pl.DataFrame:
        if recipe.filler:
            texts = self._of_template(cells, recipe)
        elif recipe.region_names and (len(recipe.text) > 1 or recipe.condition is None):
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
        not_text = cells.not_text((*recipe.text, recipe.filler), "text")
        return texts.with_columns(pl.col("_status").fill_null(not_text))

    def of_cells(self, cells: pl.Series) -> pl.DataFrame:
        """Read each cell as a list of regions, or as a text that the marker may divide."""
        if is_list(cells):
            return self._of_lists(cells)
        if self.marker is None:
            return undivided(self._plain(cells))
        # Spaces on both sides of a marker only set it off; the joining rule decides on a space.
        marker = f"(?:{pl.escape_regex(self.marker)})"
        tight = cells.str.replace_all(rf"(?:^|\s+)({marker}(?:\s*{marker})*)(?:\s+|$)", "${1}")
        return self._of_lists(_blanks_emptied(tight.str.split(self.marker)))

    def _plain(self, cells: pl.Series) -> pl.Series:
        return cells if self.verbatim else tidy.plain_characters(cells)

    def _of_template(self, cells: Cells, recipe: Recipe) -> pl.DataFrame:
        """Put the filler in the text's one blank. The spaces around it stay as they are written."""
        template = self._plain(cells.strings(recipe.text[0], "text"))
        filler = self._plain(cells.strings(recipe.filler, "--fill"))
        if not self.verbatim:
            filler = filler.str.strip_chars()
        # The same length as the template, with no underscore but those of blanks.
        marked = template.str.replace_all(_INSIDE_WORD, "${1}-${2}")
        opening = marked.str.extract(rf"(?s)^(.*?)(?:{_BLANK})").str.len_chars()
        blank = marked.str.extract(_BLANK, 0).str.len_chars()
        before, after = template.str.head(opening), template.str.slice(opening + blank)
        n_blanks = marked.str.count_matches(_BLANK)
        no_filler = ~filler.str.contains(r"\S").fill_null(False)
        status = where(n_blanks == 0, "its text has no blank for --fill")
        status = status.fill_null(where(n_blanks > 1, "its text has several blanks"))
        status = status.fill_null(where(no_filler, "missing filler"))
        text = where(status.is_null(), before + filler + after)
        filler_end, end = opening + filler.str.len_chars(), text.str.len_chars()
        after_start = end - after.str.strip_chars_start().str.len_chars()
        before_end = before.str.strip_chars_end().str.len_chars()

        def offsets(*places: pl.Series) -> pl.Expr:
            return pl.when(text.is_not_null()).then(pl.concat_list(places).cast(_OFFSETS))

        return undivided(text).with_columns(
            _region_starts=offsets(opening * 0, opening, after_start),
            _region_ends=offsets(before_end, filler_end, end),
            _region_names=pl.lit(list(recipe.region_names), dtype=STRINGS),
            _status=status,
        )

    def _of_lists(self, lists: pl.Series) -> pl.DataFrame:
        joined = join_lists(self._plain(lists), self.separator)
        return undivided(joined["text"]).with_columns(
            _region_starts=joined["starts"], _region_ends=joined["ends"]
        )

    def _of_variant(self, cells: pl.Series) -> pl.DataFrame:
        """Read cells as `of_cells` does, but a list may also be written into one."""
        texts, lists = self.of_cells(cells), as_lists(cells)
        if is_list(cells) or lists.null_count() == len(lists):
            return texts
        return _choose(lists.is_not_null(), self._of_lists(lists), texts)

    def _of_region_columns(
        self, columns: list[pl.Series], names: tuple[str | None, ...]
    ) -> pl.DataFrame:
        if not self.verbatim and self.separator != "":  # else their own spaces are the only ones
            columns = [tidy.without_outer_spaces(column) for column in columns]
        table = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        lists = _blanks_emptied(table.select(pl.concat_list(pl.all())).to_series())
        return self._of_lists(lists).with_columns(_region_names=pl.lit(list(names), dtype=STRINGS))

    def _prefer_regions(self, cells: pl.Series, texts: pl.DataFrame) -> pl.DataFrame:
        """Take each row's `regions`, or its `text` where it has no list of them."""
        lists = as_lists(cells)
        if not is_list(cells):
            not_a_list = lists.is_null() & (cells.str.strip_chars() != "").fill_null(False)
            written, needed = self.of_cells(cells), texts["_text"].is_null()
            if self.marker is None:
                why = "regions is not a list of strings: name its delimiter with --region-marker"
                written = written.with_columns(_status=pl.lit(why))
            else:
                needed |= cells.str.contains(self.marker, literal=True).fill_null(False)
            texts = _choose(not_a_list & needed, written, texts)
        regions = self._of_lists(lists)
        return _choose(regions["_text"].is_not_null(), regions, texts)


def undivided(texts: pl.Series) -> pl.DataFrame:
    """Make the work columns of texts without regions."""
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
