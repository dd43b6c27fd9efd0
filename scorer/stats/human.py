"""Human ratings and labels, from columns of the scores or from a table of their own."""

import logging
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
from pairscore.stats.question import Question
from pairscore.stats.stored import SCORER_GROUPS, StoredScores

_log = logging.getLogger("pairscore")
_LABELS = {"_gold": "gold labels", "_acceptable": "labels"}


def with_human(scores: StoredScores, question: Question) -> StoredScores:
    """Add `_rating`, `_gold` and `_acceptable` to the scores, as far as the question names them."""
    if not (question.ratings or question.gold or question.labels):
        return scores
    where, table = ("the scores", scores.frame) if question.human is None else _read(question)

    def column(name: str) -> pl.Series:
        return table[cells.require(name, cells.users(table.columns), "column", where)]

    given = {}
    if question.ratings:
        given["_rating"] = cells.numbers(column(question.ratings), where)
    if question.labels:
        given["_acceptable"] = cells.acceptability(column(question.labels), where)
    if question.gold:
        own = table if question.human is None else None
        given["_gold"] = _gold(column(question.gold), question.conditions, own, where)
    if question.human is None:
        frame = table.with_columns(**given)
    else:
        frame = _joined(scores, table, pl.DataFrame(given), question, where)
    _refuse_conflicts(frame, "_gold", ["_id"], scores.keys, where)
    _refuse_conflicts(frame, "_acceptable", ["_id", "_condition", "_text"], scores.keys, where)
    return replace(scores, frame=frame)


def _read(question: Question) -> tuple[str, pl.DataFrame]:
    if isinstance(question.human, str | Path):
        named = tuple(filter(None, (question.ratings, question.gold, question.labels)))
        hint = HeaderHint(wanted=(named,), optional=("item", "condition", "text", *question.item))
        where = str(question.human)
        table = read_table(Path(question.human), dialect=question.dialect, hint=hint)
    else:
        where, table = "the human table", as_frame(question.human)
    if table.is_empty():
        raise PairscoreError(f"{where} has no rows")
    return where, cells.with_shields(table)


def _gold(
    column: pl.Series, conditions: Sequence[str], scores: pl.DataFrame | None, where: str
) -> pl.Series:
    """Each label's condition, under the first reading that fits all the labels."""
    text = cells.labels(column, where)
    given = ~cells.is_missing(text)
    for gold in _readings(text, conditions, scores):
        if not (given & gold.is_null()).any():
            return gold
    row = (given & next(_readings(text, conditions, scores)).is_null()).arg_true()[0]
    hint = ". Choices count from 0" if are_choices(conditions) else ""
    raise PairscoreError(
        f"{where}, data row {row + 1}: the gold label {text[row]!r:.40} is none of the "
        f"conditions ({cells.listing(conditions)}){hint}"
    )


def _readings(
    text: pl.Series, conditions: Sequence[str], scores: pl.DataFrame | None
) -> Iterator[pl.Series]:
    """The labels as conditions' names, as their texts in `scores`, and as choices' letters."""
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


def _refuse_conflicts(
    frame: pl.DataFrame, label: str, on: list[str], keys: list[str], where: str
) -> None:
    if label not in frame.columns:
        return
    labelled = frame.drop_nulls(label)
    conflicts = labelled.filter(pl.col(label) != pl.col(label).first().over(on))
    if conflicts.height:
        row = conflicts.row(0, named=True)
        names = (key for key in keys if key not in SCORER_GROUPS)
        item = ", ".join(
            f"{cells.unshielded(key.removeprefix('_by '))} {row[key]}" for key in names
        )
        raise PairscoreError(f"{where}: {item} has two different {_LABELS[label]}")


def _overlap(ours: pl.Series, theirs: pl.Series) -> bool:
    if ours.dtype.is_nested() or theirs.dtype.is_nested():
        return False
    known, given = (cells.join_key(column.unique(), "") for column in (ours, theirs))
    return given.is_in(known.implode()).any()


def _shared(
    scores: StoredScores, table: pl.DataFrame, question: Question, where: str
) -> dict[str, str]:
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
    by_sentence = question.ratings or question.labels
    if by_sentence and text and "text" in frame and _overlap(frame["text"], table[text]):
        shared["text"] = text
    return shared


def _mind_conditions(
    scores: StoredScores, unused: pl.DataFrame, keys: pl.DataFrame, where: str
) -> None:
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
    scores: StoredScores, table: pl.DataFrame, values: pl.DataFrame, question: Question, where: str
) -> pl.DataFrame:
    frame, shared = scores.frame, _shared(scores, table, question, where)
    on = [f"_by {name}" for name in shared]
    ours = [cells.join_key(frame[name], "the scores") for name in shared]
    theirs = [cells.join_key(table[name], where) for name in shared.values()]
    left, right = (pl.DataFrame(dict(zip(on, side, strict=True))) for side in (ours, theirs))
    answers = right.hstack(values).filter(pl.any_horizontal(pl.col(values.columns).is_not_null()))
    for label in _LABELS:
        _refuse_conflicts(answers, label, on, on, where)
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
        by_row = any(file.numbered_by_row and file.input_hashes for file in scores.files)
        if by_row and "item" in shared and "text" not in shared and not question.item:
            raise PairscoreError(
                f"the scores' items are only row numbers, from 0, and {where} has others. Give it "
                "a column 'text' with the sentences, or name a column that both have with --item; "
                "--item item matches the numbers as they are"
            )
    matched = left.join(merged, on=on, how="left", nulls_equal=True, maintain_order="left")
    return frame.hstack(matched.drop(on))
