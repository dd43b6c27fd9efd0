"""`--fast`: score in 16 bits, and score again exactly the items that are too close to call.

The first pass commits 16-bit scores, and exact ones for a sample, which shows how far the former
stray. The last pass scores the items whose gap lies within the margin that the whole sample gives.
No result is ever deleted: `final_results` ignores a 16-bit score where there is an exact one.

A sentence's rounding errors add up like a random walk, whose steps the arithmetic reports as each
token's noise. The sentence's *scale* is the length of that walk. Gaps and the margin are in nats
for each unit of scale.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from pairscore.engine.scheduler import (
    Backend,
    Pages,
    RowSet,
    Scheduler,
    ScoredChunk,
    Store,
    score_missing,
)
from pairscore.models.base import NoLowPrecision, Progress, Scores
from pairscore.progress import Meter

if TYPE_CHECKING:
    from pairscore.engine.engine import Batch, Engine

SAFETY = 1.5  # the margin over the largest error in the sample
FIRST_SAMPLE = 64  # sentences
SAMPLE_SHARE = 0.01  # of every later chunk
# The errors of tokens that a whole item shares cancel between its sums, but not quite between its
# scores by token or by character. So at least this part of them counts.
_SHARED_WEIGHT = 0.1
MIN_ROWS = 4 * FIRST_SAMPLE  # with fewer, the sample costs what 16 bits save
# The share of rows that may be scored twice before 16 bits stop paying, by their speed-up.
_BREAK_EVEN = {"cpu": 0.35, "gpu": 0.6}
# What the first pass commits beside the results.
_WORKING_COLUMNS: dict[str, Any] = {
    "arithmetic": pl.String,  # null in an exact row
    "_gap": pl.Float64,  # of the row's item; null in an exact row
    "_scale": pl.Float64,  # the largest in the row's item
    # On one row of each sampled sentence: the 16-bit error, in nats and for a unit of scale.
    "_error": pl.Float64,
    "_scaled_error": pl.Float64,
}
# Tokens in one place with the very same score are one edge of the tree, and have one error.
_IS_SHARED = pl.len().over("item", "place", "logprob") >= pl.col("n_sentences").clip(2)
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Errors:
    """What the sentences that were scored both ways have shown."""

    sampled: int = 0
    largest: float = 0.0  # nats, in one sentence
    margin: float = 0.0

    def including(self, results: pl.DataFrame) -> "Errors":
        """Add the sample of one more chunk."""
        sample = results.drop_nulls("_error")
        largest, scaled = sample.select("_error", "_scaled_error").max().fill_null(0.0).row(0)
        return Errors(
            self.sampled + sample.height,
            max(self.largest, largest),
            max(self.margin, SAFETY * scaled),
        )

    @property
    def is_close(self) -> pl.Expr:
        """Test whether a row has a 16-bit score, and its item lies within the margin."""
        return (pl.col("_gap") <= self.margin).fill_null(False)


def score_fast(
    backend: Backend, pages: Pages, total: int, store: Store, progress: bool
) -> dict[str, Any]:
    """Score the `total` rows of work. Return what the provenance says of `--fast`."""
    obstacle = _score_in_16_bits(backend, pages, total, store, progress)
    if obstacle:
        _log.warning("--fast would not pay or cannot run, so float32 is used: %s.", obstacle)
    score_missing(backend, pages, total, store, progress)

    errors = measured_errors(store)
    settled = RowSet(results.filter(~errors.is_close) for results in _committed(store))
    if len(settled) < total:
        with Meter("scored again", total - len(settled), progress) as meter:
            backend.score(_Rescoring(settled.missing_from(pages()), store, meter.advance))

    rescored = len(RowSet(results.filter(errors.is_close) for results in _committed(store)))
    arithmetics: set[str] = set()
    scales, n_kept = 0.0, 0
    for results in _committed(store):
        kept = results.filter(pl.col("_gap") > errors.margin)
        arithmetics.update(kept["arithmetic"].unique())
        scales, n_kept = scales + float(kept["_scale"].sum()), n_kept + kept.height
    return {
        "arithmetic": ", ".join(sorted(arithmetics)) or "float32",
        "sampled": errors.sampled,
        "largest_error": errors.largest,
        "margin": errors.margin * scales / max(n_kept, 1),
        "rescored": rescored,
        "rescored_share": rescored / max(total, 1),
        "obstacle": obstacle,
    }


def final_results(store: Store, fast: bool) -> Iterator[pl.DataFrame]:
    """Yield the results that stand. Under `--fast`, each row says how far it may be off."""
    if not fast:
        yield from store.results()
        return
    margin, is_exact = measured_errors(store).margin, pl.col("_gap").is_null()
    exact = RowSet(results.filter(is_exact) for results in _committed(store))
    for results in _committed(store):
        yield (
            results.filter(is_exact | pl.Series(~exact.has(results)))
            .with_columns(
                pl.col("arithmetic").fill_null("float32"),
                margin=pl.when(is_exact).then(0.0).otherwise(margin * pl.col("_scale")),
            )
            .drop("_gap", "_scale", "_error", "_scaled_error")
        )


def measured_errors(store: Store) -> Errors:
    errors = Errors()
    for results in _committed(store):
        errors = errors.including(results)
    return errors


def _committed(store: Store) -> Iterator[pl.DataFrame]:
    """Yield each chunk's results with the working columns, which an exact chunk lacks."""
    for results in store.results():
        if "_gap" not in results.columns:
            results = pl.concat([results, pl.DataFrame(schema=_WORKING_COLUMNS)], how="diagonal")
        yield results


