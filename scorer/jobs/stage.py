"""Reading the inputs once, into the stimuli in input order and the work in scoring order."""

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import polars as pl

from pairscore.engine.order import ORDERED_SCHEMA, Order
from pairscore.engine.results import model_labels
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.io import check_writable
from pairscore.io.block import CommonSchema
from pairscore.io.read import Input, open_inputs
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import Job
from pairscore.jobs.pages import is_sound, write_pages
from pairscore.jobs.sort import DiskSorter
from pairscore.jobs.threads import ahead
from pairscore.names import SOURCE_COLUMN
from pairscore.progress import Meter, Stopwatch
from pairscore.stimuli.headers import header_hint
from pairscore.stimuli.reader import PLACE, Stimuli, StimulusReader

T = TypeVar("T")
_ALWAYS_TEXT = {"item", "condition", "setting", "text", "context", SOURCE_COLUMN}
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Staged:
    sentences: int
    own: int  # the sentences of this shard
    sizes: list[int]  # of the three files, so that a lost last page is noticed
    added: list[str]  # the result's columns, under whose names no column of the user's is kept


def reader_of(job: Job) -> StimulusReader:
    added = (*job.request.added_columns, *model_labels(job.models[0], job.models))
    return StimulusReader(job.layout, job.request, job.models[0].separator, added)


def open_sources(job: Job, stack: contextlib.ExitStack) -> tuple[list[Input], Stimuli]:
    """Open each table, and fail at once for what its first rows show. Return the first's too."""
    sources: list[Input] = []
    for name in job.inputs:
        sources += stack.enter_context(open_inputs(name, job.dialect, header_hint(job.layout)))
    first = reader_of(job).sample(sources[0])
    for sample in chain([first], map(reader_of(job).sample, sources[1:])):
        check_writable(sample.rows, job.output)
    return sources, first


@contextlib.contextmanager
def staging(
    sources: Sequence[Input], job: Job, folder: Folder, phases: Stopwatch
) -> Iterator[Future[Staged]]:
    """Stage on another thread, while the caller loads a model. Leaving the block stops it."""
    stop = threading.Event()

    def stage_unless_sound() -> Staged:
        with phases.timing("staging"):
            staged = _sound_staging(folder)
            if staged and staged.added == list(reader_of(job).added_columns):
                return staged
            (folder.path / "staged.json").unlink(missing_ok=True)
            staged = _stage(sources, job, folder, stop)
            folder.write_note("staged", asdict(staged))
            return staged

    with ThreadPoolExecutor(1, "pairscore-staging") as pool:
        try:
            yield pool.submit(stage_unless_sound)
        finally:
            stop.set()


def _staged_files(folder: Folder) -> list[Path]:
    return [folder.stimuli, folder.work, folder.schema]


def _sizes(folder: Folder) -> list[int]:
    return [path.stat().st_size for path in _staged_files(folder)]


def _sound_staging(folder: Folder) -> Staged | None:
    """Find what an earlier run staged, if all of it is still as it was written."""
    with contextlib.suppress(PairscoreError, TypeError):  # the note itself may be the damage
        if (note := folder.note("staged")) is None:
            return None
        staged = Staged(**note)
        if all(map(is_sound, _staged_files(folder))) and staged.sizes == _sizes(folder):
            return staged
    _log.warning("%s is damaged, so the input is read again; the scores are kept", folder.path)
    return None


def _stage(sources: Sequence[Input], job: Job, folder: Folder, stop: threading.Event) -> Staged:
    reader, common = reader_of(job), CommonSchema()
    order = Order(partial(DiskSorter, scratch=folder.scratch))
    untyped = all(source.untyped for source in sources)  # so that numbers arrive as text
    sentences = own = 0

    def rows_in_input_order() -> Iterator[pl.DataFrame]:
        nonlocal sentences
        with Meter("read", None, job.progress) as meter:
            for stimuli in ahead(reader.read_files(sources)):
                check_writable(stimuli.rows, job.output)
                order.add(stimuli)
                common.add(
                    stimuli.rows, set(stimuli.rows.columns) - _ALWAYS_TEXT if untyped else ()
                )
                sentences += stimuli.rows.height
                meter.advance(stimuli.rows.height)
                yield stimuli.rows.with_columns(stimuli.places.alias(PLACE))

    def work_in_scoring_order() -> Iterator[pl.DataFrame]:
        nonlocal own
        for page in chain([pl.DataFrame(schema=ORDERED_SCHEMA)], order.drain(job.running.shard)):
            own += page.height
            yield page

    def write(path: Path, frames: Iterable[pl.DataFrame]) -> None:
        with atomic_write(path, folder.scratch) as file:
            write_pages(file, _until(stop, frames))

    write(folder.stimuli, rows_in_input_order())
    write(folder.work, work_in_scoring_order())
    schema = {name: common.schema[name] for name in reader.column_order(common.schema)}
    write(folder.schema, [pl.DataFrame(schema=schema | {PLACE: pl.String})])
    return Staged(sentences, own, _sizes(folder), list(reader.added_columns))


def _until(stop: threading.Event, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if stop.is_set():
            raise CancelledError
        yield item
