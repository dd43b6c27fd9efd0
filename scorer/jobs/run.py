"""One job from its inputs to its output, begun afresh or resumed."""

import contextlib
import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.engine.forks import refuse_after_fork
from pairscore.engine.passes import final_results
from pairscore.engine.results import stacked_provenance
from pairscore.errors import PairscoreError
from pairscore.io.read import Input
from pairscore.io.write import check_output, publish, write_draft, write_stdout
from pairscore.jobs.folder import Folder, open_folder
from pairscore.jobs.identity import differences
from pairscore.jobs.inputs import open_sources
from pairscore.jobs.job import MODEL_OPTIONS, Job, Summary, unfinished
from pairscore.jobs.migrate import upgrade
from pairscore.jobs.restore import Tally, result_frames
from pairscore.jobs.stage import Staged, staging
from pairscore.jobs.sweep import DifferentJobError, OpenBackend, Sweep, different_job, open_backend
from pairscore.options import Changes
from pairscore.progress import Meter, Stopwatch


def run_job(job: Job, backend: OpenBackend | None = None) -> Summary:
    """`backend` stands in for loading the models, as benchmarks need."""
    began, restart = time.perf_counter(), job.running.restart
    refuse_after_fork()
    # A job that was killed just after its output appeared is only tidied up.
    closing = job.output is not None and (unfinished(job.output) / "done.json").exists()
    check_output(job.output, job.inputs, job.running.overwrite or closing)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_folder(job.output))
        sources = open_sources(job, stack)
        inputs = [{"name": source.name, "sha256": source.sha256()} for source in sources]
        identity = {"options": job.options(), "inputs": inputs}
        if job.output and closing:
            if not restart and (summary := _already_done(job.output, folder, identity)):
                return summary
            check_output(job.output, job.inputs, job.running.overwrite)
        _begin_or_resume(job, folder, identity, restart)
        try:
            return _complete(job, sources, folder, identity, backend or open_backend, began)
        except PairscoreError as error:
            if not folder.has_scores() and not isinstance(error, DifferentJobError):
                folder.clear()  # the call or the input was at fault, and nothing is worth keeping
            raise


def _begin_or_resume(job: Job, folder: Folder, identity: dict[str, Any], restart: bool) -> None:
    """Each model is compared as it loads, so one that has not been reached may be changed."""
    options = identity["options"]
    shared = {name: value for name, value in options.items() if name not in MODEL_OPTIONS}
    record = identity | {"options": shared}
    folder.empty_scratch()
    if not restart:
        upgrade(folder)
    earlier = None if restart else folder.note("job")
    begun = folder.begun_models()
    if earlier is not None and begun:
        found = differences(earlier, record)
        if begun[-1] >= len(job.models):
            found.append(f"it has begun {begun[-1] + 1} models, and there are {len(job.models)}")
        if found:
            raise different_job(folder, found)
    elif earlier is None or differences(earlier, record):
        if len(job.models) > 1 or folder.has_scores():
            _check_names(job)
        folder.begin(record)


def _check_names(job: Job) -> None:
    """A mistyped model must not show hours into a sweep, or after --restart has cost the scores."""
    if job.running.ray in (None, "local"):  # a cluster's driver need not have the models
        from pairscore.loaders.checkpoint import find_checkpoint

        for settings in job.models:
            find_checkpoint(settings)


def _complete(
    job: Job,
    sources: Sequence[Input],
    folder: Folder,
    identity: dict[str, Any],
    backend: OpenBackend,
    began: float,
) -> Summary:
    phases = Stopwatch()
    with staging(sources, job, folder, phases) as staged_soon:
        sweep = Sweep(job, folder, staged_soon, phases, backend)
        models = sweep.score()
        staged = staged_soon.result()
    provenance = _provenance(job, folder, staged, models) | identity

    tally = Tally()
    frames = result_frames(job, folder, staged, tally)
    with phases.timing("writing"), sweep.waits.timing("writing"):
        if job.output is None:
            write_stdout(frames)
        else:
            frames = _metered(frames, tally, staged.own * len(models), job.progress)
            draft = write_draft(frames, job.output, provenance, folder.scratch)
    parts = [part for number in range(len(models)) for part in folder.store(number).parts()]
    summary = Summary(
        sentences=tally.sentences,
        unscored=dict(tally.unscored),
        flagged=dict(tally.flagged),
        tokens=sum(part.tokens for part in parts),
        forward=sum(part.forward for part in parts),
        resumed=sweep.resumed,
        seconds=time.perf_counter() - began,
        provenance=provenance,
        phases=phases.seconds,
        waited=sweep.waits.seconds,
    )
    if job.output is not None:
        folder.write_note("done", {"file": _stamp(draft), "summary": dataclasses.asdict(summary)})
        publish(draft, job.output, job.running.overwrite)
        folder.clear()
    return summary


def _provenance(
    job: Job, folder: Folder, staged: Staged, models: list[dict[str, Any]]
) -> dict[str, Any]:
    request = job.request.recorded(Changes.RESULT, Changes.SCORES)
    provenance = request | stacked_provenance(models)
    if job.running.shard:
        stores = map(folder.store, range(len(models)))
        provenance["sentences"] = staged.sentences * len(models)
        provenance["rows"] = sum(rows.height for store in stores for rows in final_results(store))
    return provenance


def _metered(
    frames: Iterable[pl.DataFrame], tally: Tally, total: int, shown: bool
) -> Iterator[pl.DataFrame]:
    counted = 0
    with Meter("written", total, shown) as meter:
        for frame in frames:
            yield frame
            meter.advance(tally.sentences - counted)
            counted = tally.sentences


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _already_done(output: Path, folder: Folder, identity: dict[str, Any]) -> Summary | None:
    done = folder.note("done")
    if not done or not output.exists() or done["file"] != _stamp(output):
        return None
    summary = Summary(**done["summary"])
    folder.clear()
    if differences(identity, summary.provenance):
        return None
    return dataclasses.replace(summary, resumed=summary.sentences, seconds=0.0)
