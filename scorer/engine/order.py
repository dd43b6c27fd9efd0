"""The order of scoring: whole items, beside the items that begin as they do."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np
import polars as pl

from pairscore.engine.grouping import group_starts, sliced, whole_groups
from pairscore.stimuli.reader import Stimuli
from pairscore.stimuli.table import WORK_SCHEMA

# A chunk holds whole items, so these bound its memory.
MAX_ITEM_ROWS = 10_000
MAX_ITEM_BYTES = 8 << 20
PAGE_BYTES = 4 << 20
ORDERED_SCHEMA = WORK_SCHEMA | {
    "_cost": pl.Int64,  # the bytes of a row's context and text, and at least 1
    "_first": pl.Boolean,  # the row is its item's first
}

_CONTEXT_KEY, _TEXT_KEY = 100, 40  # characters that decide an item's place
_log = logging.getLogger("pairscore")


class Sorter(Protocol):
    """Takes frames, and gives their rows back sorted by one column. Equal rows keep their order."""

    def add(self, frame: pl.DataFrame) -> None: ...

    def drain(self) -> Iterator[pl.DataFrame]: ...


class MemorySorter:
    def __init__(self, key: str) -> None:
        self._key = key
        self._frames: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)

    def drain(self) -> Iterator[pl.DataFrame]:
        if self._frames:
            yield pl.concat(self._frames).sort(self._key, maintain_order=True)


class Order:
    """Takes stimuli in input order, and gives their work back in pages of whole items.

    `sorter` makes a sorter for a column. Rows that are the words of a text are never divided,
    since the later ones would lose their context.
    """

    def __init__(self, sorter: Callable[[str], Sorter]) -> None:
        self._by_item, self._by_prefix = sorter("_item"), sorter("_key")
        self._total_cost = 0
        self._warned = False

    def add(self, stimuli: Stimuli) -> None:
        size = pl.sum_horizontal(pl.col("_text", "_context").str.len_bytes().cast(pl.Int64))
        work = stimuli.work.with_columns(_cost=size + 1)
        self._total_cost += int(work["_cost"].sum())
        if stimuli.whole_items:
            self._place([work])
        else:
            self._by_item.add(work)

    def drain(self, shard: tuple[int, int] | None = None) -> Iterator[pl.DataFrame]:
        """Yield pages in `ORDERED_SCHEMA`. A shard is one stretch, so that it keeps the sharing."""
        self._place(_pages(self._by_item.drain()))
        cost_before = 0
        for page in whole_groups(_pages(self._by_prefix.drain()), "_key"):
            page = page.with_columns(_first=pl.col("_key").ne_missing(pl.col("_key").shift()))
            if shard:
                index, count = shard
                offset = pl.col("_cost").cum_sum() - pl.col("_cost") + cost_before
                owner = pl.when("_first").then(offset * count // self._total_cost).forward_fill()
                cost_before += int(page["_cost"].sum())
                page = page.filter(owner == index)
            if page.height:
                yield page.drop("_key")

    def _place(self, pages: Iterable[pl.DataFrame]) -> None:
        """Queue whole items for sorting by prefix. In `pages`, an item's rows are adjacent."""
        for items in whole_groups(self._divide_large_items(pages), "_item"):
            self._by_prefix.add(_with_key(items))

    def _divide_large_items(self, pages: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Split the items that exceed the limit on rows or on bytes."""
        open_item, open_rows, open_bytes = None, 0, 0  # the item in which the last page ended
        for page in filter(len, pages):
            costs = page["_cost"].to_numpy()
            starts = group_starts(page["_item"])
            item_start = starts.repeat(np.diff(starts, append=page.height))
            rows_before = np.arange(page.height) - item_start
            running_bytes = np.cumsum(costs) - costs
            bytes_before = running_bytes - running_bytes[item_start]
            if page["_item"][0] == open_item:
                rows_before[item_start == 0] += open_rows
                bytes_before[item_start == 0] += open_bytes
            open_item = page["_item"][-1]
            open_rows, open_bytes = rows_before[-1] + 1, bytes_before[-1] + costs[-1]

            piece = pl.Series(rows_before // MAX_ITEM_ROWS + bytes_before // MAX_ITEM_BYTES)
            if piece.max() and not page["_is_word"][0]:
                self._warn_of_division(page["_text"].filter(piece > 0)[0])
                numbered = page["_item"] + "\0" + piece.cast(pl.String)
                page = page.with_columns(_item=numbered.zip_with(piece > 0, page["_item"]))
            yield page

    def _warn_of_division(self, text: str | None) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                f"the item of %r has over {MAX_ITEM_ROWS:,} rows or {MAX_ITEM_BYTES >> 20} MB of "
                "text, so it is scored as several items",
                (text or "")[:60],
            )


def _pages(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return (page for frame in frames for page in sliced(frame, PAGE_BYTES))


def _with_key(items: pl.DataFrame) -> pl.DataFrame:
    """Give the adjacent rows of each item one `_key`: how its row of longest context begins."""
    starts = group_starts(items["_item"])
    item_of_row = np.arange(len(starts)).repeat(np.diff(starts, append=items.height))
    lengths = items["_context"].str.len_bytes().fill_null(0).to_numpy()
    longest_rows = np.flatnonzero(lengths == np.maximum.reduceat(lengths, starts)[item_of_row])
    first_longest = longest_rows[np.searchsorted(longest_rows, starts)]

    context = pl.col("_context")
    # Long contexts that begin alike still gather by their checksum.
    checksum = pl.when(context.str.len_chars() > _CONTEXT_KEY).then(context.hash().cast(pl.String))
    key = pl.concat_str(
        context.str.head(_CONTEXT_KEY),
        checksum,
        pl.col("_text").str.head(_TEXT_KEY),
        pl.lit("\0"),
        pl.col("_row").cast(pl.String),  # so that no two items have the same key
        ignore_nulls=True,
    )
    keys = items.select("_context", "_text", "_row")[first_longest].select(key).to_series()
    return items.with_columns(_key=keys.gather(item_of_row))