def _score_in_16_bits(
    backend: Backend, pages: Pages, total: int, store: Store, progress: bool
) -> str | None:
    """Make the first pass, for as long as it pays. Return why it ended early, if it did."""
    if total < MIN_ROWS:
        return f"there are fewer than {MIN_ROWS} sentences"
    scored = RowSet(store.results())
    break_even = _BREAK_EVEN["cpu" if backend.provenance["device"] == "cpu" else "gpu"]
    with Meter("scored", total, progress, len(scored)) as meter:
        scheduler = _FirstPass(scored.missing_from(pages()), store, meter.advance, break_even)
        try:
            backend.score(scheduler, low_precision=True)
        except NoLowPrecision as reason:
            return str(reason)
    return scheduler.obstacle


class _FirstPass(Scheduler):
    """Hands out chunks until too many of their rows must be scored twice."""

    def __init__(
        self,
        pages: Iterable[pl.DataFrame],
        store: Store,
        advance: Callable[[float], None],
        break_even: float,
    ) -> None:
        super().__init__(pages, store, advance)
        self.obstacle: str | None = None
        self._break_even, self._errors = break_even, measured_errors(store)
        self._taken_rows = self._scored_rows = self._close_rows = 0

    def take(self, cost: float, most_rows: int | None = None) -> pl.DataFrame | None:
        # Chunks begin small and double, so that little is lost if 16 bits do not pay.
        rows = None if self.obstacle else super().take(cost, max(MIN_ROWS, self._taken_rows))
        self._taken_rows += 0 if rows is None else rows.height
        return rows

    def commit(self, scored: ScoredChunk) -> None:
        with self._committing:
            super().commit(scored)
            self._errors = self._errors.including(scored.results)
            self._scored_rows += scored.rows
            self._close_rows += scored.results.filter(self._errors.is_close)["_row"].n_unique()
            share = self._close_rows / self._scored_rows
            if self._scored_rows >= MIN_ROWS and share > self._break_even:
                self.obstacle = f"{share:.0%} of the sentences had to be scored twice"


class _Rescoring(Scheduler):
    """Hands out items that already have 16-bit scores, whose tokens have been counted."""

    def commit(self, scored: ScoredChunk) -> None:
        super().commit(replace(scored, tokens=0))


@dataclass(frozen=True)
class _Output:
    """A chunk's 16-bit scores, and the exact scores of a sample of its items."""

    scores: Scores
    sample: "Batch"
    sample_scores: Scores


