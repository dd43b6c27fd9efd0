"""Declares the one long table that the engine reads, and fills it from a block of any layout."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.io.values import STRINGS, as_lists
from pairscore.settings import Layout
from pairscore.stimuli import tidy
from pairscore.stimuli.cells import Cells, as_text, nulls, where, without_labels
from pairscore.stimuli.contexts import contexts_of
from pairscore.stimuli.design import Design
from pairscore.stimuli.items import Items
from pairscore.stimuli.texts import TextMaker, undivided
from pairscore.stimuli.topic import in_settings

WORK_SCHEMA: dict[str, pl.DataType] = {
    "_row": pl.Int64(),  # unique, ascending
    "_item": pl.String(),  # equal for the rows of an item, and for no others
    "_is_word": pl.Boolean(),  # the row is one word of a text; so are all rows of its job
    "_condition": pl.String(),  # for words, what tells an item's texts apart; else null
    "_position": pl.Int64(),  # for words, the place in the text, if the table gives it
    "_verbatim": pl.Boolean(),  # nothing is to be read otherwise than it is written
    "_text": pl.String(),
    "_context": pl.String(),
    "_messages": pl.String(),  # JSON of [{role, content}]; `_context` then has the same, to sort by
    "_region_starts": pl.List(pl.Int32),  # code points into _text; empty regions have entries too
    "_region_ends": pl.List(pl.Int32),
    "_region_names": STRINGS,
    "_words": STRINGS,
    "_status": pl.String(),  # why the row must not be scored
}
WORK_COLUMNS = tuple(WORK_SCHEMA)
MAX_CHARACTERS = 1_000_000  # of a context and its text together, unless they are scored in windows


def free_name(name: str, taken: Iterable[str]) -> str:
    """Find the name under which a user's column is kept, when we add one called `name`."""
    taken = set(taken)
    while name in taken:
        name = f"input_{name}"
    return name


@dataclass(frozen=True)
class SentenceMaker:
    layout: Layout
    texts: TextMaker
    any_length: bool

    def sentences(
        self, cells: Cells, design: Design, items: Items, faults: pl.Series
    ) -> pl.DataFrame:
        """Make one row a sentence, with the work columns but for `_row`.

        Beside them are `origin`, the row of the block that it comes from; `condition`, where the
        layout makes or reads it; and with `--settings`, `setting`. `faults` says why the reader
        could not make sense of a row.
        """
        make = {"text": self._of_recipes, "choices": self._of_choices, "word": self._of_words}
        sentences, is_word = make[design.cell](cells, design), design.cell == "word"
        origins = sentences["origin"]
        if design.condition and (is_word or self.layout.settings):
            sentences = sentences.with_columns(condition=cells.label(design.condition))
        elif items.conditions is not None:
            sentences = sentences.with_columns(condition=items.conditions)
        sentences = sentences.with_columns(
            _item=items.keys.gather(origins),
            _is_word=pl.lit(is_word),
            _condition=pl.col("condition") if is_word else pl.lit(None, pl.String),
            _position=cells.whole_numbers(design.position).gather(origins),
            _verbatim=pl.lit(cells.verbatim),
            _words=cells.words(design.words).gather(origins),
        )
        if self.layout.settings:
            arguments = cells.label(design.argument).gather(origins)
            sentences = in_settings(
                sentences, self.layout.settings, arguments, self.texts.by_region
            )
        causes = [faults.gather(sentences["origin"]), sentences["_status"]]
        causes += [sentences["context_status"], self._too_long(sentences)]
        if not cells.verbatim:
            causes.append(tidy.doubts(sentences["_text"], tidy.TEXT_DOUBTS))
            if not is_word:  # the result shows a row's word as it is written
                sentences = tidy.trim_texts(sentences, self.texts.separator)
        if design.is_wide:  # else a context without a text may be asked for its next tokens
            causes.append(where(sentences["_text"].is_null(), "missing text"))
            causes.append(where(~sentences["_text"].str.contains(r"\S"), "empty text"))
        return sentences.with_columns(_status=pl.coalesce(causes)).drop("context_status")

    def _of_recipes(self, cells: Cells, design: Design) -> pl.DataFrame:
        """Apply each recipe to whole columns. A context that they share is made once."""
        contexts = {
            names: contexts_of(cells, names, self.texts.separator)
            for names in {recipe.context for recipe in design.recipes}
        }
        count, width = cells.frame.height, len(design.recipes)
        by_recipe = pl.concat(
            self.texts.of_recipe(cells, recipe, design.region_list)
            .hstack(contexts[recipe.context])
            .with_columns(condition=pl.lit(recipe.condition, pl.String))
            for recipe in design.recipes
        )
        by_row = np.arange(count * width).reshape(width, count).T.ravel()
        sentences = by_recipe[by_row] if width > 1 else by_recipe
        return sentences.with_columns(origin=np.arange(count).repeat(width))

    def _of_words(self, cells: Cells, design: Design) -> pl.DataFrame:
        (recipe,) = design.recipes
        cells.strings(recipe.text[0], "--word-rows")  # refuses lists
        words, status = cells.written(recipe.text[0]), cells.not_text(recipe.text, "word")
        if design.position:
            unplaced = cells.whole_numbers(design.position).is_null() & words.str.contains(r"\S")
            why = f"its text has a word without a place: {design.position!r} is no whole number"
            status = status.fill_null(where(unplaced, why))
        return (
            undivided(words)
            .hstack(contexts_of(cells, recipe.context, self.texts.separator))
            .with_columns(
                _status=status,
                condition=nulls(len(words)),
                origin=np.arange(len(words)),
            )
        )

    def _of_choices(self, cells: Cells, design: Design) -> pl.DataFrame:
        """Make a sentence for each of a row's choices, or one with a status if it has none."""
        (recipe,) = design.recipes
        column = without_labels(cells.frame[str(recipe.text[0])])
        lists = as_lists(as_text(column, cells.source))
        counts = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
        sizes = counts.clip(1)
        origins = np.arange(len(lists)).repeat(sizes)
        places = np.arange(len(origins)) - (np.cumsum(sizes) - sizes)[origins]
        exists = pl.Series(counts[origins] > 0)
        choices = where(pl.Series(counts > 0), lists).explode() if len(lists) else nulls(0)
        return (
            self.texts.of_cells(choices)
            .hstack(contexts_of(cells, recipe.context, self.texts.separator)[origins])
            .with_columns(
                _status=where(~exists, "no list of choices").fill_null(
                    cells.not_text(recipe.text, "text").gather(origins)
                ),
                condition=where(exists, pl.Series(places).cast(pl.String)),
                origin=origins,
            )
        )

    def _too_long(self, sentences: pl.DataFrame) -> pl.Series:
        both = pl.col("_text", "_context")
        # Counting bytes is free, and counting characters is not.
        most_bytes = sentences.select(pl.sum_horizontal(both.str.len_bytes()).max()).item() or 0
        if self.any_length or most_bytes <= MAX_CHARACTERS:
            return nulls(sentences.height)
        sizes = sentences.select(pl.sum_horizontal(both.str.len_chars())).to_series()
        return where(sizes > MAX_CHARACTERS, f"too long: over {MAX_CHARACTERS:,} characters")
