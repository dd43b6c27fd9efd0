"""Turns rows of scores into one row an item, and groups of items into a table."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats.doubts import with_doubts
from pairscore.stats.question import Question
from pairscore.stats.states import (
    CLOSE,
    CROSSED,
    DUPLICATED,
    OK,
    STATES,
    TRUNCATED,
    UNKNOWN,
    UNPAIRED,
    UNSCORED,
)
from pairscore.stats.stored import SCORER_GROUPS
from pairscore.stimuli.table import free_name

HUMAN = ("_rating", "_gold", "_acceptable")
BITS = -1 / math.log(2)  # surprisal in bits for each nat of log probability
Row = dict[str, Any]
# The types of the columns that may be null throughout. Any other such column holds floats.
_COUNTS = ("df", "df_effect", "tokens", "words", "bytes")
_TEXTS = ("condition", "contrast", "note")
_LEFT_OUT = (UNPAIRED, DUPLICATED, UNSCORED, UNKNOWN, TRUNCATED, CROSSED)
_ROUNDING = 1e-9  # float64 sums of the same numbers in another order
_PRECISION = 1e-3  # nats: how far two passes over the same tokens may differ
# What the scores need for a measure that divides by a length.
_NEEDS = {
    "mean": "scores per token need the column n_tokens",
    "sqrt": "scores by the root of their tokens need the column n_tokens",
    "char": "scores per character need the column text",
    "byte": "scores per byte need the column text",
    "slor": "SLOR needs scores of sentences, regions or words, made with `score --frequencies`",
}


def in_region(region: Sequence[str]) -> pl.Expr:
    """Select the rows that count. A sentence that could not be scored has one row, in no region."""
    chosen = pl.col("_label").is_in(list(region)) if region else pl.lit(True)
    return chosen.fill_null(False) | pl.col("_index").is_null()


def in_conditions(table: pl.DataFrame, question: Question) -> pl.DataFrame:
    """Keep the rows of the question's conditions, or all rows if it has none."""
    conditions = list(question.conditions)
    return table.filter(pl.col("_condition").is_in(conditions)) if conditions else table


def sentences(
    rows: pl.DataFrame,
    keys: Sequence[str],
    measure: str,
    question: Question,
    region: Sequence[str] | None = None,
) -> pl.DataFrame:
    """Make one row for each item and condition, with its `_state` and its `_value` in nats.

    The value is that of `region`, by default the question's, or else of the whole sentence.
    `_error` is how far `--fast` may have moved it. Rows may bring their own `_doubt`.
    """
    region = question.region if region is None else region
    amount, length = _amount_and_length(measure)
    counted = {"_amount": amount, "_length": length, "_failed": pl.col("_failed")}
    rows = rows.with_columns(_in=in_region(region)).with_columns(
        pl.when("_in").then(value).alias(name) for name, value in counted.items()
    )
    carried = [name for name in (*HUMAN, "_doubt") if name in rows.columns]
    # A sum over fewer words of the spillover would mislead.
    places = (
        pl.col("_label").filter("_in").n_unique() if question.at and region else pl.lit(len(region))
    )
    whole = {"_whole": _length_of("_text", measure).max()} if measure in ("char", "byte") else {}
    summed = rows.group_by("_id", "_condition", maintain_order=True).agg(
        pl.col("_amount", "_length").sum(),
        pl.col("_same", "_in", "_failed", "_error", *carried).max(),
        pl.col(*keys, "_level").first(),
        **whole,
        _scored=pl.col("_amount").count(),
        _measured=pl.col("_length").count(),
        _rows=pl.len(),
        _units=pl.col("_index").n_unique(),
        _lost=pl.col("_index").null_count(),
        _short=places < len(region),
    )
    if "_doubt" not in carried:
        summed = with_doubts(summed, rows, by_region=bool(region))
    if whole and not region:  # unlike its units, the text has the spaces between them
        known = pl.col("_whole").is_not_null()
        summed = summed.with_columns(
            _length=pl.coalesce("_whole", "_length"), _measured=pl.col("_measured") + known
        )
    repeated = (pl.col("_rows") > pl.col("_units")) | (pl.col("_lost") > 0) & (pl.col("_rows") > 1)
    state = (
        pl.when(repeated)
        .then(DUPLICATED)
        .when(~pl.col("_in") | pl.col("_short") & (pl.col("_lost") == 0))
        .then(UNPAIRED)
        .when(pl.col("_doubt") == CROSSED)  # which explains a region that has no score
        .then(CROSSED)
        .when((pl.col("_scored") == 0) | pl.col("_failed"))
        .then(UNSCORED)
        .otherwise("_doubt")
    )
    valued = _with_value(summed.with_columns(_state=state), measure)
    kept = ["_id", "_condition", "_level", "_same", "_value", "_error", "_state"]
    return valued.select(*keys, *kept, *(name for name in HUMAN if name in carried))