class FastEngine:
    """The engine's `run` and `finish`, in 16 bits."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._first_sample_left = FIRST_SAMPLE

    def run(self, batch: "Batch", progress: Progress) -> _Output:
        engine = self._engine
        scores = engine.run(batch, progress, engine.low_precision_model)
        # Only items that the model scores can show its error.
        scored_items = batch.encoded.rows["_item"].implode()
        candidates = batch.work.filter(pl.col("_item").is_in(scored_items))
        first_rows = min(self._first_sample_left, candidates.height)
        self._first_sample_left -= first_rows
        count = max(first_rows, math.ceil(SAMPLE_SHARE * candidates.height))
        sample = engine.prepare(sample_of(candidates, count), batch.request)
        return _Output(scores, sample, engine.run(sample))

    def finish(self, batch: "Batch", output: _Output) -> ScoredChunk:
        """Give the sample its exact results, and the other rows 16-bit ones with their gaps."""
        engine = self._engine
        sentences = engine.sentence_scores(batch, output.scores)
        tokens = _tokens(engine, batch, output.scores).with_columns(shared=_IS_SHARED)
        gaps = item_gaps(sentences.join(_scales(tokens), on="_row", how="left"))
        exact_sums = engine.sentence_scores(output.sample, output.sample_scores)
        exact_tokens = _tokens(engine, output.sample, output.sample_scores)
        errors = (
            sentences.join(exact_sums.select("_row", exact="logprob"), on="_row")
            .select("_row", _error=(pl.col("logprob") - pl.col("exact")).abs())
            .join(_scaled_errors(tokens, exact_tokens), on="_row")
        )
        if not errors["_error"].count():  # nothing vouches for this chunk
            gaps = gaps.with_columns(_gap=pl.lit(0.0))
        # An item that the model did not run has only statuses, which no arithmetic changes.
        by_row = batch.work.select("_row", "_item").join(gaps, on="_item").drop("_item")
        by_row = by_row.with_columns(arithmetic=pl.lit(engine.low_precision_model.arithmetic))

        scored = engine.finish(batch, output.scores)
        sample = engine.finish(output.sample, output.sample_scores)
        rough = scored.results.join(sample.results, on="_row", how="anti", maintain_order="left")
        rough = rough.join(by_row, on="_row", how="left", maintain_order="left")
        exact = sample.results.join(errors, on="_row", how="left", maintain_order="left")
        exact = exact.with_columns(pl.when(pl.col("_row").is_first_distinct()).then("_error"))
        results = pl.concat([rough, exact], how="diagonal")
        results = results.select(*scored.results.columns, *_WORKING_COLUMNS)
        return replace(scored, results=results, forward=scored.forward + sample.forward)


def _tokens(engine: "Engine", batch: "Batch", scores: Scores) -> pl.DataFrame:
    """List the scored tokens, with their sentence, `place` in it, `logprob` and `noise`."""
    text = batch.encoded.text
    places = text.places[text.scored]
    sentences = batch.encoded.rows.select(
        "_row", item=pl.col("_item").rank("dense"), n_sentences=pl.len().over("_item")
    )
    return sentences[text.rows()[text.scored]].with_columns(
        place=pl.int_range(pl.len()).over("_row"),
        logprob=pl.Series(engine.token_scores(batch, scores)[text.scored]),
        noise=pl.Series(np.ones(len(places)) if scores.noise is None else scores.noise[places]),
    )


def _scales(tokens: pl.DataFrame) -> pl.DataFrame:
    """Find each sentence's `_scale`. The more an item's lengths differ, the less cancels."""
    noise, length = pl.col("noise").cast(pl.Float64), pl.col("length")
    sums = tokens.group_by("_row", "item").agg(
        own=noise.filter(~pl.col("shared")).sum(),
        shared=noise.filter("shared").sum(),
        length=pl.len(),
    )
    spread = ((length.max() - length.min()) / (length.max() + length.min())).over("item")
    variance = pl.col("own") + spread.clip(_SHARED_WEIGHT) ** 2 * pl.col("shared")
    return sums.select("_row", _scale=variance.sqrt())


def _scaled_errors(tokens: pl.DataFrame, exact: pl.DataFrame) -> pl.DataFrame:
    """Measure each sampled sentence's error for a unit of scale, in all tokens or in its own."""

    def scaled(counted: pl.Expr) -> pl.Expr:
        error = (pl.col("logprob") - pl.col("exact")).filter(counted).sum().abs()
        ratio = error / pl.col("noise").cast(pl.Float64).filter(counted).sum().sqrt()
        return pl.when(ratio.is_finite()).then(ratio)

    both = tokens.join(exact.select("_row", "place", exact="logprob"), on=["_row", "place"])
    larger = pl.max_horizontal(scaled(pl.col("place") >= 0), scaled(~pl.col("shared")))
    return both.group_by("_row").agg(_scaled_error=larger)


def sample_of(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """Pick whole items with about `count` rows, spread evenly, and the item with the longest row.

    The longest is there because an error that leans one way grows faster than a random walk.
    """
    if not rows.height:
        return rows
    item = rows["_first"].cum_sum().to_numpy()
    n_items = int(item[-1])
    wanted = min(-(-count * n_items // rows.height), n_items)
    spread = 1 + (2 * np.arange(wanted) + 1) * n_items // (2 * wanted)
    longest = item[rows["_cost"].to_numpy().argmax()]
    return rows.filter(np.isin(item, [*spread, longest]))


def item_gaps(sentences: pl.DataFrame) -> pl.DataFrame:
    """Find for each `_item` the largest margin that leaves the order of its scores certain.

    That `_gap` is the least difference between two of them, by sum or by mean, shared between the
    two that could close it. It is infinite for an item of one sentence, and 0 where a score
    overflowed. `_scale` is the largest of the item's sentences.
    """

    def gap(divisor: pl.Expr) -> pl.Expr:
        least = (pl.col("logprob") / divisor).sort().diff().min()
        return least / (2 * (pl.col("_scale") / divisor).max())

    items = sentences.group_by("_item").agg(
        pl.col("_scale").max(),
        by_sum=gap(pl.lit(1.0)),
        by_mean=gap(pl.col("n_tokens").clip(1)),
        failed=pl.col("logprob").has_nulls() | ~pl.col("_scale").is_finite().fill_null(False).all(),
    )
    closest = pl.min_horizontal("by_sum", "by_mean").fill_null(math.inf).fill_nan(0.0)
    return items.select("_item", "_scale", _gap=pl.when("failed").then(0.0).otherwise(closest))
