"""The three stages that a chunk goes through. Only the second needs the device."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from pairscore.engine import margin
from pairscore.engine.chunks import Chunk, ChunkSizer
from pairscore.engine.engine import Batch, Engine
from pairscore.engine.work import ScoredChunk
from pairscore.models.base import NoReducedArithmetic, Progress, Scores
from pairscore.settings import Request
from pairscore.stimuli.table import WORK_COLUMNS
from pairscore.stimuli.word_rows import gather_texts, spread_scores


@dataclass(frozen=True)
class Prepared:
    chunk: Chunk  # the rows that were kept of the chunk that was given
    batch: Batch
    sample: "Prepared | None" = None  # the items of an approximate chunk that check it


@dataclass(frozen=True)
class Raw:
    """What the device gave for a chunk."""

    scores: Scores
    sample_scores: Scores | None = None  # present when `scores` are approximate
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
        if not chunk.approximate:
            return Prepared(Chunk(rows), batch)
        sample = margin.sample_of(rows, chunk.sample_rows)
        return Prepared(
            replace(chunk, rows=rows), batch, Prepared(Chunk(sample), self.plan(sample))
        )

    def run(self, prepared: Prepared, progress: Progress = lambda share: None) -> Raw:
        began = time.perf_counter()
        raw = self._run(prepared, progress)
        self.sizer.record(prepared.batch.n_forward, time.perf_counter() - began)
        return raw

    def _run(self, prepared: Prepared, progress: Progress) -> Raw:
        engine = self.engine
        if prepared.sample is None:
            return Raw(engine.run(prepared.batch, progress))
        try:
            reduced = engine.reduced_model
        except NoReducedArithmetic as reason:
            return Raw(engine.run(prepared.batch, progress), obstacle=str(reason))
        return Raw(engine.run(prepared.batch, progress, reduced), engine.run(prepared.sample.batch))

    def finish(self, prepared: Prepared, raw: Raw) -> ScoredChunk:
        """Sum the tokens' scores into the result's rows."""
        batch, rows = prepared.batch, prepared.chunk.rows
        if prepared.sample is not None and raw.sample_scores is not None:
            return self._finish_approximate(
                prepared, raw.scores, prepared.sample, raw.sample_scores
            )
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
        self, prepared: Prepared, scores: Scores, sample: Prepared, sample_scores: Scores
    ) -> ScoredChunk:
        """The sample's exact results, and the others' approximate ones with their items' leads."""
        engine, batch, rows = self.engine, prepared.batch, prepared.chunk.rows
        sentences = engine.sentence_scores(batch, scores)
        errors = margin.measure(sentences, engine.sentence_scores(sample.batch, sample_scores))
        leads = rows.select("_row", "_item").join(margin.leads(sentences), on="_item", how="left")
        if not errors.sampled:  # nothing vouches for this chunk, so all of it is scored again
            leads = leads.with_columns(pl.lit(0.0).alias(margin.LEAD))
        approximate = (
            self._results(prepared, scores)
            .join(sample.chunk.rows.select("_row"), on="_row", how="anti", maintain_order="left")
            .join(leads.drop("_item"), on="_row", how="left", maintain_order="left")
            .with_columns(arithmetic=pl.lit(engine.reduced_model.arithmetic))
        )
        return ScoredChunk(
            pl.concat([approximate, self._exact_results(sample, sample_scores)]),
            rows.height,
            batch.n_tokens,
            batch.n_forward + sample.batch.n_forward,
            errors=errors,
            sampled_rows=sample.chunk.rows.height,
        )
