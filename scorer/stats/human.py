"""Human ratings and gold labels, from columns of the scores or from a table of their own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import read_table
from pairscore.stats import cells
from pairscore.stats.question import Question
from pairscore.stats.stored import Scores
from pairscore.stimuli import as_frame

_log = logging.getLogger("pairscore")


def with_human(scores: Scores, question: Question, conditions: Sequence[str]) -> Scores:
    """Add `_rating` and `_gold` to the scores, as far as the question names them."""
    if not (question.ratings or question.gold):
        return scores
    if question.human is None:
        where, table = "the scores", scores.frame
    elif isinstance(question.human, str | Path):
        where, table = str(question.human), read_table(Path(question.human))
    else:
        where, table = "the human table", as_frame(question.human)
    if table.is_empty():
        raise PairscoreError(f"{where} has no rows")
    given = []
    if question.ratings:
        name = cells.require(question.ratings, table.columns, "column", where)
        given.append(cells.numbers(table[name], where).alias("_rating"))
    if question.gold:
        name = cells.require(question.gold, table.columns, "column", where)
        given.append(_gold(table[name], conditions, where).alias("_gold"))
    if question.human is None:
        frame = table.with_columns(given)
    else:
        frame = _joined(scores, table, pl.DataFrame(given), question, where)
    if question.gold:
        _refuse_conflicts(frame, ["_id"], scores.keys, where)
    return replace(scores, frame=frame)


def _gold(column: pl.Series, conditions: Sequence[str], where: str) -> pl.Series:
    text = cells.labels(column, where)
    found = {label: cells.match(label, conditions) for label in text.drop_nulls().unique()}
    gold = text.replace_strict(found, default=None, return_dtype=pl.String)
    for row in (gold.is_null() & ~cells.is_missing(text)).arg_true().head(1):
        raise PairscoreError(
            f"{where}, data row {row + 1}: the gold label {text[row]!r:.40} is none of the "
            f"conditions ({cells.listing(conditions)})"
        )
    return gold


def _refuse_conflicts(frame: pl.DataFrame, on: list[str], keys: list[str], where: str) -> None:
    labelled = frame.drop_nulls("_gold")
    for row in (
        labelled.filter(pl.col("_gold") != pl.col("_gold").first().over(on)).head(1).to_dicts()
    ):
        item = ", ".join(f"{key.removeprefix('_by ')} {row[key]}" for key in keys if key != "model")
        raise PairscoreError(f"{where}: {item} has two different gold labels")


def _joined(
    scores: Scores, table: pl.DataFrame, values: pl.DataFrame, question: Question, where: str
) -> pl.DataFrame:
    """Match on every column that names an item, a group or a condition in both tables."""
    frame = scores.frame
    factors = [
        cells.require(name, frame.columns, "column", "the scores") for name in question.factors
    ]
    wanted = [name for name in (*scores.keys, *(factors or ["condition"])) if name in frame.columns]
    shared = {name: found for name in wanted if (found := cells.match(name, table.columns))}
    item = scores.identity[-1]
    if item not in shared:
        text = cells.match("text", table.columns) or cells.match("sentence", table.columns)
        if text is None or "text" not in frame.columns:
            raise PairscoreError(
                f"{where} needs a column {item!r} or 'text' to match the scores by. Its columns: "
                f"{cells.listing(table.columns)}"
            )
        shared["text"] = text
    elif lacking := [name for name in scores.identity if name not in shared]:
        named = [name for name in scores.keys if name not in lacking]
        if frame.n_unique(scores.keys) > frame.n_unique(named):
            raise PairscoreError(
                f"{where} needs the column {lacking[0]!r} too: {item!r} alone names several items"
            )

    on = [f"_by {name}" for name in shared]
    ours = [cells.join_key(frame[name], "the scores") for name in shared]
    theirs = [cells.join_key(table[name], where) for name in shared.values()]
    left, right = (pl.DataFrame(dict(zip(on, side, strict=True))) for side in (ours, theirs))
    answers = right.hstack(values).filter(pl.any_horizontal(pl.col(values.columns).is_not_null()))
    if question.gold:
        _refuse_conflicts(answers, on, on, where)
    merged = answers.group_by(on).agg(
        # Rounded, so that equal means share a rank whatever the order of their ratings.
        pl.col(name).mean().round(12) if name == "_rating" else pl.col(name).max()
        for name in values.columns
    )
    if question.ratings and len(merged) < len(answers):
        _log.info("%s: averaged %d rows to %d ratings", where, len(answers), len(merged))
    if strays := len(answers.join(left, on=on, how="anti", nulls_equal=True)):
        if strays == len(answers):
            raise PairscoreError(
                f"{where}: no row matches the scores by {cells.listing(shared)}. Its first is "
                f"{answers.select(on).row(0)}, and that of the scores {left.row(0)}"
            )
        _log.warning("%s: %d of %d rows match no scored item", where, strays, len(answers))
    matched = left.join(merged, on=on, how="left", nulls_equal=True, maintain_order="left")
    return frame.hstack(matched.drop(on))
