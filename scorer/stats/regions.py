"""Which region each row of scores belongs to: its own, a word's, or the one that `--at` marks."""

from collections.abc import Sequence

import polars as pl

from pairscore.stats import cells
from pairscore.stats.question import Question

# A stimulus column `region` is kept as `input_region` in our own results.
_REGION_COLUMNS = ("region_name", "input_region", "region")


def region_labels(
    frame: pl.DataFrame, sentence: Sequence[str], where: str, question: Question
) -> pl.Expr:
    """The `_label` of one file's rows. The columns `sentence` tell its sentences apart."""
    level = frame["_level"][0]
    if level == "region":
        place = (pl.col("_index") + 1).cast(pl.String)
        named = "region_name" in frame.columns
        return pl.coalesce(cells.labels(frame["region_name"], where), place) if named else place
    if level == "word" and question.at:
        return _critical_words(frame, sentence, question.at, where, question)
    if level in ("word", "token") and question.region:
        for wanted in _REGION_COLUMNS:
            if name := cells.match(wanted, frame.columns):
                return pl.lit(cells.join_key(frame[name], where))
    return pl.lit(None, pl.String)


def _critical_words(
    frame: pl.DataFrame, sentence: Sequence[str], column: str, where: str, question: Question
) -> pl.Expr:
    """A sentence that lacks one of the words has no such region: a shorter sum would mislead."""
    given = frame[cells.require(column, frame.columns, "column", where)]
    place = cells.numbers(given, where)
    cells.refuse(given, place % 1 != 0, where, ", which is no word's place")
    advice = ". If the first word is 0, add --at-base 0" if place.min() == 0 else ""
    why = f", before the first word, which is {question.at_base}{advice}"
    cells.refuse(given, place < question.at_base, where, why)
    # Our own places count from 0 even where rows were filtered out. Another tool's may from 1.
    index = pl.col("_index") - (0 if "status" in frame.columns else pl.col("_index").min())
    after = index - (pl.lit(place) - question.at_base)
    marked = frame.with_columns(_chosen=after.is_between(0, question.spill))
    whole = pl.col("_chosen") & (pl.col("_chosen").sum().over(sentence) > question.spill)
    return pl.when(marked.select(whole).to_series()).then(pl.lit(question.critical_region))
