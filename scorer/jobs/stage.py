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

from pairscore import __version__
from pairscore.engine.order import ORDERED_SCHEMA, Order
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.io import check_writable
from pairscore.io.read import Input
from pairscore.io.schema import CommonSchema
from pairscore.jobs.folder import Folder
from pairscore.jobs.inputs import reader_of
from pairscore.jobs.job import Job
from pairscore.jobs.pages import is_sound, read_pages, write_pages
from pairscore.jobs.sort import DiskSorter
from pairscore.jobs.threads import ahead
from pairscore.progress import Meter, Stopwatch
from pairscore.stimuli.reader import PLACE

T = TypeVar("T")
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Staged:
    sentences: int
    own: int  # the sentences of this shard
    sizes: list[int] | None = None  # of the three files, so that a lost last page is noticed


@contextlib.contextmanager
def staging(
    sources: Sequence[Input], job: Job, folder: Folder, phases: Stopwatch
) -> Iterator[Future[Staged]]:
    """Stage on another thread, while the caller loads a model. Leaving the block stops it."""
    stop = threading.Event()

    def stage_unless_sound() -> Staged:
        with phases.timing("staging"):
            return _sound_staging(folder) or _stage_beside_scores(sources, job, folder, stop)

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
    """What an earlier run staged, if all of it is still as it was written."""
    with contextlib.suppress(PairscoreError, TypeError):  # the note itself may be the damage
        if (note := folder.note("staged")) is None:
            return None
        staged = Staged(**note)
        if all(map(is_sound, _staged_files(folder))) and staged.sizes in (None, _sizes(folder)):
            return staged
    _log.warning("%s is damaged, so the input is read again; the scores are kept", folder.path)
    return None


def _stage_beside_scores(
    sources: Sequence[Input], job: Job, folder: Folder, stop: threading.Event
) -> Staged:
    """Stage, so that any scores that are already committed still belong to their rows."""
    (folder.path / "staged.json").unlink(missing_ok=True)
    first_model = folder.store(0).model_note()
    if folder.has_scores() and first_model and first_model["provenance"]["version"] != __version__:
        _require_same_rows(sources, job, folder)
    staged = _stage(sources, job, folder, stop)
    folder.write_note("staged", asdict(staged))
    return staged


def _require_same_rows(sources: Sequence[Input], job: Job, folder: Folder) -> None:
    """Another release may have read the input otherwise. A file that it staged can tell."""
    rows_now = work_now = 0
    for stimuli in reader_of(job).read_files(sources):
        rows_now += _checksum(stimuli.rows)
        work_now += _checksum(stimuli.work)
    for path, now in ((folder.stimuli, rows_now), (folder.work, work_now)):
        if is_sound(path) and (sum(map(_checksum, read_pages(path))) - now) % 2**64 == 0:
            return
    raise PairscoreError(
        f"{folder.path} is damaged, and nothing shows that this version of pairscore reads the "
        "input as the one that began the job did. Start again with --restart"
    )


def _checksum(page: pl.DataFrame) -> int:
    """Of the texts and contexts in a page of stimuli or of work. Those of several pages add up."""
    names = ("text", "context", "_text", "_context")
    columns = (name for name in names if page.schema.get(name) == pl.String)
    return sum(int(page.select("_row", name).drop_nulls().hash_rows().sum()) for name in columns)


def _stage(sources: Sequence[Input], job: Job, folder: Folder, stop: threading.Event) -> Staged:
    reader, common = reader_of(job), CommonSchema()
    order = Order(partial(DiskSorter, scratch=folder.scratch), job.word_rows)
    sentences = own = 0

    def rows_in_input_order() -> Iterator[pl.DataFrame]:
        nonlocal sentences
        with Meter("read", None, job.progress) as meter:
            for stimuli in ahead(reader.read_files(sources)):
                check_writable(stimuli.rows, job.output)
                order.add(stimuli)
                common.add(stimuli.rows)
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
    return Staged(sentences, own, _sizes(folder))


def _until(stop: threading.Event, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if stop.is_set():
            raise CancelledError
        yield item
