"""Scheduling chunks: handing out the ordered work in whole items, and committing the scores."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from pairscore.engine import chunks
from pairscore.engine.order import ORDERED_SCHEMA
from pairscore.progress import Meter

Pages = Callable[[], Iterable[pl.DataFrame]]  # reads the ordered work from its beginning


@dataclass(frozen=True)
class ScoredChunk:
    results: pl.DataFrame  # `_row` and the result columns
    rows: int  # of the work
    tokens: int
    forward: int  # tokens that passed through the model


class Store(Protocol):
    """Where one model's scores go: a list in memory, or a job's folder."""

    def commit(self, scored: ScoredChunk) -> None:
        """Keep a chunk's results."""

    def results(self) -> Iterator[pl.DataFrame]:
        """Yield the results of each committed chunk."""


class MemoryStore:
    def __init__(self) -> None:
        self._results: list[pl.DataFrame] = []

    def commit(self, scored: ScoredChunk) -> None:
        self._results.append(scored.results)

    def results(self) -> Iterator[pl.DataFrame]:
        return iter(self._results)


class RowSet:
    """The values of `_row` in some frames, at a byte each."""

    def __init__(self, frames: Iterable[pl.DataFrame]) -> None:
        self._held = np.zeros(1, bool)  # the last entry stays false, for the rows past it
        for frame in filter(len, frames):
            rows = frame["_row"].to_numpy()
            if rows.max() + 1 >= len(self._held):
                self._held = np.pad(self._held, (0, rows.max() + 1))
            self._held[rows] = True

    def __len__(self) -> int:
        return int(self._held.sum())

    def has(self, frame: pl.DataFrame) -> np.ndarray:
        """Tell for each row of the frame whether it is in the set."""
        return self._held.take(frame["_row"].to_numpy(), mode="clip")

    def missing_from(self, pages: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the pages' rows that are not in the set."""
        for page in pages:
            if not (held := self.has(page)).all():
                yield page.filter(~held) if held.any() else page


class Scheduler:
    """One pass over pages of whole items. Several threads may take and commit chunks at once."""

    def __init__(
        self, pages: Iterable[pl.DataFrame], store: Store, advance: Callable[[float], None]
    ) -> None:
        self.advance = advance  # told how many more rows are scored
        self._unread, self._store = iter(pages), store
        self._waiting: deque[pl.DataFrame] = deque()
        self._lock = threading.RLock()
        self._committing = threading.RLock()

    def take(self, cost: float, most_rows: int | None = None) -> pl.DataFrame | None:
        """Hand out the next items, of about `cost` bytes. Return None when there are no more."""
        most = min(most_rows or chunks.MAX_ROWS, chunks.MAX_ROWS)
        taken: list[pl.DataFrame] = []
        taken_cost = taken_rows = 0
        with self._lock:
            while not taken or (taken_cost < cost and taken_rows < most):
                page = self._waiting.popleft() if self._waiting else next(self._unread, None)
                if page is None:
                    break
                taken.append(page)
                taken_cost += chunks.cost_of(page)
                taken_rows += page.height
            if not taken:
                return None
            rows = pl.concat(taken)
            count = chunks.rows_within(rows, cost, most)
            self.give_back(rows[count:])
            return rows[:count]

    def give_back(self, rows: pl.DataFrame) -> None:
        """Take back whole items that were not scored. They are the next to be handed out."""
        if rows.height:
            with self._lock:
                self._waiting.appendleft(rows)

    def commit(self, scored: ScoredChunk) -> None:
        with self._committing:
            self._store.commit(scored)


class Backend(Protocol):
    """Where a request runs: in this process, or on a cluster."""

    provenance: dict[str, Any]

    def score(self, scheduler: Scheduler, low_precision: bool = False) -> None:
        """Score and commit every chunk. In 16 bits, this may raise `NoLowPrecision`."""


def score_missing(backend: Backend, pages: Pages, total: int, store: Store, progress: bool) -> None:
    """Score those of the `total` rows of work that the store lacks."""
    scored = RowSet(store.results())
    if not total and not list(store.results()):
        no_rows = [pl.DataFrame(schema=ORDERED_SCHEMA)]  # to learn the result's columns
        backend.score(Scheduler(no_rows, store, lambda rows: None))
    elif len(scored) < total:
        with Meter("scored", total, progress, len(scored)) as meter:
            backend.score(Scheduler(scored.missing_from(pages()), store, meter.advance))
