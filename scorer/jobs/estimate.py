"""`--dry-run`: tokenize and plan everything, and time the model on a few samples."""

import contextlib
import math
from dataclasses import dataclass

import polars as pl

from pairscore.engine.chunks import rows_within
from pairscore.engine.loop import Loop
from pairscore.engine.scheduler import MemoryStore, Scheduler
from pairscore.io.write import check_output
from pairscore.jobs.backends import Backends
from pairscore.jobs.folder import open_folder
from pairscore.jobs.job import Job
from pairscore.jobs.pages import read_pages
from pairscore.jobs.preview import first_item
from pairscore.jobs.stage import open_sources, staging
from pairscore.models.base import Placement
from pairscore.progress import Meter, Stopwatch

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
    placement: Placement | None
    first_item: pl.DataFrame  # as `preview.first_item` gives it, with `Engine.preview`


def forecast(job: Job) -> Forecast:
    """Plan the whole job, and time its first model on samples from its start, middle and end."""
    check_output(job.output, job.files_read, job.running.overwrite)
    clock = Stopwatch()
    with contextlib.ExitStack() as stack:
        sources, sample = open_sources(job, stack)
        folder = stack.enter_context(open_folder(None))
        folder.empty_scratch()
        with staging(sources, job, folder, clock) as staged:
            total = staged.result().own

        engine = Backends().engine(job.models[0])
        planner, sampler = Loop(engine, job.request), Loop(engine, job.request, _SAMPLE_SECONDS)
        info, streamed = engine.model.info, engine.model.info.streamed
        overhead = info.placement.overhead_nodes if info.placement else 0
        sampler.sizer.fewest_tokens = overhead  # a streamed model's own chunks would take minutes
        meter = stack.enter_context(Meter("planned", total, job.progress))
        scheduler = Scheduler(filter(len, read_pages(folder.work)), MemoryStore(), meter.advance)
        planned = tokens = forward = samples = sampled_forward = 0
        while (rows := scheduler.take(planner.sizer.cost)) is not None:
            if not planned and not streamed:  # compiles the kernels, and sizes the samples
                _run_sample(sampler, rows, Stopwatch())
                _run_sample(sampler, rows, Stopwatch())
            with clock.timing("planning"):
                batch = planner.prepare(rows)
            planned += rows.height
            tokens, forward = tokens + batch.n_tokens, forward + batch.n_forward
            if batch.n_forward and planned * (1 if streamed else _SAMPLES) > samples * total:
                samples += 1
                sampled_forward += _run_sample(sampler, rows, clock)
            meter.advance(rows.height)
    item = first_item(sample, job)
    pieces = engine.preview(item.drop("condition"), job.request)
    item = item.join(pieces, on="_row", maintain_order="left")

    seconds = clock.seconds
    # A streamed model pays for reading its weights once in each sample, and once in each chunk.
    chunks = math.ceil(forward / info.min_chunk_nodes) if overhead else 0
    seconds_a_node = seconds.get("running", 0.0) / max(sampled_forward + samples * overhead, 1)
    running = seconds_a_node * (forward + chunks * overhead)
    # Planning overlaps the model, and writing takes about as long as staging.
    whole = 2 * seconds["staging"] + max(running, seconds.get("planning", 0.0))
    return Forecast(
        total, tokens, forward, whole, engine.provenance["device"], info.placement, item
    )


def _run_sample(loop: Loop, rows: pl.DataFrame, clock: Stopwatch) -> int:
    """Run the model on the leading items. Return how many tokens passed through it."""
    batch = loop.prepare(rows[: rows_within(rows, loop.sizer.cost, rows.height)])
    with clock.timing("running"):
        loop.run(batch)
    return batch.n_forward
