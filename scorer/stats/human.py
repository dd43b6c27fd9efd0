"""Adds human ratings, labels and times, from columns of the scores or from a table of their own."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import read_table
from pairscore.io.frames import as_frame
from pairscore.io.header import HeaderHint
from pairscore.names import plain_name
from pairscore.stats import cells
from pairscore.stats.defaults import are_choices
from pairscore.stats.human_table import joined, refuse_conflicts
from pairscore.stats.question import Question
from pairscore.stats.stored import StoredScores


def with_human(scores: StoredScores, question: Question) -> StoredScores:
    """Add `_rating`, `_gold`, `_acceptable` and `_rt`, as far as the question names them."""
    if not question.judged:
        return scores
    where, table = ("the scores", scores.frame) if question.human is None else _read(question)

    def column(name: str) -> pl.Series:
        return table[cells.require(name, cells.users(table.columns), "column", where)]

    given = {}
    if question.ratings:
        given["_rating"] = cells.numbers(column(question.ratings), where)
    if question.rt:
        given["_rt"] = cells.numbers(column(question.rt), where)
    if question.labels:
        given["_acceptable"] = cells.acceptability(column(question.labels), where)
    if question.gold:
        own = table if question.human is None else None
        given["_gold"] = _gold(column(question.gold), question, own, where)
    if question.human is None:
        frame = table.with_columns(**given)
    else:
        scores = joined(scores, table, pl.DataFrame(given), question, where)
        frame = scores.frame
    refuse_conflicts(frame, "_gold", ["_id"], scores.keys, where)
    refuse_conflicts(frame, "_acceptable", ["_id", "_condition", "_text"], scores.keys, where)
    return replace(scores, frame=frame)


def without_readers(scores: StoredScores) -> StoredScores:
    """Keep one row of each word that `score --word-rows` gave once for each reader."""
    frame, word = scores.frame, ["_id", "_condition", "_file", "_index", "_unit", "_logprob"]
    from_rows = (pl.col("_level") == "word") & pl.col("_text").is_null()
    if frame.filter(from_rows).is_empty():
        return scores
    if "_rating" in frame.columns:
        mean = pl.col("_rating").mean().round(12).over(word)
        frame = frame.with_columns(_rating=pl.when(from_rows).then(mean).otherwise("_rating"))
    return replace(scores, frame=frame.filter(~from_rows | pl.struct(word).is_first_distinct()))


def _read(question: Question) -> tuple[str, pl.DataFrame]:
    if isinstance(question.human, Path):
        hint = HeaderHint(
            wanted=(question.judged,), optional=("item", "condition", "text", *question.item)
        )
        where = str(question.human)
        table = read_table(question.human, dialect=question.dialect, hint=hint)
    else:
        where, table = "the human table", as_frame(question.human)
    if table.is_empty():
        raise PairscoreError(f"{where} has no rows")
    return where, cells.with_shields(table, question.columns)


def _gold(
    column: pl.Series, question: Question, scores: pl.DataFrame | None, where: str
) -> pl.Series:
    """Find each label's condition: by its place, or under the first reading that fits them all."""
    text, conditions, base = cells.labels(column, where), question.conditions, question.gold_base
    given = ~cells.is_missing(text)
    if base is not None:
        places = {str(place): name for place, name in enumerate(conditions, base)}
        gold = cells.join_key(text, where).replace_strict(
            places, default=None, return_dtype=pl.String
        )
        why = f", which is no place from {base} among the conditions ({cells.listing(conditions)})"
        cells.refuse(column, given & gold.is_null(), where, why)
        return gold
    for gold in _readings(text, conditions, scores):
        if not (given & gold.is_null()).any():
            return gold
    row = (given & next(_readings(text, conditions, scores)).is_null()).arg_true()[0]
    raise PairscoreError(
        f"{where}, data row {row + 1}: the gold label {text[row]!r:.40} is none of the "
        f"conditions ({cells.listing(conditions)}). If the labels are their places, say what the "
        "first is with --gold-base 0 or --gold-base 1"
    )


def _readings(
    text: pl.Series, conditions: Sequence[str], scores: pl.DataFrame | None
) -> Iterator[pl.Series]:
    """Read the labels as conditions' names, then as their texts, and then as choices' letters."""
    labels, choices = text.drop_nulls().unique(), are_choices(conditions)
    keys = cells.join_key(labels, "") if choices else labels

    def translated(found: Sequence[str | None]) -> pl.Series:
        names = dict(zip(labels, found, strict=True))
        return text.replace_strict(names, default=None, return_dtype=pl.String)

    exact, loose = set(conditions), {plain_name(name): name for name in conditions}
    yield translated([key if key in exact else loose.get(plain_name(key)) for key in keys])
    if scores is not None:
        is_answer = scores["_text"].str.strip_chars() == text
        marked = scores.select("_id", _answer=pl.when(is_answer).then("_condition"))
        yield marked.select(pl.col("_answer").min().over("_id")).to_series()
    if choices:
        letters = dict(zip(string.ascii_uppercase, map(str, range(len(conditions))), strict=False))
        yield translated([letters.get(key.upper()) for key in keys])
