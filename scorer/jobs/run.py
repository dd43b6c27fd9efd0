"""One job from its inputs to its output, begun afresh or resumed."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.read import Input, open_input
from pairscore.io.write import check_output, publish, write_draft, write_stdout
from pairscore.jobs.feed import Feed
from pairscore.jobs.folder import Folder, open_folder
from pairscore.jobs.job import Job, Summary, differences, unfinished
from pairscore.jobs.local import Backend, Local
from pairscore.jobs.pages import read_pages
from pairscore.jobs.restore import Tally, result_frames
from pairscore.jobs.stage import check_input, fingerprint, stage
from pairscore.progress import Meter

_log = logging.getLogger("pairscore")


def open_inputs(job: Job, stack: contextlib.ExitStack) -> list[Input]:
    """Open and check every input, which takes no model and little time."""
    sources = []
    for name in job.inputs:
        sources.append(stack.enter_context(open_input(name, job.dialect, job.layout)))
        check_input(sources[-1], job)
    return sources


def run_job(job: Job, backend: Backend | None = None, restart: bool = False) -> Summary:
    began = time.perf_counter()
    # A job that was killed just after its output appeared is only tidied up.
    closing = job.output is not None and (unfinished(job.output) / "done.json").exists()
    check_output(job.output, job.inputs, job.overwrite or closing)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_folder(job.output))
        sources = open_inputs(job, stack)
        identity = {"options": job.options(), "inputs": list(map(fingerprint, sources))}
        if job.output and closing:
            if not restart and (summary := _already_done(job.output, folder, identity)):
                return summary
            check_output(job.output, job.inputs, job.overwrite)
        earlier = None if restart else folder.identity()
        _require_same(earlier, identity, folder)

        backend = backend or _open_backend(job, stack)
        identity["model"] = backend.provenance
        _require_same(earlier, identity, folder)
        if earlier is None:
            folder.begin(identity)
        folder.make_room()
        try:
            return _work(job, sources, folder, backend, identity, began)
        except PairscoreError:
            if folder.note("job") and not folder.parts():
                folder.clear()  # the input was at fault, and nothing is worth keeping
            raise


def _open_backend(job: Job, stack: contextlib.ExitStack) -> Backend:
    if job.ray is None:
        return Local(job)
    from pairscore.jobs.cluster import open_cluster

    return stack.enter_context(open_cluster(job))


def _require_same(earlier: dict[str, Any] | None, now: dict[str, Any], folder: Folder) -> None:
    if earlier is not None and (found := differences({key: earlier.get(key) for key in now}, now)):
        raise PairscoreError(
            f"{folder.path} holds a different job: {'; '.join(found)}. Resume it with its own "
            "command, choose another output, or discard it with --restart"
        )


def _work(
    job: Job,
    sources: list[Input],
    folder: Folder,
    backend: Backend,
    identity: dict[str, Any],
    began: float,
) -> Summary:
    while (staged := folder.note("staged")) is None:
        stage(sources, job, folder)
    done = folder.sound_parts()
    resumed = sum(part.stop - part.start for part in done)
    if resumed:
        _log.info("resuming: %s of %s sentences are scored", f"{resumed:,}", f"{staged['own']:,}")
    with Meter("scored", staged["own"], job.progress, resumed) as meter:
        backend.score(Feed(read_pages(folder.work), done), folder, meter.advance)

    provenance = backend.provenance | dataclasses.asdict(job.request)
    provenance |= {"options": identity["options"], "inputs": identity["inputs"]}
    if job.shard:
        provenance["sentences"] = staged["sentences"]
        provenance["rows"] = sum(scores.height for scores in folder.scores())
    tally = Tally()
    frames = result_frames(folder, staged["own"], tally, keep_row=job.shard is not None)
    with Meter("written", staged["own"], job.progress and job.output is not None) as meter:
        if job.output is None:
            write_stdout(frames)
        else:
            frames = _metered(frames, tally, meter)
            draft = write_draft(frames, job.output, provenance, folder.scratch)
    parts = folder.parts()
    summary = Summary(
        sentences=tally.sentences,
        unscored=dict(tally.unscored),
        flagged=dict(tally.flagged),
        tokens=sum(part.tokens for part in parts),
        forward=sum(part.forward for part in parts),
        resumed=resumed,
        seconds=time.perf_counter() - began,
        provenance=provenance,
    )
    if job.output is not None:
        folder.write_note("done", {"file": _stamp(draft), "summary": dataclasses.asdict(summary)})
        publish(draft, job.output, job.overwrite)
        folder.clear()
    return summary


def _metered(frames: Iterable[pl.DataFrame], tally: Tally, meter: Meter) -> Iterator[pl.DataFrame]:
    shown = 0
    for frame in frames:
        yield frame
        meter.advance(tally.sentences - shown)
        shown = tally.sentences


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _already_done(output: Path, folder: Folder, identity: dict[str, Any]) -> Summary | None:
    done = folder.note("done")
    if not done or not output.exists() or done["file"] != _stamp(output):
        return None
    summary = Summary(**done["summary"])
    folder.clear()
    if differences({key: summary.provenance[key] for key in identity}, identity):
        return None
    return dataclasses.replace(summary, resumed=summary.sentences, seconds=0.0)
