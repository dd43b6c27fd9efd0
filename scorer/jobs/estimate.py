"""`--dry-run`: tokenize and plan everything, and time the model on a few samples."""

import contextlib
import time
from dataclasses import dataclass

from pairscore.io.write import check_output
from pairscore.jobs.feed import MAX_COST, Feed, Pace, Piece
from pairscore.jobs.folder import open_folder
from pairscore.jobs.job import Job
from pairscore.jobs.local import Local
from pairscore.jobs.pages import read_pages
from pairscore.jobs.run import open_inputs
from pairscore.jobs.stage import stage
from pairscore.progress import Meter
from pairscore.stimuli.table import WORK_COLUMNS

_SAMPLES = 3
_SAMPLE_SECONDS = 1.5


@dataclass(frozen=True)
class Estimate:
    sentences: int
    tokens: int
    forward: int
    seconds: float
    device: str


def estimate(job: Job) -> Estimate:
    check_output(job.output, job.inputs, job.overwrite)
    with contextlib.ExitStack() as stack:
        sources = open_inputs(job, stack)
        engine = Local(job).engine
        folder = stack.enter_context(open_folder(None))
        folder.make_room()
        began = time.perf_counter()
        stage(sources, job, folder)
        reading = time.perf_counter() - began
        total = (folder.note("staged") or {})["own"]

        pace = Pace(engine, job.request, _SAMPLE_SECONDS)

        def timed(piece: Piece) -> tuple[int, float]:
            batch = pace.prepare(piece.split(piece.fitting(pace.cost))[0])[1]
            start = time.perf_counter()
            engine.run(batch, lambda share: None)
            pace.record(batch.n_forward, seconds := time.perf_counter() - start)
            return batch.n_forward, seconds

        feed = Feed(read_pages(folder.work), ())
        tokens = forward = 0
        planning = 0.0
        samples: list[tuple[int, float]] = []
        with Meter("planned", total, job.progress) as meter:
            while piece := feed.take(MAX_COST):
                if not piece.start:  # compiles the kernels, and finds the size of a sample
                    timed(piece)
                    timed(piece)
                start = time.perf_counter()
                batch = engine.prepare(piece.rows.select(WORK_COLUMNS), job.request)
                planning += time.perf_counter() - start
                tokens, forward = tokens + batch.n_tokens, forward + batch.n_forward
                if batch.n_forward and piece.stop * _SAMPLES > len(samples) * total:
                    samples.append(timed(piece))
                meter.advance(piece.rows.height)

    sampled = sum(count for count, _ in samples)
    running = forward * sum(seconds for _, seconds in samples) / max(sampled, 1)
    # Planning overlaps the model, and writing takes about as long as reading.
    seconds = 2 * reading + max(running, planning)
    return Estimate(total, tokens, forward, seconds, engine.provenance["device"])
