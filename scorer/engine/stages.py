"""A chunk's way through the engine, fitted in size and, under `--fast`, checked on a sample."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from pairscore.engine import margin
from pairscore.engine.chunks import Chunk, ChunkSizer
from pairscore.engine.engine import Batch, Engine
from pairscore.engine.work import ScoredChunk
from pairscore.models.base import NoLowPrecision, Progress, Scores
from pairscore.settings import Request
from pairscore.stimuli.table import WORK_COLUMNS
from pairscore.stimuli.word_rows import gather_texts, spread_scores


@dataclass(frozen=True)
class Prepared:
    chunk: Chunk  # the rows that were kept of the chunk that was given
    batch: Batch


@dataclass(frozen=True)
class Sample:
    """The items of an approximate chunk that were also scored exactly, to measure its error."""

    prepared: Prepared
    scores: Scores
    first_rows: int  # how many of its rows count towards `margin.FIRST_SAMPLE`


@dataclass(frozen=True)
class Raw:
    """What the device gave for a chunk."""

    scores: Scores
    sample: Sample | None = None  # present when `scores` are approximate
    obstacle: str | None = None  # why an approximate chunk was scored exactly after all


@dataclass
class Stages:
    """`prepare` and `finish` may run on other threads, on other chunks, during `run`."""

    engine: Engine
    request: Request
    word_rows: bool
    chunk_seconds: float | None  # as `ChunkSizer` takes it
    sizer: ChunkSizer = field(init=False)
    provenance: dict[str, Any] = field(init=False)
    _first_sample_left: int = field(init=False, default=margin.FIRST_SAMPLE)

    def __post_init__(self) -> None:
        self.engine.check(self.request)
        self.provenance = self.engine.provenance_for(self.request)
        parameters = self.engine.model.info.parameters
        self.sizer = ChunkSizer(self.on_cpu, parameters, self.request, self.chunk_seconds)

    @property
    def on_cpu(self) -> bool:
        return bool(self.provenance["device"] == "cpu")

    def texts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The work as the engine takes it: one row for each text."""
        work = rows.select(WORK_COLUMNS)
        return gather_texts(work, self.engine.settings.separator) if self.word_rows else work

    def plan(self, rows: pl.DataFrame) -> Batch:
        return self.engine.prepare(self.texts(rows), self.request)

    def prepare(self, chunk: Chunk) -> Prepared:
        """Tokenize and plan as many of the chunk's leading items as the model scores in time."""
        rows, batch = chunk.rows, self.plan(chunk.rows)
        while (count := self.sizer.rows_to_keep(rows, batch.n_forward)) < rows.height:
            rows = rows[:count]
            batch = self.plan(rows)
        return Prepared(replace(chunk, rows=rows), batch)

    def run(self, prepared: Prepared, progress: Progress = lambda share: None) -> Raw:
        began = time.perf_counter()
        raw = self._run(prepared, progress)
        self.sizer.record(prepared.batch.n_forward, time.perf_counter() - began)
        return raw

    def _run(self, prepared: Prepared, progress: Progress) -> Raw:
        engine = self.engine
        if not prepared.chunk.approximate or not prepared.batch.encoded.rows.height:
            return Raw(engine.run(prepared.batch, progress))
        try:
            reduced = engine.low_precision_model
        except NoLowPrecision as reason:
            return Raw(engine.run(prepared.batch, progress), obstacle=str(reason))
        return Raw(engine.run(prepared.batch, progress, reduced), self._run_sample(prepared))

    def _run_sample(self, prepared: Prepared) -> Sample:
        """Only items that the model scores can show its error, so the others are passed over."""
        scored_items = prepared.batch.encoded.rows["_item"].implode()
        candidates = prepared.chunk.rows.filter(pl.col("_item").is_in(scored_items))
        first_rows = min(self._first_sample_left, candidates.height)
        self._first_sample_left -= first_rows
        share = math.ceil(margin.SAMPLE_SHARE * candidates.height)
        rows = margin.sample_of(candidates, max(first_rows, share))
        batch = self.plan(rows)
        return Sample(Prepared(Chunk(rows), batch), self.engine.run(batch), first_rows)

    def finish(self, prepared: Prepared, raw: Raw) -> ScoredChunk:
        """Sum the tokens' scores into the result's rows."""
        batch, rows = prepared.batch, prepared.chunk.rows
        if raw.sample is not None:
            return self._finish_approximate(prepared, raw.scores, raw.sample)
        results = self._exact_results(prepared, raw.scores)
        return ScoredChunk(
            results, rows.height, batch.n_tokens, batch.n_forward, obstacle=raw.obstacle
        )

    def _results(self, prepared: Prepared, scores: Scores) -> pl.DataFrame:
        results = self.engine.finish(prepared.batch, scores)
        return spread_scores(prepared.chunk.rows, results) if self.word_rows else results

    def _exact_results(self, prepared: Prepared, scores: Scores) -> pl.DataFrame:
        results = self._results(prepared, scores)
        if not self.request.fast:
            return results
        no_lead = pl.lit(None, pl.Float64).alias(margin.LEAD)
        return results.with_columns(no_lead, arithmetic=pl.lit(self.engine.model.arithmetic))

    def _finish_approximate(
        self, prepared: Prepared, scores: Scores, sample: Sample
    ) -> ScoredChunk:
        """The sample's exact results, and the others' approximate ones with their items' leads."""
        engine, batch, rows = self.engine, prepared.batch, prepared.chunk.rows
        sample_batch, sample_rows = sample.prepared.batch, sample.prepared.chunk.rows
        sentences = engine.sentence_scores(batch, scores)
        errors = margin.measure(sentences, engine.sentence_scores(sample_batch, sample.scores))
        leads = rows.select("_row", "_item").join(margin.leads(sentences), on="_item", how="left")
        if not errors.sampled:  # nothing vouches for this chunk, so all of it is scored again
            leads = leads.with_columns(pl.lit(0.0).alias(margin.LEAD))
        approximate = (
            self._results(prepared, scores)
            .join(sample_rows.select("_row"), on="_row", how="anti", maintain_order="left")
            .join(leads.drop("_item"), on="_row", how="left", maintain_order="left")
            .with_columns(arithmetic=pl.lit(engine.low_precision_model.arithmetic))
        )
        return ScoredChunk(
            pl.concat([approximate, self._exact_results(sample.prepared, sample.scores)]),
            rows.height,
            batch.n_tokens,
            batch.n_forward + sample_batch.n_forward,
            errors=errors,
            sampled_rows=max(sample_rows.height - sample.first_rows, 0),
        )
