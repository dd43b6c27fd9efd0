"""Cutting the work into chunks of whole items that each take about as long as asked."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from pairscore.jobs.folder import Part
from pairscore.settings import Request
from pairscore.stimuli.table import work_columns

if TYPE_CHECKING:
    from pairscore.engine.engine import Engine

# These bound a chunk's memory, however fast the model is.
MAX_COST = 2 << 20
MAX_ROWS = 32_768
FIRST_COST = 256 << 10


@dataclass(frozen=True)
class Piece:
    """Consecutive whole items of the work, from row `start` on."""

    start: int
    rows: pl.DataFrame

    @property
    def stop(self) -> int:
        return self.start + self.rows.height

    @property
    def cost(self) -> int:
        return int(self.rows["_cost"].sum())

    def split(self, count: int) -> tuple["Piece", "Piece"]:
        return Piece(self.start, self.rows[:count]), Piece(self.start + count, self.rows[count:])

    def fitting(self, cost: float) -> int:
        """How many rows the leading items within `cost` have. One item always fits."""
        ends = np.append(np.flatnonzero(self.rows["_first"].to_numpy())[1:], self.rows.height)
        if len(ends) == 1:
            return self.rows.height
        within = (self.rows["_cost"].cum_sum().to_numpy()[ends - 1] <= cost) & (ends <= MAX_ROWS)
        return int(ends[max(within.sum() - 1, 0)])


class Feed:
    """The work that no part covers yet."""

    def __init__(self, pages: Iterable[pl.DataFrame], done: Sequence[Part]) -> None:
        self._unread = _uncovered(pages, done)
        self._waiting: deque[Piece] = deque()

    def take(self, cost: float) -> Piece | None:
        taken: list[Piece] = []
        total = 0
        while piece := self._waiting.popleft() if self._waiting else next(self._unread, None):
            if taken and piece.start != taken[-1].stop:
                self._waiting.appendleft(piece)
                break
            taken.append(piece)
            total += piece.cost
            if total >= cost or piece.stop - taken[0].start >= MAX_ROWS:
                break
        if not taken:
            return None
        whole = Piece(taken[0].start, pl.concat([piece.rows for piece in taken]))
        return self.keep(whole, whole.fitting(cost))

    def keep(self, piece: Piece, count: int) -> Piece:
        """The first rows of a piece that was taken; the others will be handed out again."""
        head, rest = piece.split(count)
        if rest.rows.height:
            self._waiting.appendleft(rest)
        return head


def _uncovered(pages: Iterable[pl.DataFrame], done: Sequence[Part]) -> Iterator[Piece]:
    ahead = deque(done)
    position, page = 0, None
    for page in pages:
        rest = Piece(position, page)
        position = rest.stop
        while ahead and ahead[0].start < position:
            before, rest = rest.split(max(ahead[0].start - rest.start, 0))
            if before.rows.height:
                yield before
            rest = rest.split(min(ahead[0].stop, position) - rest.start)[1]
            if ahead[0].stop > position:
                break
            ahead.popleft()
        if rest.rows.height:
            yield rest
    if page is not None and not position and not done:
        yield Piece(0, page)  # even no work is scored once, to learn the result's columns


class Pace:
    """How much work takes `seconds`, learnt from the chunks so far.

    Bytes only predict the work roughly, since sharing and scripts vary along the input. So a chunk
    is cut by bytes, and cut again if its plan has too many tokens.
    """

    def __init__(self, engine: "Engine", request: Request, seconds: float) -> None:
        self._engine, self._request, self._seconds = engine, request, seconds
        on_cpu = str(engine.provenance["device"]).startswith("cpu")
        # Low guesses: a chunk that is too small costs little, and the next is larger.
        self._rate = (2e10 if on_cpu else 1e12) / (2 * max(engine.model.info.parameters, 1))
        self._density = min(4.0, FIRST_COST / (self._rate * seconds))  # bytes per token run

    @property
    def cost(self) -> float:
        return min(self._rate * self._seconds * self._density, MAX_COST)

    def prepare(self, piece: Piece) -> tuple[int, Any]:
        """The engine's batch for as many leading rows as fit, and their number."""
        while True:
            batch = self._engine.prepare(work_columns(piece.rows), self._request)
            if batch.n_forward:
                self._density = piece.cost / batch.n_forward
            if batch.n_forward <= 2 * self._rate * self._seconds:
                return piece.rows.height, batch
            count = piece.fitting(np.clip(self.cost, piece.cost / 4, piece.cost / 2))
            if count == piece.rows.height:
                return count, batch
            piece = piece.split(count)[0]

    def record(self, forward: int, seconds: float) -> None:
        measured = forward / max(seconds, 1e-6)
        # A short chunk is mostly overhead, and is no evidence of a slow model.
        if forward and (measured > self._rate or seconds > self._seconds / 4):
            self._rate = min(measured, 8 * self._rate)
