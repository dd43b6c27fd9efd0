"""From files, or a table in memory, to blocks of stimuli: what both ways of scoring begin with."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.chunk import Chunk
from pairscore.io.frames import as_frame
from pairscore.io.read import Input
from pairscore.settings import Layout, Request
from pairscore.stimuli.notices import Notices
from pairscore.stimuli.table import SCOPED, WORK_COLUMNS, free_name, to_stimuli

SOURCE_COLUMN = "source_file"
PLACE = "_input_place"  # a job keeps `Stimuli.places` beside the rows, under this name
_LAST = (SOURCE_COLUMN, "item", "condition", "text", "context", "_row")
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Stimuli:
    """Consecutive rows of the long table. Through a whole input, `_row` counts 0, 1, 2, ..."""

    rows: pl.DataFrame  # `_row`, and the columns that the result shows before the scores
    work: pl.DataFrame  # the same rows in `WORK_SCHEMA`: what the engine reads
    places: pl.Series  # where each row stood in its input, such as "line 12"
    whole_items: bool  # each item's rows are adjacent, and none of them is in another block


@dataclass(frozen=True)
class StimulusReader:
    layout: Layout
    request: Request
    separator: str | None
    added_columns: tuple[str, ...] = ()  # that the result will have, beyond `RESULT_COLUMNS`

    def sample(self, source: Input) -> Stimuli:
        """The first stimuli of a file, without notices. It fails for a fault that they show."""
        with contextlib.closing(source.chunks()) as chunks:
            first = next((chunk.frame for chunk in chunks if chunk.frame.width), None)
        if first is None:
            raise PairscoreError(f"{source.name} is empty")
        sample = to_stimuli(first.head(64), self.layout, None, source=source.name, quiet=True)
        lists = any(name.strip().lower() == "regions" for name in first.columns)
        texts = sample.filter(pl.col("_text").is_not_null())
        no_regions = texts.height and texts["_region_starts"].null_count() == texts.height
        if self.request.level == "region" and no_regions and not lists:
            raise PairscoreError(
                f"{source.name} has no regions for --level region. Give it a list column "
                "'regions', or use --regions or --region-marker"
            )
        return _split(sample, sample["_row"].cast(pl.String))

    def read_files(self, sources: Sequence[Input]) -> Iterator[Stimuli]:
        """At least one block. The notices are logged after the last."""
        first_row = first_item = 0
        seen: set[str] = set()
        notices = Notices()
        for number, source in enumerate(sources):
            for chunk in source.chunks():
                if not chunk.frame.width:
                    continue
                fresh = not seen.issuperset(chunk.frame.columns)
                seen.update(chunk.frame.columns)
                stimuli = to_stimuli(
                    _prepared(chunk, source.name if len(sources) > 1 else None, quiet=not fresh),
                    self.layout,
                    self.separator,
                    source=source.name,
                    first_row=first_row,
                    first_item=first_item,
                    scope=str(number),
                    faults=chunk.faults,
                    quiet=not fresh,
                )
                width = stimuli.height // max(chunk.frame.height, 1)
                rows = pl.int_range(stimuli.height, eager=True) // max(width, 1)
                places = (f"{source.unit} " + chunk.lines.cast(pl.String)).gather(rows)
                notices.add(stimuli, partial(_place, places, source.name))
                yield _split(stimuli, places)
                first_row += stimuli.height
                first_item += chunk.frame.height
        notices.report()

    def read_table(self, table: Any) -> Stimuli:
        """A polars, pyarrow or pandas table, a dict of lists, or a list of sentences."""
        stimuli = to_stimuli(as_frame(table), self.layout, self.separator)
        no_regions = len(stimuli) and stimuli["_region_starts"].is_null().all()
        if self.request.level == "region" and no_regions:
            raise PairscoreError(
                "level 'region' needs a `regions` column of lists, `regions=` or `region_marker=`"
            )
        notices = Notices()
        notices.add(stimuli, "sentence {} (counted from 0)".format)
        notices.report()
        return _split(stimuli, "sentence " + stimuli["_row"].cast(pl.String))

    def column_order(self, names: Iterable[str]) -> list[str]:
        """The order in which the result shows the columns of all blocks' `rows`."""
        names = list(names)
        return [name for name in names if name not in _LAST] + [n for n in _LAST if n in names]


def _split(stimuli: pl.DataFrame, places: pl.Series) -> Stimuli:
    labelled = stimuli["_item"].str.contains(SCOPED, literal=True).any()
    rows = stimuli.drop(WORK_COLUMNS[1:])
    return Stimuli(rows, stimuli.select(WORK_COLUMNS), places, whole_items=not labelled)


def _place(places: pl.Series, name: str, row: int) -> str:
    return f"{places[row]} of {name}"


def _prepared(chunk: Chunk, source_name: str | None, quiet: bool) -> pl.DataFrame:
    """The frame without categories, which differ from chunk to chunk, and with its file's name."""
    frame = pl.DataFrame(
        [
            column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column
            for column in chunk.frame
        ]
    )
    if source_name is None:
        return frame
    if SOURCE_COLUMN in frame.columns:
        new = free_name(SOURCE_COLUMN, frame.columns)
        frame = frame.rename({SOURCE_COLUMN: new})
        if not quiet:
            _log.warning("%s: the column %r is kept as %r", source_name, SOURCE_COLUMN, new)
    return frame.with_columns(pl.lit(source_name).alias(SOURCE_COLUMN))