def _length_of(column: str, measure: str) -> pl.Expr:
    text = pl.col(column).str
    return text.len_chars() if measure == "char" else text.len_bytes()


def _amount_and_length(measure: str) -> tuple[pl.Expr, pl.Expr]:
    """Give a row's parts in the two sums whose quotient is the measure."""
    logprob = pl.col("_logprob")
    if measure == "slor":
        scored = logprob.is_not_null() | pl.col("_excess").is_not_null()
        amount = pl.when(scored).then(pl.col("_excess").fill_null(0))
        return amount, pl.when(scored).then("_words")
    if measure == "shared":
        return logprob * pl.col("_shared"), pl.col("_tokens")
    if measure in ("char", "byte"):
        return logprob, _length_of("_unit", measure)
    return logprob, pl.col("_tokens")


def _with_value(summed: pl.DataFrame, measure: str) -> pl.DataFrame:
    value, error, state = pl.col("_amount"), pl.col("_error"), pl.col("_state")
    if measure == "shared":
        value = value.round(3)  # as CrowS-Pairs' authors do, which decides what is a tie
    elif measure != "sum":
        usable = summed.filter(state == OK)
        if usable.height and not usable["_measured"].sum():
            raise PairscoreError(f"{_NEEDS[measure]}; or use --measure sum")
        unmeasured = (pl.col("_length") == 0) | (pl.col("_measured") < pl.col("_scored"))
        length = pl.col("_length").sqrt() if measure == "sqrt" else pl.col("_length")
        value, error = value / length, error / length
        state = pl.when(state == OK, unmeasured).then(UNSCORED).otherwise(state)
    return summed.with_columns(_value=pl.when(state == OK).then(value), _error=error, _state=state)


