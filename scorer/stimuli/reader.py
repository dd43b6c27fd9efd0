"""From files, or a table in memory, to blocks of stimuli: what both ways of scoring begin with."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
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
from pairscore.stimuli.conflicts import check_layout
from pairscore.stimuli.design import Design
from pairscore.stimuli.headers import Headers
from pairscore.stimuli.items import ItemCounter, Items
from pairscore.stimuli.layouts import find_design
from pairscore.stimuli.notices import Notices
from pairscore.stimuli.rows import carried_names, result_rows
from pairscore.stimuli.table import WORK_COLUMNS, SentenceMaker
from pairscore.stimuli.texts import TextMaker

PLACE = "_input_place"  # a job keeps `Stimuli.places` beside the rows, under this name
_SAMPLE_ROWS = 200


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
        """The first stimuli of a file, without notices. It fails for a fault that they show."""
        origin = _Origin(source.name, source.unit)
        with contextlib.closing(_blocks_of(source)) as blocks:
            first = next(blocks)
        rows = slice(_SAMPLE_ROWS)
        head = Block(first.frame[rows], first.lines[rows], first.faults[rows])
        sample = next(_Reading(self).stimuli([head], origin))
        if self.request.level == "region" and sample.work["_region_starts"].is_null().all():
            # It is a fault only if no later row has regions either.
            for stimuli in _Reading(self).stimuli(_blocks_of(source), origin):
                if stimuli.work["_region_starts"].is_not_null().any():
                    break
        return sample

    def read_files(self, sources: Sequence[Input]) -> Iterator[Stimuli]:
        """At least one block. The notices are logged after the last."""
        named = len(sources) > 1 or any(source.member for source in sources)
        notices = Notices()
        reading = _Reading(self, notices, names_sources=named)
        for source in sources:
            with contextlib.closing(_blocks_of(source)) as blocks:
                yield from reading.stimuli(blocks, _Origin(source.name, source.unit))
            source.check_unchanged()  # --limit may have stopped before the reader's own check
        notices.report()

    def read_table(self, table: Any) -> Stimuli:
        """A polars, pyarrow or pandas table, a dict of lists, or a list of sentences."""
        notices = Notices()
        reading = _Reading(self, notices)
        block = Block.consecutive(as_frame(table, self.layout.columns), 0)
        (stimuli,) = reading.stimuli([block], _Origin("table", "row", from_zero=True))
        notices.report()
        return stimuli

    def column_order(self, names: Iterable[str]) -> list[str]:
        """The order in which the result shows the columns of all blocks' `rows`."""
        names = list(names)
        setting = ("setting",) if self.layout.settings else ()
        last = (SOURCE_COLUMN, "item", *setting, "condition", "text", "context", "_row")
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
    notices: Notices | None = None
    names_sources: bool = False
    _inputs: int = 0
    _sentences: int = 0
    _numbered_items: int = 0

    def stimuli(self, blocks: Iterable[Block], origin: _Origin) -> Iterator[Stimuli]:
        """The stimuli of the next input, block by block."""
        layout = self.reader.layout
        counter = ItemCounter(layout, self._inputs, self._numbered_items)
        has_texts = has_regions = False
        for block in blocks:
            design = find_design(Headers(block.frame, origin.name), layout)
            items = counter.identify(Cells(block.frame, origin.name), design)
            if layout.limit:
                kept = counter.within_limit(items)
                frame, lines = block.frame.filter(kept), block.lines.filter(kept)
                block, items = Block(frame, lines, block.faults.filter(kept)), items.filter(kept)
            stimuli = self._of_block(block, design, items, origin)
            has_texts |= stimuli.work["_text"].is_not_null().any()
            has_regions |= stimuli.work["_region_starts"].is_not_null().any()
            has_regions |= design.region_list is not None
            yield stimuli
            if counter.limit_reached:
                break
        self._inputs += 1
        self._numbered_items = counter.close(origin.name)
        if self.reader.request.level == "region" and has_texts and not has_regions:
            raise PairscoreError(
                f"{origin.name} has no regions for --level region. Give it a list column "
                "'regions', or use --regions, --region-marker or --condition"
            )

    def _of_block(self, block: Block, design: Design, items: Items, origin: _Origin) -> Stimuli:
        reader, layout, request = self.reader, self.reader.layout, self.reader.request
        cells = Cells(block.frame, origin.name)
        places = f"{origin.unit} " + block.lines.cast(pl.String)
        if design.cell == "word":
            _check_word_rows(cells, design, places, origin)
        texts = TextMaker(reader.separator, layout.region_marker, request.level == "region")
        maker = SentenceMaker(layout, texts, any_length=request.stride is not None)
        sentences = maker.sentences(cells, design, items, block.faults)
        numbers = pl.int_range(sentences.height, dtype=pl.Int64, eager=True) + self._sentences
        sentences = sentences.with_columns(_row=numbers)
        self._sentences += sentences.height

        carried = carried_names(block.frame.columns, design, layout, self._reserved_names())
        rows = result_rows(block.frame, carried, design, layout, items, sentences)
        if self.names_sources:
            rows = rows.with_columns(pl.lit(origin.name).alias(SOURCE_COLUMN))
        rows = rows.with_columns(_row=numbers)
        places = places.gather(sentences["origin"])

        if self.notices:
            self.notices.name_columns(origin.name, carried, design)
            self.notices.check_sentences(sentences, lambda row: origin.describe(places[row]))
        # With --settings and --alternate, an item's rows are not adjacent.
        whole = items.whole and not (layout.settings and layout.alternate)
        ordered = pl.DataFrame([rows[name] for name in reader.column_order(rows.columns)])
        return Stimuli(ordered, sentences.select(WORK_COLUMNS), places, whole)

    def _reserved_names(self) -> set[str]:
        reserved = {*RESULT_COLUMNS, *WORK_COLUMNS, *self.reader.added_columns, PLACE}
        reserved |= {"item", "condition", "text"}
        if self.names_sources:
            reserved.add(SOURCE_COLUMN)
        if self.reader.layout.settings:
            reserved.add("setting")
        return reserved


def _blocks_of(source: Input) -> Generator[Block, None, None]:
    """The file's blocks, without categories, which differ from one block to the next."""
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


def _check_word_rows(cells: Cells, design: Design, places: pl.Series, origin: _Origin) -> None:
    """A word that is left out of its text would change the scores of all the words after it."""
    cells.strings(design.recipes[0].text[0], "--word-rows")
    if not design.item:
        return
    labels = pl.DataFrame({name: cells.label(name) for name in design.item})
    unlabelled = labels.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if unlabelled.any():
        raise PairscoreError(
            f"{origin.describe(places.filter(unlabelled)[0])} has no {' or '.join(design.item)}, "
            "so its word belongs to no text. Under --word-rows, every row needs its item"
        )
