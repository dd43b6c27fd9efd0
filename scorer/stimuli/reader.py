"""Turns files, or a table in memory, into blocks of stimuli. Both ways of scoring begin here."""

import contextlib
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from pairscore.columns import RESULT_COLUMNS
from pairscore.errors import PairscoreError
from pairscore.io.block import Block
from pairscore.io.frames import as_frame
from pairscore.io.read import Input
from pairscore.names import SOURCE_COLUMN
from pairscore.settings import Layout, Request
from pairscore.stimuli.cells import Cells
from pairscore.stimuli.checks import TurnCheck, WordOrderCheck
from pairscore.stimuli.conflicts import check_layout
from pairscore.stimuli.design import Design
from pairscore.stimuli.headers import Headers
from pairscore.stimuli.items import ItemCounter, Items
from pairscore.stimuli.layouts import find_design
from pairscore.stimuli.rows import IN_REGIONS, carried_names, result_rows
from pairscore.stimuli.table import WORK_COLUMNS, SentenceMaker
from pairscore.stimuli.texts import TextMaker

PLACE = "_input_place"  # a job keeps `Stimuli.places` beside the rows, under this name
_SAMPLE_ROWS = 200
_MOST_NAMES = 20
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

    def __post_init__(self) -> None:
        check_layout(self.layout)

    def sample(self, source: Input) -> Stimuli:
        """Read the first stimuli of a file, without notices, and fail for a fault in them."""
        origin = _Origin(source.name, source.unit)
        with contextlib.closing(_blocks_of(source)) as blocks:
            first = next(blocks)
        rows = slice(_SAMPLE_ROWS)
        head = Block(first.frame[rows], first.lines[rows], first.faults[rows])
        sample = next(_Reading(self, quiet=True).stimuli([head], origin))
        if self.request.level == "region" and sample.work["_region_starts"].is_null().all():
            # It is a fault only if no later row has regions either.
            for stimuli in _Reading(self, quiet=True).stimuli(_blocks_of(source), origin):
                if stimuli.work["_region_starts"].is_not_null().any():
                    break
        return sample

    def read_files(self, sources: Sequence[Input]) -> Iterator[Stimuli]:
        """Yield the files' stimuli, in at least one block."""
        named = len(sources) > 1 or any(source.member for source in sources)
        reading = _Reading(self, names_sources=named)
        for source in sources:
            with contextlib.closing(_blocks_of(source)) as blocks:
                yield from reading.stimuli(blocks, _Origin(source.name, source.unit))
            source.check_unchanged()  # --limit may have stopped before the reader's own check

    def read_table(self, table: Any) -> Stimuli:
        """Read a polars, pyarrow or pandas table, a dict of lists, or a list of sentences."""
        block = Block.consecutive(as_frame(table, self.layout.columns), 0)
        (stimuli,) = _Reading(self).stimuli([block], _Origin("table", "row", from_zero=True))
        return stimuli

    def column_order(self, names: Iterable[str]) -> list[str]:
        """Order the columns of all blocks' `rows` as the result shows them."""
        names = list(names)
        setting = ("setting",) if self.layout.settings else ()
        item = (SOURCE_COLUMN, "item", "item_named", *setting)
        last = (*item, "condition", "text", "context", IN_REGIONS, "_row")
        return [name for name in names if name not in last] + [n for n in last if n in names]


@dataclass(frozen=True)
class _Origin:
    """How messages speak of an input and its rows."""

    name: str
    unit: str  # "line" or "row"
    from_zero: bool = False

    def describe(self, place: str) -> str:
        return f"{place} (counted from 0)" if self.from_zero else f"{place} of {self.name}"


