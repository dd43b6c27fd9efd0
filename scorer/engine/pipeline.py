"""The one overlapped loop: the model on this thread, and the host's work on either side of it."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pairscore.engine.stages import Prepared, Raw, Stages
from pairscore.engine.work import Work
from pairscore.progress import Stopwatch


class Pipeline:
    """Scores in this process. `waits` adds up how long the device waited for each stage."""

    def __init__(self, stages: Stages, waits: Stopwatch | None = None) -> None:
        self.provenance: dict[str, Any] = stages.provenance
        self._stages, self._waits = stages, waits or Stopwatch()
        # Chunks under way on each side of the model. On a CPU, the model needs the cores itself.
        self._depth = 2 if stages.on_cpu else max(2, min(4, (os.cpu_count() or 1) // 2))

    def score(self, work: Work) -> None:
        preparing: deque[Future[Prepared | None]] = deque()
        committing: deque[Future[None]] = deque()

        # Leaving this block waits for the commits under way, also after Ctrl-C.
        with ThreadPoolExecutor(2 * self._depth, "pairscore") as pool:
            preparing.extend(pool.submit(self._prepare, work) for _ in range(self._depth))
            while preparing:
                with self._waits.timing("preparing"):
                    prepared = preparing.popleft().result()
                if prepared is None:
                    continue
                preparing.append(pool.submit(self._prepare, work))
                raw = self._run(prepared, work, committing)
                committing.append(pool.submit(self._commit, prepared, raw, work))
                if len(committing) > self._depth:
                    with self._waits.timing("committing"):
                        committing.popleft().result()
            with self._waits.timing("committing"):
                for commit in committing:
                    commit.result()

    def _prepare(self, work: Work) -> Prepared | None:
        chunk = work.take(self._stages.sizer.cost)
        if chunk is None:
            return None
        prepared = self._stages.prepare(chunk)
        work.give_back(chunk.rows[prepared.chunk.rows.height :])
        return prepared

    def _run(self, prepared: Prepared, work: Work, committing: deque[Future[None]]) -> Raw:
        rows = rows_left = float(prepared.chunk.rows.height)

        def progress(share: float) -> None:
            nonlocal rows_left
            while committing and committing[0].done():
                committing.popleft().result()  # a full disk should not wait for this chunk
            step = min(share * rows, rows_left)
            work.advance(step)
            rows_left -= step

        raw = self._stages.run(prepared, progress)
        work.advance(rows_left)
        return raw

    def _commit(self, prepared: Prepared, raw: Raw, work: Work) -> None:
        work.commit(self._stages.finish(prepared, raw))
