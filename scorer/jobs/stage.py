"""Reading the inputs once, into the stimuli in input order and the work in scoring order."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.files import durable
from pairscore.io.chunk import Chunk
from pairscore.io.read import Input
from pairscore.io.schema import Schema, widen
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import Job
from pairscore.jobs.order import ORDERED_SCHEMA, Order
from pairscore.jobs.pages import ahead, write_page
from pairscore.progress import Meter
from pairscore.stimuli.notices import Notices
from pairscore.stimuli.table import WORK_COLUMNS, free_name, to_stimuli

SOURCE_COLUMN = "source_file"
PLACE = "_status"  # among the staged stimuli this reserved name holds "line 12" or "row 12"
_LAST = (SOURCE_COLUMN, "item", "condition", "text", "context", "_row", PLACE)
_log = logging.getLogger("pairscore")


def check_input(source: Input, job: Job) -> None:
    """Fail now for a fault that the first rows show."""
    with contextlib.closing(source.chunks()) as chunks:
        first = next((chunk.frame for chunk in chunks if chunk.frame.width), None)
    if first is None:
        raise PairscoreError(f"{source.name} is empty")
    sample = to_stimuli(first.head(64), job.layout, None, source=source.name, quiet=True)
    lists = any(name.strip().lower() == "regions" for name in first.columns)
    texts = sample.filter(pl.col("_text").is_not_null())
    no_regions = texts.height and texts["_region_starts"].null_count() == texts.height
    if job.request.level == "region" and no_regions and not lists:
        raise PairscoreError(
            f"{source.name} has no regions for --level region. Give it a list column 'regions', "
            "or use --regions or --region-marker"
        )


def fingerprint(source: Input) -> dict[str, str]:
    with source.path.open("rb") as file:
        return {"name": source.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def stage(sources: Sequence[Input], job: Job, folder: Folder) -> None:
    order = Order(folder.scratch)
    schema: Schema = {}
    sentences = own = 0
    doubts = Notices()
    with durable(folder.stimuli) as file, Meter("read", None, job.progress) as meter:
        for name, stimuli, places in ahead(_stimuli(sources, job)):
            order.add(stimuli.select(WORK_COLUMNS))
            kept = stimuli.drop(WORK_COLUMNS[1:]).with_columns(places.alias(PLACE))
            write_page(file, kept)
            schema = widen(schema, kept.schema)
            sentences += stimuli.height
            doubts.add(stimuli, partial(_place, places, name))
            meter.advance(stimuli.height)
    with durable(folder.work) as file:
        write_page(file, pl.DataFrame(schema=ORDERED_SCHEMA))
        for page in order.drain(job.shard):
            write_page(file, page)
            own += page.height
    doubts.report()
    names = [name for name in schema if name not in _LAST] + [n for n in _LAST if n in schema]
    folder.mark_staged({name: schema[name] for name in names}, sentences, own)


def _place(places: pl.Series, name: str, row: int) -> str:
    return f"{places[row]} of {name}"


def _stimuli(sources: Sequence[Input], job: Job) -> Iterator[tuple[str, pl.DataFrame, pl.Series]]:
    """Each chunk's file, its stimuli, and where in the file each of them is."""
    first_row = first_item = 0
    seen: set[str] = set()
    for number, source in enumerate(sources):
        for chunk in source.chunks():
            if not chunk.frame.width:
                continue
            fresh = not seen.issuperset(chunk.frame.columns)
            seen.update(chunk.frame.columns)
            stimuli = to_stimuli(
                _prepared(chunk, source.name if len(sources) > 1 else None, quiet=not fresh),
                job.layout,
                job.settings.separator,
                source=source.name,
                first_row=first_row,
                first_item=first_item,
                scope=str(number),
                faults=chunk.faults,
                quiet=not fresh,
            )
            width = stimuli.height // max(chunk.frame.height, 1)
            rows = pl.int_range(stimuli.height, eager=True) // max(width, 1)
            places = f"{source.unit} " + chunk.lines.cast(pl.String)
            yield source.name, stimuli, places.gather(rows)
            first_row += stimuli.height
            first_item += chunk.frame.height


def _prepared(chunk: Chunk, source_name: str | None, quiet: bool) -> pl.DataFrame:
    """The frame without categories, which differ from chunk to chunk, and with its file's name."""
    frame = pl.DataFrame(
        column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column
        for column in chunk.frame
    )
    if source_name is None:
        return frame
    if SOURCE_COLUMN in frame.columns:
        new = free_name(SOURCE_COLUMN, frame.columns)
        frame = frame.rename({SOURCE_COLUMN: new})
        if not quiet:
            _log.warning("%s: the column %r is kept as %r", source_name, SOURCE_COLUMN, new)
    return frame.with_columns(pl.lit(source_name).alias(SOURCE_COLUMN))
