"""From rows of scores to one row an item, and from groups of items to a table."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stimuli.table import free_name

# An item's `_state` indexes this. Of several, the last counts.
STATES = ("ok", "unscored", "unpaired", "duplicated")
OK, UNSCORED, UNPAIRED, DUPLICATED = range(4)
HUMAN = ("_rating", "_gold", "_acceptable")
BITS = -1 / math.log(2)  # surprisal in bits for each nat of log probability
Row = dict[str, Any]
_COUNTS = (
    *("n", "df", "correct", "wrong", "ties", "wins", "losses", "acceptable"),
    *("unrated", "unlabelled", *STATES[1:]),
)
_TEXTS = ("condition", "region", "contrast", "class", "against", "note")
_ROUNDING = 1e-9  # float64 sums of the same numbers in another order
_PRECISION = 1e-3  # nats: how far two passes over the same tokens may differ
# What the scores need for a measure that divides by a length.
_NEEDS = {
    "mean": "scores per token need the column n_tokens",
    "char": "scores per character need the column text",
    "byte": "scores per byte need the column text",
    "slor": "SLOR needs scores of sentences, regions or words, made with `score --frequencies`",
}


def in_region(region: Sequence[str]) -> pl.Expr:
    """Whether a row counts. A sentence that could not be scored has one row, in no region."""
    chosen = pl.col("_label").is_in(list(region)) if region else pl.lit(True)
    return chosen.fill_null(False) | pl.col("_index").is_null()


def sentences(
    rows: pl.DataFrame, keys: Sequence[str], measure: str, region: Sequence[str] = ()
) -> pl.DataFrame:
    """One row for each item and condition, with its `_state` and its `_value` in nats.

    The value is that of `region`, or of the whole sentence.
    """
    amount, length = _amount_and_length(measure)
    counted = {"_amount": amount, "_length": length, "_failed": pl.col("_failed")}
    rows = rows.with_columns(_in=in_region(region)).with_columns(
        pl.when("_in").then(value).alias(name) for name, value in counted.items()
    )
    carried = [name for name in HUMAN if name in rows.columns]
    whole = {"_whole": _length_of("_text", measure).max()} if measure in ("char", "byte") else {}
    summed = rows.group_by("_id", "_condition", maintain_order=True).agg(
        pl.col("_amount", "_length").sum(),
        pl.col("_same", "_in", "_failed", *carried).max(),
        pl.col(*keys, "_level").first(),
        **whole,
        _scored=pl.col("_amount").count(),
        _measured=pl.col("_length").count(),
        _rows=pl.len(),
        _units=pl.col("_index").n_unique(),
        _lost=pl.col("_index").null_count(),
    )
    if whole and not region:  # unlike its units, the text has the spaces between them
        known = pl.col("_whole").is_not_null()
        summed = summed.with_columns(
            _length=pl.coalesce("_whole", "_length"), _measured=pl.col("_measured") + known
        )
    repeated = (pl.col("_rows") > pl.col("_units")) | (pl.col("_lost") > 0) & (pl.col("_rows") > 1)
    state = (
        pl.when(repeated)
        .then(DUPLICATED)
        .when(~pl.col("_in"))
        .then(UNPAIRED)
        .when((pl.col("_scored") == 0) | pl.col("_failed"))
        .then(UNSCORED)
        .otherwise(OK)
    )
    valued = _with_value(summed.with_columns(_state=state), measure)
    return valued.select(
        *keys, "_id", "_condition", "_level", "_same", *carried, "_value", "_state"
    )


def _length_of(column: str, measure: str) -> pl.Expr:
    text = pl.col(column).str
    return text.len_chars() if measure == "char" else text.len_bytes()


def _amount_and_length(measure: str) -> tuple[pl.Expr, pl.Expr]:
    """A row's parts in the two sums whose quotient is the measure."""
    logprob = pl.col("_logprob")
    if measure == "slor":
        scored = logprob.is_not_null()
        amount = pl.when(scored).then(pl.col("_excess").fill_null(0))
        return amount, pl.when(scored).then("_words")
    if measure in ("char", "byte"):
        return logprob, _length_of("_unit", measure)
    return logprob, pl.col("_tokens")


