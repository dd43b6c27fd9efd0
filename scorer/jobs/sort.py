"""A stable external merge sort. The streaming sort of polars holds its whole input in memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from pairscore.engine.grouping import size_of, sliced
from pairscore.jobs.pages import read_pages, write_pages
from pairscore.jobs.threads import ahead

# Up to their product, 4 GB or about three million pairs with contexts, a row is spilled only once.
RUN_BYTES = 64 << 20
FAN_IN = 64  # runs merged at once, so that a page of each makes one run's worth


class DiskSorter:
    """Takes frames of one schema and gives them back sorted by `key`, which has no nulls.

    Rows with equal keys keep their order.
    """

    def __init__(self, key: str, scratch: Path) -> None:
        self._key = key
        self._scratch = scratch
        self._held: list[pl.DataFrame] = []
        self._size = 0
        self._runs: list[Path] = []

    def add(self, frame: pl.DataFrame) -> None:
        if frame.height:
            self._held.append(frame)
            self._size += size_of(frame)
        if self._size >= RUN_BYTES:
            self._runs.append(self._spill([self._sort_held()]))

    def drain(self) -> Iterator[pl.DataFrame]:
        if not self._runs:
            if self._held:
                yield self._sort_held()
            return
        if self._held:
            self._runs.append(self._spill([self._sort_held()]))
        runs, at = self._runs, 0
        while len(runs) > FAN_IN:
            # Only as many neighbours as it takes, so that few rows are written a second time.
            at = at if at + 1 < len(runs) else 0
            group = slice(at, at + min(FAN_IN, len(runs) - FAN_IN + 1))
            runs[group] = [self._spill(self._merge(runs[group]))]
            at += 1
        yield from ahead(self._merge(runs))

    def _sort_held(self) -> pl.DataFrame:
        held, self._held, self._size = self._held, [], 0
        return pl.concat(held).sort(self._key, maintain_order=True)

    def _spill(self, frames: Iterable[pl.DataFrame]) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            page_bytes = RUN_BYTES // FAN_IN
            write_pages(file, (page for frame in frames for page in sliced(frame, page_bytes)))
        return Path(file.name)

    def _merge(self, runs: list[Path]) -> Iterator[pl.DataFrame]:
        streams = dict(enumerate(map(read_pages, runs)))
        heads = {run: next(stream) for run, stream in streams.items()}
        low = {run: (head.height + 1) // 2 for run, head in heads.items()}
        while heads:
            # Nothing unread can come before the least of the last keys in memory. Among equal
            # keys the earlier run goes first.
            bound, first = min((head[self._key][-1], run) for run, head in heads.items())
            ready = []
            for run, head in list(heads.items()):
                cut = head[self._key].search_sorted(bound, "right" if run <= first else "left")
                ready.append(head[:cut])
                head = head[cut:]
                # Topping up early lets every step take a good part of every run.
                if head.height < low[run] and (page := next(streams[run], None)) is not None:
                    head = pl.concat([head, page])
                heads[run] = head
                if not head.height:
                    del heads[run]
            yield pl.concat(ready).sort(self._key, maintain_order=True)
        for path in runs:
            path.unlink()
