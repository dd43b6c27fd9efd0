"""Matches the rows of a `--human` table to the scores, on every column that both have."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pairscore.columns import COLUMNS
from pairscore.errors import PairscoreError
from pairscore.stats import cells
from pairscore.stats.question import Question
from pairscore.stats.stored import SCORER_GROUPS, StoredScores

_LABELS = {"_gold": "gold labels", "_acceptable": "labels"}
_PLACES = ("index", "word", "token", "region_name")  # the result columns that rows are matched by


def joined(
    scores: StoredScores, table: pl.DataFrame, values: pl.DataFrame, question: Question, where: str
) -> StoredScores:
    """Give each row of the scores the `values` of the table's rows that match it."""
    judged = {cells.require(name, table.columns, "column", where) for name in question.judged}
    unjudged = table.drop(judged)
    frame, shared = scores.frame, _shared(scores, unjudged)
    _require_items(scores, list(shared), where)
    on = [f"_by {name}" for name in shared]
    named = frame
    if "item" in shared:  # which may still be a row number in some rows, as in a second file
        item = pl.when("_named").then(pl.col("item").cast(pl.String))
        named = frame.with_columns(item=item.otherwise(pl.lit("(no name)")))
    keys = [_comparable(named[ours], table[theirs]) for ours, theirs in shared.items()]
    left, right = (
        pl.DataFrame(dict(zip(on, side, strict=True))) for side in zip(*keys, strict=True)
    )
    answers = right.hstack(values).filter(pl.any_horizontal(pl.col(values.columns).is_not_null()))
    for label in _LABELS:
        refuse_conflicts(answers, label, on, on, where)
    by_word = not question.region and {file.level for file in scores.files} <= {"word", "token"}
    several = answers.n_unique(on) < len(answers)
    if question.rt or (question.ratings and several and by_word):
        _require_words(scores, list(shared), where)
    if question.rt or (question.ratings and several):
        others = unjudged.drop(shared.values())
        _refuse_mixed_sentences(scores, question, list(shared), others, right, where)
    if strays := len(answers.join(left, on=on, how="anti", nulls_equal=True)):
        if strays == len(answers):
            raise PairscoreError(
                f"{where}: no row matches the scores by {cells.listing(shared)}. Its first is "
                f"{answers.select(on).row(0)}, and that of the scores {left.row(0)}"
            )
        if "index" in shared:
            raise PairscoreError(
                f"{where}: {strays:,} rows match no scored word. Its column 'index' must count "
                "from 0 in each text, as that of the scores does"
            )
        notice = f"{where}: {strays:,} of {len(answers):,} rows match no scored item."
        scores = replace(scores, notices=(*scores.notices, notice))
    if question.rt:  # a word's row repeats for each of its readers
        others = table.select(
            name for name in table.columns if name not in (*frame.columns, *shared.values())
        )
        times = pl.DataFrame([*right, *values, *others])
        both = frame.hstack(left).join(
            times, on=on, how="left", nulls_equal=True, maintain_order="left_right"
        )
        return replace(scores, frame=both.drop(on))
    merged = answers.group_by(on).agg(
        # Rounded, so that equal means share a rank whatever the order of their ratings.
        pl.col(name).mean().round(12) if name == "_rating" else pl.col(name).max()
        for name in values.columns
    )
    matched = left.join(merged, on=on, how="left", nulls_equal=True, maintain_order="left")
    return replace(scores, frame=frame.hstack(matched.drop(on)))


def _overlap(ours: pl.Series, theirs: pl.Series) -> bool:
    known, given = _comparable(ours.unique(), theirs.unique())
    return given.is_in(known.implode()).any()


