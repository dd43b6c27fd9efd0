"""`--dry-run`: tokenize and plan everything, and time the model on a few samples."""

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from pairscore.engine.chunks import Chunk, Chunker, rows_within
from pairscore.io.write import check_output
from pairscore.jobs.folder import Folder, open_folder
from pairscore.jobs.inputs import open_sources
from pairscore.jobs.job import Job
from pairscore.jobs.pages import read_pages
from pairscore.jobs.stage import staging
from pairscore.progress import Meter, Stopwatch

if TYPE_CHECKING:
    from pairscore.engine.stages import Stages

_SAMPLES = 3
_SAMPLE_SECONDS = 1.5


@dataclass(frozen=True)
class Forecast:
    """For the job's first model, with every score exact."""

    sentences: int
    tokens: int
    forward: int
    seconds: float
    device: str
    first_item: pl.DataFrame  # its texts' work columns, `Engine.preview`, and any `condition`


def forecast(job: Job) -> Forecast:
    check_output(job.output, job.inputs, job.running.overwrite)
    clock = Stopwatch()
    with contextlib.ExitStack() as stack:
        sources = open_sources(job, stack)
        folder = stack.enter_context(open_folder(None))
        folder.empty_scratch()
        with staging(sources, job, folder, clock) as staged:
            total = staged.result().own

        from pairscore.engine.engine import Engine
        from pairscore.engine.stages import Stages

        engine = Engine(job.models[0])
        planner = Stages(engine, job.request, job.word_rows, chunk_seconds=None)
        sampler = Stages(engine, job.request, job.word_rows, _SAMPLE_SECONDS)
        chunker = Chunker(filter(len, read_pages(folder.work)))
        planned = tokens = forward = samples = sampled_forward = 0
        with Meter("planned", total, job.progress) as meter:
            while (rows := chunker.take(planner.sizer.cost)) is not None:
                if not planned:  # compiles the kernels, and finds the size of a sample
                    _run_sample(sampler, rows, Stopwatch())
                    _run_sample(sampler, rows, Stopwatch())
                with clock.timing("planning"):
                    batch = planner.plan(rows)
                planned += rows.height
                tokens, forward = tokens + batch.n_tokens, forward + batch.n_forward
                if batch.n_forward and planned * _SAMPLES > samples * total:
                    samples += 1
                    sampled_forward += _run_sample(sampler, rows, clock)
                meter.advance(rows.height)
        first_item = _first_item(folder, planner)

    seconds = clock.seconds
    running = forward * seconds.get("running", 0.0) / max(sampled_forward, 1)
    # Planning overlaps the model, and writing takes about as long as staging.
    whole = 2 * seconds["staging"] + max(running, seconds.get("planning", 0.0))
    return Forecast(total, tokens, forward, whole, engine.provenance["device"], first_item)


def _run_sample(stages: "Stages", rows: pl.DataFrame, clock: Stopwatch) -> int:
    """Run the model on the leading items. Returns how many tokens passed through it."""
    prepared = stages.prepare(Chunk(rows[: rows_within(rows, stages.sizer.cost, rows.height)]))
    with clock.timing("running"):
        stages.run(prepared)
    return prepared.batch.n_forward


def _first_item(folder: Folder, stages: "Stages") -> pl.DataFrame:
    """The item that comes first in the input, wherever the order has put it."""
    in_first_item = pl.col("_item") == pl.col("_item").get(pl.col("_row").arg_min())
    candidates = (page.filter(in_first_item) for page in read_pages(folder.work) if len(page))
    rows = min(candidates, key=lambda item: item["_row"][0], default=None)
    if rows is None:
        return pl.DataFrame()
    texts = stages.texts(rows)
    preview = texts.join(stages.engine.preview(texts, stages.request), on="_row").sort("_row")
    conditions: dict[int, object] = {}
    for page in read_pages(folder.stimuli):
        if "condition" in page.columns:
            own = page.filter(page["_row"].is_in(texts["_row"].implode()))
            conditions |= dict(zip(own["_row"], own["condition"], strict=True))
    labels = [conditions.get(row) for row in preview["_row"]]
    return preview.with_columns(condition=pl.Series(labels, dtype=pl.String, strict=False))
