"""Human ratings and gold labels, from columns of the scores or from a table of their own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import read_table
from pairscore.io.frames import as_frame
from pairscore.stats import cells
from pairscore.stats.question import Question
from pairscore.stats.stored import Scores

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


def _overlap(ours: pl.Series, theirs: pl.Series) -> bool:
    if ours.dtype.is_nested() or theirs.dtype.is_nested():
        return False
    known, given = (cells.join_key(column.unique(), "") for column in (ours, theirs))
    return given.is_in(known.implode()).any()


def _shared(scores: Scores, table: pl.DataFrame, question: Question, where: str) -> dict[str, str]:
    """Each column of the scores that names an item, a group or a sentence, and the table's."""
    frame = scores.frame
    factors = [
        cells.require(name, frame.columns, "column", "the scores") for name in question.factors
    ]
    wanted = [name for name in (*scores.keys, *(factors or ["condition"])) if name in frame.columns]
    shared = {name: found for name in wanted if (found := cells.match(name, table.columns))}
    setting = cells.match("setting", table.columns)
    unmatched_run = "run" in wanted and not {"run", "setting"} & set(shared)
    if unmatched_run and setting and _overlap(frame["run"], table[setting]):
        shared["run"] = setting
    item = scores.identity[-1]
    text = cells.match("text", table.columns) or cells.match("sentence", table.columns)
    if item not in shared:
        if text is None or "text" not in frame.columns:
            raise PairscoreError(
                f"{where} needs a column {item!r} or 'text' to match the scores by. Its columns: "
                f"{cells.listing(table.columns)}"
            )
        return shared | {"text": text}
    if lacking := [name for name in scores.identity if name not in shared]:
        named = [name for name in scores.keys if name not in lacking]
        if frame.n_unique(scores.keys) > frame.n_unique(named):
            raise PairscoreError(
                f"{where} needs the column {lacking[0]!r} too: {item!r} alone names several items"
            )
    # A text that is none of the scored ones is something else, such as the sentence with a blank.
    if question.ratings and text and "text" in frame and _overlap(frame["text"], table[text]):
        shared["text"] = text
    return shared


def _mind_conditions(scores: Scores, unused: pl.DataFrame, keys: pl.DataFrame, where: str) -> None:
    """Warn of a column that holds the conditions, if ratings were averaged across it."""
    conditions = scores.frame["_condition"]
    for column in unused:
        alike = column.dtype == pl.String and _overlap(conditions, column)
        if alike and keys.with_columns(_other=column).n_unique() > keys.n_unique():
            _log.warning(
                "%s: ratings are averaged across the column %r. If it says which sentence was "
                "rated, name it 'condition'",
                *(where, column.name),
            )


def _joined(
    scores: Scores, table: pl.DataFrame, values: pl.DataFrame, question: Question, where: str
) -> pl.DataFrame:
    frame, shared = scores.frame, _shared(scores, table, question, where)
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
        if not {"condition", "text"} & set(shared):
            _mind_conditions(scores, table.drop(shared.values()), right, where)
    if strays := len(answers.join(left, on=on, how="anti", nulls_equal=True)):
        if strays == len(answers):
            raise PairscoreError(
                f"{where}: no row matches the scores by {cells.listing(shared)}. Its first is "
                f"{answers.select(on).row(0)}, and that of the scores {left.row(0)}"
            )
        _log.warning("%s: %d of %d rows match no scored item", where, strays, len(answers))
    matched = left.join(merged, on=on, how="left", nulls_equal=True, maintain_order="left")
    return frame.hstack(matched.drop(on))
