"""One pass over the work: the chunks that a back end takes, and where it commits their scores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import polars as pl

from pairscore.engine import margin
from pairscore.engine.chunks import Chunk, Chunker
from pairscore.engine.margin import Errors

MIN_FAST_ROWS = 4 * margin.FIRST_SAMPLE  # with fewer, the sample costs what 16 bits save
# The share of rows that may be scored twice before 16 bits stop paying, by their speed-up.
_BREAK_EVEN = {"cpu": 0.35, "gpu": 0.6}


@dataclass(frozen=True)
class ScoredChunk:
    results: pl.DataFrame  # `_row` and the result columns
    rows: int  # of the work
    tokens: int
    forward: int  # tokens that passed through the model
    # The rest is for chunks that were asked for in 16 bits.
    errors: Errors | None = None
    sampled_rows: int = 0  # beyond the first sample, which is a fixed cost
    obstacle: str | None = None  # why it was scored exactly after all


class Store(Protocol):
    """Where one model's scores go: a list in memory, or a job's folder."""

    @property
    def errors(self) -> Errors:
        """Those of every chunk that was ever committed."""

    def commit(self, scored: ScoredChunk) -> None: ...

    def results(self) -> Iterator[pl.DataFrame]:
        """Each committed chunk's."""


class MemoryStore:
    def __init__(self) -> None:
        self.errors = Errors()
        self._results: list[pl.DataFrame] = []

    def commit(self, scored: ScoredChunk) -> None:
        self.errors += scored.errors or Errors()
        self._results.append(scored.results)

    def results(self) -> Iterator[pl.DataFrame]:
        return iter(self._results)


class Work:
    """Hands out chunks to be scored exactly. Several threads may take and commit at once."""

    def __init__(
        self, pages: Iterable[pl.DataFrame], store: Store, advance: Callable[[float], None]
    ) -> None:
        self.advance = advance  # told how many more rows are scored
        self._chunker, self._store = Chunker(pages), store
        self._taking, self._committing = threading.Lock(), threading.Lock()

    def take(self, cost: float) -> Chunk | None:
        with self._taking:
            return self._next_chunk(cost)

    def give_back(self, rows: pl.DataFrame) -> None:
        with self._taking:
            self._chunker.give_back(rows)

    def commit(self, scored: ScoredChunk) -> None:
        with self._committing:
            self._record(scored)

    def _next_chunk(self, cost: float) -> Chunk | None:
        rows = self._chunker.take(cost)
        return None if rows is None else Chunk(rows)

    def _record(self, scored: ScoredChunk) -> None:
        self._store.commit(scored)


class FastWork(Work):
    """Hands out chunks to be scored in 16 bits, for as long as that pays."""

    def __init__(
        self,
        pages: Iterable[pl.DataFrame],
        store: Store,
        advance: Callable[[float], None],
        on_cpu: bool,
    ) -> None:
        super().__init__(pages, store, advance)
        self.obstacle: str | None = None  # why the remaining chunks are exact
        self._break_even = _BREAK_EVEN["cpu" if on_cpu else "gpu"]
        self._taken_rows = self._scored_rows = self._twice_scored_rows = 0

    def _next_chunk(self, cost: float) -> Chunk | None:
        if self.obstacle:
            return super()._next_chunk(cost)
        # Chunks begin small and double, so that little is lost if 16 bits do not pay.
        rows = self._chunker.take(cost, max(MIN_FAST_ROWS, self._taken_rows))
        if rows is None:
            return None
        self._taken_rows += rows.height
        return Chunk(rows, approximate=True)

    def _record(self, scored: ScoredChunk) -> None:
        super()._record(scored)
        self.obstacle = self.obstacle or scored.obstacle
        if self.obstacle or scored.errors is None:
            return
        close = scored.results.filter(margin.is_close(self._store.errors))["_row"].n_unique()
        self._scored_rows += scored.rows
        self._twice_scored_rows += close + scored.sampled_rows
        share = self._twice_scored_rows / self._scored_rows
        if self._scored_rows >= MIN_FAST_ROWS and share > self._break_even:
            self.obstacle = f"{share:.0%} of the sentences had to be scored twice"


class Rescoring(Work):
    """Hands out items that already have 16-bit scores, whose tokens have been counted."""

    def _record(self, scored: ScoredChunk) -> None:
        super()._record(replace(scored, tokens=0))
