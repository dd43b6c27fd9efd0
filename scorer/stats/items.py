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
HUMAN = ("_rating", "_gold")
BITS = -1 / math.log(2)  # surprisal in bits for each nat of log probability
Row = dict[str, Any]
_COUNTS = ("n", "df", "correct", "wrong", "ties", "unrated", "unlabelled", *STATES[1:])
_TEXTS = ("condition", "region", "contrast", "class", "against", "prefers", "note")


def sentences(rows: pl.DataFrame, keys: Sequence[str], region: Sequence[str] = ()) -> pl.DataFrame:
    """One row for each item and condition, summed over `region` or over the whole sentence."""
    chosen = pl.col("_label").is_in(list(region)) if region else pl.lit(True)
    # A sentence that could not be scored has one row, which belongs to no region.
    rows = rows.with_columns(_in=chosen.fill_null(False) | pl.col("_index").is_null())
    rows = rows.with_columns(
        pl.when("_in").then(name).alias(name) for name in ("_logprob", "_tokens", "_failed")
    )
    carried = [name for name in HUMAN if name in rows.columns]
    summed = rows.group_by("_id", "_condition", maintain_order=True).agg(
        pl.col("_logprob", "_tokens").sum(),
        pl.col("_same", "_in", "_failed").max(),
        pl.col(*keys, *carried).first(),
        _scored=pl.col("_logprob").count(),
        _rows=pl.len(),
        _units=pl.col("_index").n_unique(),
        _lost=pl.col("_index").null_count(),
    )
    state = (
        pl.when(
            (pl.col("_rows") > pl.col("_units")) | (pl.col("_lost") > 0) & (pl.col("_rows") > 1)
        )
        .then(DUPLICATED)
        .when(~pl.col("_in"))
        .then(UNPAIRED)
        .when((pl.col("_scored") == 0) | pl.col("_failed"))
        .then(UNSCORED)
        .otherwise(OK)
    )
    return summed.select(
        *keys, "_id", "_condition", "_logprob", "_tokens", "_same", *carried, _state=state
    )


def measured(table: pl.DataFrame, measure: str, bits: bool = False) -> pl.DataFrame:
    """Add `_value` to `sentences`: log probability in nats, or surprisal in bits."""
    value, state = pl.col("_logprob") * (BITS if bits else 1), pl.col("_state")
    if measure == "mean":
        if table.filter(state == OK, pl.col("_logprob") != 0, pl.col("_tokens") == 0).height:
            raise PairscoreError("scores per token need the column n_tokens; or use --measure sum")
        value /= pl.col("_tokens")
        state = pl.when(state == OK, pl.col("_tokens") == 0).then(UNSCORED).otherwise(state)
    return table.with_columns(_value=pl.when(state == OK).then(value), _state=state)


def items(table: pl.DataFrame, keys: Sequence[str], conditions: Sequence[str]) -> pl.DataFrame:
    """One row an item: `_value0`, `_state0` and so on by condition, and the worst `_state`."""
    spread = {
        f"{name}{place}": pl.when(pl.col("_condition") == condition).then(name)
        for place, condition in enumerate(conditions)
        for name in ("_value", "_state", "_same")
    }
    carried = [name for name in HUMAN if name in table.columns]
    if "_rating" in carried:  # another condition's rating says nothing about these
        spread["_rating"] = pl.when(pl.col("_condition").is_in(conditions)).then("_rating")
        carried.remove("_rating")
    wide = table.with_columns(**spread).group_by("_id", maintain_order=True)
    states = pl.col(f"_state{place}" for place in range(len(conditions))).fill_null(UNPAIRED)
    merged = wide.agg(pl.col(keys).first(), pl.col(*spread, *carried).max()).with_columns(states)
    return merged.with_columns(_state=pl.max_horizontal(states))


def usable(table: pl.DataFrame) -> tuple[pl.DataFrame, Row]:
    """The items that count, and how many do not for each reason."""
    state = table["_state"]
    counts = {STATES[code]: int((state == code).sum()) for code in (UNPAIRED, DUPLICATED, UNSCORED)}
    return table.filter(state == OK), counts


def tabulate(
    table: pl.DataFrame, groups: Sequence[str], rows_of: Callable[[pl.DataFrame], Iterable[Row]]
) -> pl.DataFrame:
    """The rows of each group under its labels, with the models of a group next to each other."""
    if outer := [name for name in groups if name not in ("model", "run")]:
        parts = [part for block in table.partition_by(outer) for part in block.partition_by(groups)]
    else:
        parts = table.partition_by(groups)
    labels, rows = [], []
    for part in parts:
        for row in rows_of(part):
            labels.append(part.select(groups).row(0))
            rows.append(row)
    if not rows:
        return pl.DataFrame()
    schema = {
        name: pl.Int64 if name in _COUNTS else pl.String if name in _TEXTS else pl.Float64
        for name in rows[0]
    }
    left = {free_name(name, schema): table.schema[name] for name in groups}
    return pl.DataFrame(labels, schema=left, orient="row").hstack(pl.DataFrame(rows, schema=schema))
