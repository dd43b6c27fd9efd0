"""The order of scoring: whole items, beside the items that begin as they do."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from pairscore.jobs.pages import group_starts, sliced, whole_groups
from pairscore.jobs.sort import Sorter
from pairscore.stimuli.table import SCOPED, WORK_SCHEMA

MAX_ITEM_ROWS = 10_000
PAGE_BYTES = 1 << 20
# `_cost` is a row's bytes of text; `_first` marks the first row of an item.
ORDERED_SCHEMA = WORK_SCHEMA | {"_cost": pl.Int64, "_first": pl.Boolean}

_CONTEXT_KEY, _TEXT_KEY = 100, 40  # characters that decide an item's place
_log = logging.getLogger("pairscore")


class Order:
    """Takes work in input order, and gives it back in pages of whole items."""

    def __init__(self, scratch: Path) -> None:
        self._by_item = Sorter("_item", scratch)
        self._by_prefix = Sorter("_key", scratch)
        self._cost = 0

    def add(self, work: pl.DataFrame) -> None:
        size = pl.sum_horizontal(pl.col("_text", "_context").str.len_bytes().cast(pl.Int64))
        work = work.with_columns(_cost=size + 1)
        self._cost += int(work["_cost"].sum())
        apart = work["_item"].str.contains(SCOPED, literal=True)
        if apart.any():
            self._by_item.add(work.filter(apart))
        if not apart.all():
            self._by_prefix.add(_keyed(work.filter(~apart)))

    def drain(self, shard: tuple[int, int] | None) -> Iterator[pl.DataFrame]:
        """A shard is one stretch of this order, so that it keeps nearly all the sharing."""
        for items in _bounded_items(_pages(self._by_item.drain())):
            self._by_prefix.add(_keyed(items))
        before = 0
        for page in whole_groups(_pages(self._by_prefix.drain()), "_key"):
            page = page.with_columns(_first=pl.col("_key").ne_missing(pl.col("_key").shift()))
            if shard:
                offset = pl.col("_cost").cum_sum() - pl.col("_cost") + before
                owner = pl.when("_first").then(offset * shard[1] // self._cost).forward_fill()
                before += int(page["_cost"].sum())
                page = page.filter(owner == shard[0])
            if page.height:
                yield page.drop("_key")


def _pages(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return (page for frame in frames for page in sliced(frame, PAGE_BYTES))


def _bounded_items(pages: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Frames of whole items, but for an item so large that it would not fit a chunk."""
    held, warned = None, False
    for page in pages:
        held = page if held is None else pl.concat([held, page])
        while True:
            starts = group_starts(held["_item"])
            large = np.flatnonzero(np.diff(starts, append=held.height) > MAX_ITEM_ROWS)
            cut = int(starts[large[0]] + MAX_ITEM_ROWS if len(large) else starts[-1])
            if len(large) and not warned:
                warned = True
                _log.warning(
                    "the item %r has over %d rows; each %d of them are scored as one item",
                    *(held["_item"][cut].partition(SCOPED)[2], MAX_ITEM_ROWS, MAX_ITEM_ROWS),
                )
            if not cut:
                break
            yield held[:cut]
            held = held[cut:]
    if held is not None:
        yield held


def _keyed(items: pl.DataFrame) -> pl.DataFrame:
    """Give the adjacent rows of each item one key: how the row with its longest context begins."""
    count = items.height
    starts = group_starts(items["_item"])
    lengths = items["_context"].str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
    chosen = -np.maximum.reduceat(lengths * count - np.arange(count), starts) % count
    context = pl.col("_context")
    # Long contexts that begin alike still gather by their checksum.
    rest = pl.when(context.str.len_chars() > _CONTEXT_KEY).then(context.hash().cast(pl.String))
    key = pl.concat_str(
        context.str.head(_CONTEXT_KEY),
        rest,
        pl.col("_text").str.head(_TEXT_KEY),
        pl.lit("\0"),
        pl.col("_row").cast(pl.String),
        ignore_nulls=True,
    )
    keys = items.select("_context", "_text", "_row")[chosen].select(key).to_series()
    owners = np.arange(len(starts)).repeat(np.diff(starts, append=count))
    return items.with_columns(_key=keys.gather(owners))