def leads(
    table: pl.DataFrame,
    keys: Sequence[str],
    conditions: Sequence[str],
    of: Literal["first", "gold", "best"] = "first",
    ragged: bool = False,
) -> pl.DataFrame:
    """Make one row for each item of `sentences`, with its worst `_state`.

    `_margin` is the lead `of` one condition, the `_leader`, over the best of the others, and 0 for
    a tie. It is `_close` if the errors of `--fast` could reverse it. Of equally good conditions,
    the later is the best. With `ragged`, an item needs only two of the conditions.
    """
    place = pl.col("_condition").replace_strict(
        conditions, range(len(conditions)), default=None, return_dtype=pl.Int64
    )
    table = table.with_columns(_place=place)
    place, compared = pl.col("_place"), pl.col("_place").is_not_null()
    if of == "gold":
        expected = pl.col("_condition") == pl.col("_gold").max().over("_id")
    elif of == "best":
        value = pl.when(compared).then("_value")
        table = table.with_columns(_top=pl.when(value == value.max().over("_id")).then(place))
        expected = place == pl.col("_top").max().over("_id")
    else:
        expected = place == (place.min().over("_id") if ragged else 0)
    table = table.with_columns(_expected=(compared & expected).fill_null(False))
    sides = {"_own": pl.col("_expected"), "_rival": compared & ~pl.col("_expected")}
    parts = {
        side + name: pl.when(chosen).then(name)
        for side, chosen in sides.items()
        for name in ("_value", "_same", "_error")
    }
    parts |= {
        "_leader": pl.when("_expected").then(place),
        "_state": pl.when(compared).then("_state"),
    }
    if "_rating" in table.columns:  # another condition's rating says nothing about these
        parts["_rating"] = pl.when(compared).then("_rating")
    carried = [*parts, *(["_gold"] if "_gold" in table.columns else [])]
    items = (
        table.with_columns(**parts)
        .group_by("_id", maintain_order=True)
        .agg(pl.col(keys).first(), pl.col(carried).max(), _present=place.count())
    )

    lacking = pl.col("_present") < (2 if ragged else len(conditions))
    if of == "gold":
        lacking |= pl.col("_gold").is_not_null() & pl.col("_leader").is_null()
    state = pl.max_horizontal("_state", pl.when(lacking).then(UNPAIRED).otherwise(OK))
    margin = pl.col("_own_value") - pl.col("_rival_value")
    same = pl.col("_own_same") & pl.col("_rival_same")
    tie = margin.abs() <= pl.when(same).then(_PRECISION).otherwise(_ROUNDING)
    close = margin.abs() < pl.col("_own_error") + pl.col("_rival_error")
    items = items.with_columns(
        _state=state,
        _margin=pl.when(state == OK).then(pl.when(tie).then(0.0).otherwise(margin)),
        _close=((state == OK) & close & ~(same & tie)).fill_null(False),
    )
    return items.select(pl.exclude("^_(own|rival|present).*$"))


def verdicts(items: pl.DataFrame) -> pl.DataFrame:
    """Leave out the items of `leads` that are too close to call."""
    return items.with_columns(_state=pl.when("_close").then(CLOSE).otherwise("_state"))


def usable(table: pl.DataFrame, close: bool = False) -> tuple[pl.DataFrame, Row]:
    """Return the items that count, and how many do not for each reason. `close` is for verdicts."""
    sizes = np.bincount(table["_state"].to_numpy(), minlength=len(STATES))
    reasons = (*_LEFT_OUT, CLOSE) if close else _LEFT_OUT
    return table.filter(_state=OK), {STATES[state]: int(sizes[state]) for state in reasons}


def for_ranking(values: pl.Series) -> pl.Series:
    """Round, so that sums of the same numbers share a rank whatever their order."""
    return values.round(9)


def tabulate(
    table: pl.DataFrame, groups: Sequence[str], rows_of: Callable[[pl.DataFrame], Iterable[Row]]
) -> pl.DataFrame:
    """Put each group's rows under its labels, with a group's models next to each other."""
    if outer := [name for name in groups if name not in SCORER_GROUPS]:
        parts = [part for block in table.partition_by(outer) for part in block.partition_by(groups)]
    else:
        parts = table.partition_by(groups)
    labels, rows = [], []
    for part in parts:
        found = list(rows_of(part))
        labels += [part.select(groups).row(0)] * len(found)
        rows += found
    if not rows:
        return pl.DataFrame()
    schema = {name: _type_of(name, [row[name] for row in rows]) for name in rows[0]}
    left = {free_name(name, schema): table.schema[name] for name in groups}
    return pl.DataFrame(labels, schema=left, orient="row").hstack(pl.DataFrame(rows, schema=schema))


def _type_of(name: str, values: Sequence[Any]) -> type[pl.DataType]:
    kinds = {type(value) for value in values if value is not None}
    if str in kinds or name in _TEXTS:
        return pl.String
    return pl.Int64 if kinds == {int} or name in _COUNTS else pl.Float64
