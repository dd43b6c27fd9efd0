"""One job from its inputs to its output, begun afresh or resumed."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pairscore import __version__
from pairscore.engine.fast import final_results
from pairscore.engine.forks import refuse_after_fork
from pairscore.engine.results import stacked_provenance
from pairscore.errors import PairscoreError
from pairscore.io.file import FilePath
from pairscore.io.read import Input
from pairscore.io.results import open_results
from pairscore.io.write import check_output, publish, write_draft, write_stdout
from pairscore.jobs.backends import Backends
from pairscore.jobs.folder import FORMAT, Folder, open_folder
from pairscore.jobs.identity import DifferentJobError, differences
from pairscore.jobs.job import MODEL_OPTIONS, Job, Summary, unfinished
from pairscore.jobs.migrate import begin_again, earlier_job
from pairscore.jobs.preview import describe_item, first_item
from pairscore.jobs.restore import Tally, result_frames
from pairscore.jobs.stage import Staged, open_sources, staging
from pairscore.jobs.sweep import Sweep
from pairscore.progress import Meter, Stopwatch
from pairscore.settings import Dialect

_log = logging.getLogger("pairscore")


def score_files(
    inputs: FilePath | Iterable[FilePath],
    output: FilePath,
    model: FilePath | Sequence[FilePath],
    **options: Any,
) -> Summary:
    """Score files of any length into `output`. The same call resumes a job that was stopped.

    The options are those of `pairscore score` but for --quiet and --dry-run: `level="word"`,
    `variants=["a", "b"]`, `shard=(0, 3)`, `ray="local"`, `overwrite=True`, `progress=True`.
    `model`, `revision` and `name` may be lists.
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    names = tuple(os.fspath(path) for path in paths)
    return run_job(Job.of(names, Path(output), model=model, **options))


def run_job(job: Job, backends: Backends | None = None) -> Summary:
    """Run or resume a job. Jobs that are given the same `backends` share a loaded model."""
    began, running = time.perf_counter(), job.running
    refuse_after_fork()
    # A job that was killed just after its output appeared is only tidied up.
    closing = job.output is not None and (unfinished(job.output) / "done.json").exists()
    check_output(job.output, job.files_read, running.overwrite or closing)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_folder(job.output))
        sources, sample = open_sources(job, stack)
        identity = _identity(job, sources)
        if job.output and closing:
            if not running.restart and (summary := _already_done(job.output, folder, identity)):
                return summary
            check_output(job.output, job.files_read, running.overwrite)
        _begin_or_resume(job, folder, identity)
        if job.progress and sample.work.height:
            _log.info("%s\n", describe_item(first_item(sample, job)))
        backends = backends or stack.enter_context(Backends())
        try:
            return _complete(job, sources, folder, identity, backends, began)
        except PairscoreError as error:
            if not folder.has_scores() and not isinstance(error, DifferentJobError):
                folder.clear()  # the call or the input was at fault, and nothing is worth keeping
            raise


def is_done(job: Job, backends: Backends) -> bool:
    """Tell whether a job of one model has its output already, from the same inputs and weights."""
    if job.output is None or not job.output.exists() or unfinished(job.output).exists():
        return False
    with contextlib.ExitStack() as stack:
        _, stored = stack.enter_context(open_results(job.output, Dialect()))
        identity = _identity(job, open_sources(job, stack)[0])
    if stored.get("version") != __version__ or differences(stored, identity):
        return False
    # Only loading a model shows that its name still stands for the same weights.
    return not differences(stored, backends.open(job, job.models[0], Stopwatch()).provenance)


def _identity(job: Job, sources: Sequence[Input]) -> dict[str, Any]:
    inputs = [{"name": source.name, "sha256": source.sha256()} for source in sources]
    return {"options": job.options(), "inputs": inputs}


def _begin_or_resume(job: Job, folder: Folder, identity: dict[str, Any]) -> None:
    """Compare all but the models, so that one that has not been reached may still be changed."""
    options = identity["options"]
    shared = {name: value for name, value in options.items() if name not in MODEL_OPTIONS}
    record = identity | {"options": shared}
    folder.empty_scratch()
    earlier = None if job.running.restart else earlier_job(folder)
    found = differences(earlier, record) if earlier else []
    begun = folder.begun_models()
    if earlier and (begun or folder.has_scores()):
        if len(job.models) <= max(begun, default=0):
            found.append(f"it has begun {begun[-1] + 1} models, and there are {len(job.models)}")
        if found:
            raise DifferentJobError(folder.path, found)
    if earlier and not found and earlier["format"] == FORMAT:
        return
    if len(job.models) > 1 or folder.has_scores():
        _check_names(job)
    if earlier and folder.has_scores():
        begin_again(folder, record)
    else:
        folder.begin(record)


def _check_names(job: Job) -> None:
    """Find every model now, and not hours into a sweep or after the old scores are gone."""
    if job.running.ray in (None, "local"):  # a cluster's driver need not have the models
        from pairscore.loaders.checkpoint import find_checkpoint

        for settings in job.models:
            find_checkpoint(settings)


def _complete(
    job: Job,
    sources: Sequence[Input],
    folder: Folder,
    identity: dict[str, Any],
    backends: Backends,
    began: float,
) -> Summary:
    phases = Stopwatch()
    with staging(sources, job, folder, phases) as staged_soon:
        sweep = Sweep(job, folder, staged_soon, phases, backends)
        sweep.score()
        staged, models = staged_soon.result(), sweep.provenances
    provenance = _provenance(job, folder, staged, models) | identity

    tally = Tally()
    frames = result_frames(job, folder, staged, tally)
    with phases.timing("writing"), sweep.waits.timing("writing"):
        if job.output is None:
            write_stdout(frames)
        else:
            frames = _metered(frames, tally, staged.own * len(models), job.progress)
            draft = write_draft(
                frames, job.output, provenance, folder.scratch, plain_csv=job.plain_csv
            )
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
    provenance = dict(stacked_provenance(models))
    if job.running.shard:
        stores = map(folder.store, range(len(models)))
        results = (rows for store in stores for rows in final_results(store, job.request.fast))
        provenance["sentences"] = staged.sentences * len(models)
        provenance["rows"] = sum(rows.height for rows in results)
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
    done = folder.note("done", "file", "summary")
    if not done or not output.exists() or done["file"] != _stamp(output):
        return None
    summary = Summary(**done["summary"])
    folder.clear()
    if differences(identity, summary.provenance):
        return None
    return dataclasses.replace(summary, resumed=summary.sentences, seconds=0.0)