def _with_value(summed: pl.DataFrame, measure: str) -> pl.DataFrame:
    value, state = pl.col("_amount"), pl.col("_state")
    if measure != "sum":
        usable = summed.filter(state == OK)
        if usable.height and not usable["_measured"].sum():
            raise PairscoreError(f"{_NEEDS[measure]}; or use --measure sum")
        unmeasured = (pl.col("_length") == 0) | (pl.col("_measured") < pl.col("_scored"))
        value /= pl.col("_length")
        state = pl.when(state == OK, unmeasured).then(UNSCORED).otherwise(state)
    return summed.with_columns(_value=pl.when(state == OK).then(value), _state=state)


def leads(
    table: pl.DataFrame,
    keys: Sequence[str],
    conditions: Sequence[str],
    *,
    of_gold: bool = False,
    ragged: bool = False,
) -> pl.DataFrame:
    """One row for each item of `sentences`, with its worst `_state`.

    `_margin` is the lead of the first condition, or of the gold one, over the best of the others,
    and 0 for a tie. With gold labels, `_choice` is the condition that the model chooses. With
    `ragged`, an item needs only two of the conditions.
    """
    place = pl.col("_condition").replace_strict(
        conditions, range(len(conditions)), default=None, return_dtype=pl.Int64
    )
    table = table.with_columns(_place=place)
    place, compared = pl.col("_place"), pl.col("_place").is_not_null()
    if of_gold:
        expected = pl.col("_condition") == pl.col("_gold").max().over("_id")
    else:
        expected = place == (place.min().over("_id") if ragged else 0)
    table = table.with_columns(_expected=(compared & expected).fill_null(False))
    own, rival = pl.col("_expected"), compared & ~pl.col("_expected")
    parts = {
        "_own": pl.when(own).then("_value"),
        "_own_same": pl.when(own).then("_same"),
        "_own_place": pl.when(own).then(place),
        "_rival": pl.when(rival).then("_value"),
        "_rival_same": pl.when(rival).then("_same"),
        "_state": pl.when(compared).then("_state"),
    }
    if "_rating" in table.columns:  # another condition's rating says nothing about these
        parts["_rating"] = pl.when(compared).then("_rating")
    table, carried = table.with_columns(**parts), list(parts)
    if "_gold" in table.columns:  # of equal rivals, the later is chosen
        best = pl.col("_rival") == pl.col("_rival").max().over("_id")
        table = table.with_columns(_rival_place=pl.when(best).then(place))
        carried += ["_gold", "_rival_place"]
    items = table.group_by("_id", maintain_order=True).agg(
        pl.col(keys).first(), pl.col(carried).max(), _present=place.count()
    )

    lacking = pl.col("_present") < (2 if ragged else len(conditions))
    if of_gold:
        lacking |= pl.col("_gold").is_not_null() & pl.col("_own_place").is_null()
    state = pl.max_horizontal("_state", pl.when(lacking).then(UNPAIRED).otherwise(OK))
    margin = pl.col("_own") - pl.col("_rival")
    same = pl.col("_own_same") & pl.col("_rival_same")
    tie = margin.abs() <= pl.when(same).then(_PRECISION).otherwise(_ROUNDING)
    items = items.with_columns(
        _state=state, _margin=pl.when(state == OK).then(pl.when(tie).then(0.0).otherwise(margin))
    )
    if "_gold" in items.columns:
        chosen = pl.when(pl.col("_margin") > 0).then("_own_place").otherwise("_rival_place")
        items = items.with_columns(_choice=pl.lit(pl.Series(conditions)).gather(chosen))
    return items.select(pl.exclude("^_(own|rival|present).*$"))


def usable(table: pl.DataFrame) -> tuple[pl.DataFrame, Row]:
    """The items that count, and how many do not for each reason."""
    state = table["_state"]
    counts = {STATES[code]: int((state == code).sum()) for code in (UNPAIRED, DUPLICATED, UNSCORED)}
    return table.filter(state == OK), counts


def for_ranking(values: pl.Series) -> pl.Series:
    """Rounded, so that sums of the same numbers share a rank whatever their order."""
    return values.round(9)


def tabulate(
    table: pl.DataFrame, groups: Sequence[str], rows_of: Callable[[pl.DataFrame], Iterable[Row]]
) -> pl.DataFrame:
    """The rows of each group under its labels, with the models of a group next to each other."""
    if outer := [name for name in groups if name not in ("model", "revision", "run")]:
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
    schema = {
        name: pl.Int64 if name in _COUNTS else pl.String if name in _TEXTS else pl.Float64
        for name in rows[0]
    }
    left = {free_name(name, schema): table.schema[name] for name in groups}
    return pl.DataFrame(labels, schema=left, orient="row").hstack(pl.DataFrame(rows, schema=schema))