def _comparable(ours: pl.Series, theirs: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Turn two columns into keys. Case counts only where it tells the scores' own values apart."""
    keys = [cells.join_key(column, "").replace("NA", None) for column in (ours, theirs)]
    if keys[0].unique().str.to_lowercase().is_unique().all():
        keys = [key.str.to_lowercase() for key in keys]
    return keys[0], keys[1]


def _shared(scores: StoredScores, table: pl.DataFrame) -> dict[str, str]:
    """Pair each column of the scores that can be a key with the table's column of that name."""
    frame = scores.frame
    theirs = [name for name, dtype in table.schema.items() if not dtype.is_nested()]
    ours = [
        name
        for name, dtype in frame.select(cells.users(frame.columns)).schema.items()
        if not (dtype.is_nested() or dtype.is_float())
        and (name not in (*COLUMNS, *SCORER_GROUPS) or name in (*_PLACES, *scores.groups))
        and (name != "item" or frame["_named"].any())
    ]
    shared = {name: found for name in ours if (found := cells.match(name, theirs))}
    for name, other_name in (("text", "sentence"), ("run", "setting")):
        found = cells.match(other_name, theirs)
        if found and name in ours and not {name, other_name} & set(shared):
            shared[name] = found
    # A text that is none of the scored ones is something else, such as the sentence with a blank.
    for name in {"text", "context", "run"} & set(shared):
        if not _overlap(frame[name], table[shared[name]]):
            del shared[name]
    return shared


def _require_items(scores: StoredScores, shared: Sequence[str], where: str) -> None:
    """Refuse keys that do not tell the items apart."""
    frame, keys = scores.frame, list(dict.fromkeys([*scores.groups, *shared]))
    if "text" in shared or (shared and frame.n_unique(keys) == frame.n_unique([*keys, "_id"])):
        return
    if not frame["_named"].any():
        raise PairscoreError(
            f"the scores' items are only row numbers, from 0, which need not be those of {where}. "
            "Give it a column 'text' with the sentences, or a column that the stimuli have too; "
            "--item item matches the numbers as they are"
        )
    lacking = next(name for name in reversed(scores.identity) if name not in shared)
    raise PairscoreError(
        f"{where} needs a column {cells.unshielded(lacking)!r} or 'text' to match the scores by"
    )


def _require_words(scores: StoredScores, shared: Sequence[str], where: str) -> None:
    """Refuse keys that do not tell the words of a text apart."""
    words = scores.pick(["word", "token"]).drop_nulls("_index")
    keys = ["_id", "_condition", *shared]
    if words.n_unique([*keys, "_index"]) > words.n_unique(keys):
        raise PairscoreError(
            f"{where} shares only {cells.listing(shared)} with the scores, which does not tell "
            "their words apart. Give both the same column of each word's place in its text. For "
            "ratings of whole sentences, score with --level sentence"
        )


def _refuse_mixed_sentences(
    scores: StoredScores,
    question: Question,
    shared: Sequence[str],
    others: pl.DataFrame,
    keys: pl.DataFrame,
    where: str,
) -> None:
    """Refuse to average rows that have the same `keys` and may be about different sentences.

    Ratings of a pair as a whole need no condition, so they pass unless one of the table's `others`
    has two values for an item, as a column of conditions or of sentences would.
    """

    def mixes(column: str, *within: str) -> bool:
        known = list(dict.fromkeys([*within, *shared]))
        return scores.frame.n_unique([*known, column]) > scores.frame.n_unique(known)

    if mixes("_condition", "_id"):
        lack = (
            f"{where} shares only {cells.listing(shared)} with the scores, which does not tell an "
            "item's conditions apart. Give it a column 'condition' with the scores' names for them"
        )
        if question.rt or len(question.conditions) != 2:
            raise PairscoreError(lack)
        for column in others.select(pl.col(pl.String, pl.Boolean), pl.selectors.integer()):
            counts = keys.with_columns(_other=column).unique().group_by(keys.columns).len("_n")
            if counts["_n"].max() == 2:
                raise PairscoreError(
                    f"{lack}. Its column {cells.unshielded(column.name)!r} may hold them; if "
                    "the ratings are of whole pairs, remove that column"
                )
    elif mixes("_context", *scores.groups):
        raise PairscoreError(
            f"{where} has several rows for a text that was scored in several contexts. Give it a "
            "column 'context', or one that names the items as the stimuli do"
        )


def refuse_conflicts(
    frame: pl.DataFrame, label: str, on: list[str], keys: list[str], where: str
) -> None:
    """Refuse rows that agree in the columns `on` and differ in their label."""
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
