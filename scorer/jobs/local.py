"""Scoring in this process: the model on the main thread, and the host's work on either side."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from pairscore.jobs.feed import Feed, Pace, Piece
from pairscore.jobs.folder import Folder, Part
from pairscore.jobs.job import Advance, Job

if TYPE_CHECKING:
    from pairscore.engine.engine import Engine


class Backend(Protocol):
    provenance: dict[str, Any]

    def score(self, feed: Feed, folder: Folder, advance: Advance) -> None:
        """Score and commit everything that the feed has."""


class Local:
    def __init__(self, job: Job, engine: "Engine | None" = None) -> None:
        from pairscore.engine.engine import Engine

        self.engine = engine or Engine(job.settings)
        self.engine.check(job.request)
        self.provenance = self.engine.provenance
        self.pace = Pace(self.engine, job.request, job.commit_every)

    def score(self, feed: Feed, folder: Folder, advance: Advance) -> None:
        def prepare() -> tuple[Piece, Any] | None:
            if (piece := feed.take(self.pace.cost)) is None:
                return None
            count, batch = self.pace.prepare(piece)
            return feed.keep(piece, count), batch

        def commit(piece: Piece, batch: Any, scores: Any) -> None:
            part = Part(piece.start, piece.stop, batch.n_tokens, batch.n_forward)
            folder.commit(part, self.engine.finish(batch, scores))

        # Leaving this block waits for the commit under way, also after Ctrl-C.
        with ThreadPoolExecutor(2, "pairscore") as pool:
            upcoming = pool.submit(prepare)
            committing: Future[None] = pool.submit(lambda: None)
            while ready := upcoming.result():
                upcoming = pool.submit(prepare)
                scores = self._run_piece(*ready, advance, committing)
                committing.result()
                committing = pool.submit(commit, *ready, scores)
            committing.result()

    def run(self, batch: Any, progress: Callable[[float], None]) -> Any:
        began = time.perf_counter()
        scores = self.engine.run(batch, progress)
        self.pace.record(batch.n_forward, time.perf_counter() - began)
        return scores

    def _run_piece(self, piece: Piece, batch: Any, advance: Advance, last: Future[None]) -> Any:
        left = 1.0

        def progress(share: float) -> None:
            nonlocal left
            if last.done():
                last.result()  # a commit that met a full disk should not wait for this chunk
            advance(min(share, left) * piece.rows.height)
            left -= min(share, left)

        scores = self.run(batch, progress)
        advance(left * piece.rows.height)
        return scores
