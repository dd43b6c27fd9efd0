"""The one overlapped loop: the model on this thread, and the host's work on either side of it."""

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import polars as pl

from pairscore.engine.chunks import ChunkSizer
from pairscore.engine.fast import FastEngine
from pairscore.engine.scheduler import Scheduler, ScoredChunk
from pairscore.models.base import Progress
from pairscore.progress import Stopwatch
from pairscore.settings import Request

if TYPE_CHECKING:  # a Ray driver never imports torch
    from pairscore.engine.engine import Batch, Engine


class Loop:
    """Runs one request in this process.

    A chunk should take `chunk_seconds`. `waits` adds up how long the device waited for each stage.
    """

    def __init__(
        self,
        engine: "Engine",
        request: Request,
        chunk_seconds: float | None = None,
        waits: Stopwatch | None = None,
    ) -> None:
        engine.check(request)
        self.provenance = engine.provenance_for(request)
        self.engine, self._fast_engine = engine, FastEngine(engine)
        self._request, self._waits = request, waits or Stopwatch()
        on_cpu = self.provenance["device"] == "cpu"
        self.sizer = ChunkSizer(on_cpu, engine.model.info, request, chunk_seconds)
        # Chunks under way on each side of the model. On a CPU, the model needs the cores itself.
        self._depth = 2 if on_cpu else max(2, min(4, (os.cpu_count() or 1) // 2))

    def prepare(self, rows: pl.DataFrame) -> "Batch":
        """Tokenize and plan as many of the leading items as the model scores in time."""
        batch = self.engine.prepare(rows, self._request)
        while (count := self.sizer.rows_to_keep(batch.work, batch.n_forward)) < batch.work.height:
            batch = self.engine.prepare(rows[:count], self._request)
        return batch

    def run(
        self, batch: "Batch", low_precision: bool = False, progress: Progress = lambda share: None
    ) -> Callable[[], ScoredChunk]:
        """Run the model. Return the step that sums its scores, for another thread to take."""
        engine: Any = self._fast_engine if low_precision else self.engine
        began = time.perf_counter()
        output = engine.run(batch, progress)
        self.sizer.record(batch.n_forward, time.perf_counter() - began)
        return lambda: engine.finish(batch, output)

    def score(self, scheduler: Scheduler, low_precision: bool = False) -> None:
        preparing: deque[Future[Batch | None]] = deque()
        committing: deque[Future[None]] = deque()
        n_rows, share_left = 0, 0.0  # of the chunk that is running

        def prepare_next() -> "Batch | None":
            if (rows := scheduler.take(self.sizer.cost)) is None:
                return None
            batch = self.prepare(rows)
            scheduler.give_back(rows[batch.work.height :])
            return batch

        def commit(finish: Callable[[], ScoredChunk]) -> None:
            scheduler.commit(finish())

        def progress(share: float) -> None:
            nonlocal share_left
            while committing and committing[0].done():
                committing.popleft().result()  # a full disk should not wait for this chunk
            share = min(share, share_left)
            scheduler.advance(share * n_rows)
            share_left -= share

        # Leaving this block waits for the commits under way, also after Ctrl-C.
        with ThreadPoolExecutor(2 * self._depth, "pairscore") as pool:
            preparing.extend(pool.submit(prepare_next) for _ in range(self._depth))
            while preparing:
                with self._waits.timing("preparing"):
                    batch = preparing.popleft().result()
                if batch is None:
                    continue
                preparing.append(pool.submit(prepare_next))
                n_rows, share_left = batch.work.height, 1.0
                finish = self.run(batch, low_precision, progress)
                progress(share_left)
                committing.append(pool.submit(commit, finish))
                if len(committing) > self._depth:
                    with self._waits.timing("committing"):
                        committing.popleft().result()
            with self._waits.timing("committing"):
                for pending in committing:
                    pending.result()