@dataclass
class _Reading:
    """One pass through the inputs, which numbers their sentences and items."""

    reader: StimulusReader
    names_sources: bool = False
    quiet: bool = False
    _notices: set[str] = field(default_factory=set)
    _inputs: int = 0
    _sentences: int = 0
    _numbered_items: int = 0

    def stimuli(self, blocks: Iterable[Block], origin: _Origin) -> Iterator[Stimuli]:
        """Yield the stimuli of the next input, block by block."""
        layout, request = self.reader.layout, self.reader.request
        bare_contexts = bool(request.top_k) and request.level == "sentence"
        turns, word_order = TurnCheck(len(layout.alternate)), WordOrderCheck(origin.describe)
        counter = ItemCounter(layout, self._inputs, self._numbered_items)
        has_texts = has_regions = False
        headers = Headers(pl.DataFrame(), origin.name)
        for block in blocks:
            headers = Headers(block.frame, origin.name, set(headers.nested))
            design = find_design(headers, layout, bare_contexts)
            if design.position:  # also for a later block that has no number in that column
                layout = replace(layout, position=design.position)
            cells = Cells(block.frame.with_columns(**headers.nested), origin.name, layout.verbatim)
            items = counter.identify(cells, design)
            if layout.limit:
                kept = counter.within_limit(items)
                frame, lines = block.frame.filter(kept), block.lines.filter(kept)
                block, items = Block(frame, lines, block.faults.filter(kept)), items.filter(kept)
                cells = replace(cells, frame=cells.frame.filter(kept))
            if layout.alternate and not layout.verbatim:
                turns.add(cells, design)
            stimuli = self._of_block(block, cells, design, items, origin)
            if design.cell == "word":
                word_order.add(cells, design, stimuli.places)
            has_texts |= stimuli.work["_text"].is_not_null().any()
            has_regions |= stimuli.work["_region_starts"].is_not_null().any()
            has_regions |= design.region_list is not None
            yield stimuli
            if counter.limit_reached:
                break
        self._inputs += 1
        self._numbered_items = counter.close(origin.name)
        turns.close(origin.name)
        word_order.close()
        if request.level == "region" and has_texts and not has_regions:
            raise PairscoreError(
                f"{origin.name} has no regions for --level region. Give it a list column "
                "'regions', or use --regions, --region-marker, --condition or --fill"
            )

    def _of_block(
        self, block: Block, cells: Cells, design: Design, items: Items, origin: _Origin
    ) -> Stimuli:
        reader, layout, request = self.reader, self.reader.layout, self.reader.request
        places = f"{origin.unit} " + block.lines.cast(pl.String)
        by_region = request.level == "region"
        texts = TextMaker(reader.separator, layout.region_marker, by_region, layout.verbatim)
        maker = SentenceMaker(layout, texts, any_length=bool(request.stride or request.max_context))
        sentences = maker.sentences(cells, design, items, block.faults)
        numbers = pl.int_range(sentences.height, dtype=pl.Int64, eager=True) + self._sentences
        sentences = sentences.with_columns(_row=numbers)
        self._sentences += sentences.height

        carried = carried_names(block.frame.columns, design, layout, self._reserved_names())
        rows = result_rows(cells, carried, design, layout, items, sentences)
        if self.names_sources:
            rows = rows.with_columns(pl.lit(origin.name).alias(SOURCE_COLUMN))
        if request.level in ("word", "token") and sentences["_region_starts"].count():
            rows = rows.with_columns(pl.lit(True).alias(IN_REGIONS))
        rows = rows.with_columns(_row=numbers)
        self._name_columns(origin.name, carried, design)

        # With --settings and --alternate, an item's rows are not adjacent.
        whole = items.whole and not (layout.settings and layout.alternate)
        ordered = pl.DataFrame([rows[name] for name in reader.column_order(rows.columns)])
        work = sentences.select(WORK_COLUMNS)
        return Stimuli(ordered, work, places.gather(sentences["origin"]), whole)

    def _name_columns(self, source: str, carried: dict[str, str], design: Design) -> None:
        """Name, once, the columns that the model does not read and those that are renamed."""
        read = design.used | {name.split(".")[0] for name in design.used}
        unread = [repr(name[:40]) for name in carried if name not in read]
        notices = [
            f"the column {name!r} is kept as {new_name!r}, since we add one"
            for name, new_name in carried.items()
            if new_name != name
        ]
        if unread:
            more = ", and more" if len(unread) > _MOST_NAMES else ""
            notices.append(f"the model does not read {', '.join(unread[:_MOST_NAMES])}{more}")
        for notice in notices:
            if not self.quiet and notice not in self._notices:
                self._notices.add(notice)
                _log.info("%s: %s", source, notice)

    def _reserved_names(self) -> set[str]:
        reserved = {*RESULT_COLUMNS, *WORK_COLUMNS, *self.reader.added_columns, PLACE}
        reserved |= {"item", "condition", "text", IN_REGIONS}
        if self.names_sources:
            reserved.add(SOURCE_COLUMN)
        if self.reader.layout.settings:
            reserved.add("setting")
        return reserved


def _blocks_of(source: Input) -> Generator[Block, None, None]:
    """Yield the file's blocks without categories, which differ from one block to the next."""
    empty = True
    with contextlib.closing(source.blocks()) as blocks:
        for block in blocks:
            if block.frame.width:
                empty = False
                frame = pl.DataFrame(
                    {column.name: _no_categories(column) for column in block.frame}
                )
                yield Block(frame, block.lines, block.faults)
    if empty:
        raise PairscoreError(f"{source.name} is empty")


def _no_categories(column: pl.Series) -> pl.Series:
    return column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column
