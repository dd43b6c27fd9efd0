"""`--fast`: how far 16-bit scores stray, and which items are too close for them to decide.

A sentence's rounding errors add up like a random walk, so errors and gaps are both measured in
nats over the square root of its tokens. The margin is in that unit too.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

SAFETY = 1.5  # the margin over the largest error in the sample
FIRST_SAMPLE = 64  # sentences
SAMPLE_SHARE = 0.01  # of every later chunk
LEAD = "_lead"  # a result column until the end: the item's `leads`, or null if it is exact

_ROOT_TOKENS = pl.col("n_tokens").cast(pl.Float64).clip(1).sqrt()


@dataclass(frozen=True)
class Errors:
    """What the sentences that were scored both ways have shown. It only ever grows."""

    sampled: int = 0
    largest: float = 0.0  # nats, in one sentence
    largest_scaled: float = 0.0  # the same over the root of the sentence's tokens

    @property
    def margin(self) -> float:
        """The error that each score is allowed."""
        return SAFETY * self.largest_scaled

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(
            self.sampled + other.sampled,
            max(self.largest, other.largest),
            max(self.largest_scaled, other.largest_scaled),
        )


def sample_of(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """Whole items with about `count` rows, spread evenly, and the item with the longest row.

    The longest is there because an error that leans one way grows faster than a random walk.
    """
    item = rows["_first"].cum_sum().to_numpy()
    n_items = int(item[-1])
    wanted = min(-(-count * n_items // rows.height), n_items)
    spread = 1 + (2 * np.arange(wanted) + 1) * n_items // (2 * wanted)
    longest = item[rows["_cost"].to_numpy().argmax()]
    return rows.filter(np.isin(item, [*spread, longest]))


def measure(approximate: pl.DataFrame, exact: pl.DataFrame) -> Errors:
    """Compare two tables of `Engine.sentence_scores` on the rows that both have scored."""
    both = approximate.join(exact.select("_row", exact="logprob"), on="_row")
    error = (pl.col("logprob") - pl.col("exact")).abs()
    errors = both.select(error=error, scaled=error / _ROOT_TOKENS).drop_nulls()
    return Errors(errors.height, *errors.max().fill_null(0.0).row(0))


def leads(sentences: pl.DataFrame) -> pl.DataFrame:
    """For each `_item`, the largest margin under which the order of its scores is still certain.

    That is its smallest gap, by sum or by mean, shared between the two scores that could close
    it. It is infinite for an item of one sentence, and 0 where a score overflowed.
    """

    def smallest_gap(score: pl.Expr) -> pl.Expr:
        return score.sort().diff().min()

    by_sum = smallest_gap(pl.col("logprob")) / (2 * _ROOT_TOKENS.max())
    by_mean = smallest_gap(pl.col("mean")) * _ROOT_TOKENS.min() / 2
    items = (
        sentences.with_columns(mean=pl.col("logprob") / pl.col("n_tokens").clip(1))
        .group_by("_item")
        .agg(by_sum=by_sum, by_mean=by_mean, overflowed=pl.col("logprob").has_nulls())
    )
    closest = pl.min_horizontal("by_sum", "by_mean").fill_null(float("inf"))
    return items.select("_item", pl.when("overflowed").then(0.0).otherwise(closest).alias(LEAD))


def is_close(errors: Errors) -> pl.Expr:
    """Whether a result row is approximate, and its item lies within the margin."""
    return (pl.col(LEAD) <= errors.margin).fill_null(False)
