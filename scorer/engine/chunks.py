"""Cutting the ordered work into chunks: runs of whole items that are scored together."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.settings import Request

# These bound a chunk's memory, however fast the model is. A GPU needs many packs in each chunk.
MAX_BYTES = {"cpu": 4 << 20, "gpu": 16 << 20}
MAX_ROWS = 131_072
FIRST_BYTES = 256 << 10
# Low guesses: a first chunk that is too small costs little, and the next is larger.
_GUESSED_FLOPS = {"cpu": 2e10, "gpu": 1e13}


@dataclass(frozen=True)
class Chunk:
    rows: pl.DataFrame  # whole items, in `order.ORDERED_SCHEMA`
    approximate: bool = False  # score it in 16-bit arithmetic


def cost_of(rows: pl.DataFrame) -> int:
    return int(rows["_cost"].sum())


def rows_within(rows: pl.DataFrame, cost: float, most: int) -> int:
    """How many rows the leading items within both limits have. One item always fits."""
    item_ends = np.append(np.flatnonzero(rows["_first"].to_numpy())[1:], rows.height)
    if len(item_ends) == 1:
        return rows.height
    fits = (rows["_cost"].cum_sum().to_numpy()[item_ends - 1] <= cost) & (item_ends <= most)
    return int(item_ends[max(fits.sum() - 1, 0)])


class Chunker:
    """Hands out pages of whole items, cut or joined to the size that each call asks for."""

    def __init__(self, pages: Iterable[pl.DataFrame]) -> None:
        self._unread = iter(pages)
        self._waiting: deque[pl.DataFrame] = deque()

    def take(self, cost: float, most_rows: int | None = None) -> pl.DataFrame | None:
        most = min(most_rows or MAX_ROWS, MAX_ROWS)
        taken: list[pl.DataFrame] = []
        taken_cost = taken_rows = 0
        while not taken or (taken_cost < cost and taken_rows < most):
            page = self._waiting.popleft() if self._waiting else next(self._unread, None)
            if page is None:
                break
            taken.append(page)
            taken_cost += cost_of(page)
            taken_rows += page.height
        if not taken:
            return None
        rows = pl.concat(taken)
        count = rows_within(rows, cost, most)
        self.give_back(rows[count:])
        return rows[:count]

    def give_back(self, rows: pl.DataFrame) -> None:
        """Whole items that were taken but not scored. They are the next to be handed out."""
        if rows.height:
            self._waiting.appendleft(rows)


class ChunkSizer:
    """How many bytes of text the next chunk should hold.

    With `seconds`, it is as many as the model scores in that time, learnt from the chunks so far.
    Without, it is as many as memory allows, so that the same table always gives the same chunks.
    """

    def __init__(
        self, on_cpu: bool, parameters: int, request: Request, seconds: float | None
    ) -> None:
        kind = "cpu" if on_cpu else "gpu"
        self._seconds = seconds
        self._max_bytes = MAX_BYTES[kind] / _result_weight(request)
        self._tokens_per_second = _GUESSED_FLOPS[kind] / (2 * max(parameters, 1))
        self._bytes_per_token = min(4.0, FIRST_BYTES / self._tokens_in_time)

    @property
    def _tokens_in_time(self) -> float:
        return self._tokens_per_second * (self._seconds or 1.0)

    @property
    def cost(self) -> float:
        if self._seconds is None:
            return self._max_bytes
        return min(self._tokens_in_time * self._bytes_per_token, self._max_bytes)

    def rows_to_keep(self, rows: pl.DataFrame, n_forward: int) -> int:
        """All of a planned chunk's rows, or fewer if it would take far too long.

        Bytes predict the work only roughly, since sharing and scripts vary along the input.
        """
        cost = cost_of(rows)
        if n_forward:
            self._bytes_per_token = cost / n_forward
        if self._seconds is None or n_forward <= 2 * self._tokens_in_time:
            return rows.height
        return rows_within(rows, np.clip(self.cost, cost / 4, cost / 2), rows.height)

    def record(self, n_forward: int, seconds: float) -> None:
        """Learn from the time that the model took."""
        measured = n_forward / max(seconds, 1e-6)
        # A short chunk is mostly overhead, and is no evidence of a slow model.
        long_enough = seconds > (self._seconds or 0) / 4
        if n_forward and (measured > self._tokens_per_second or long_enough):
            self._tokens_per_second = min(measured, 8 * self._tokens_per_second)


def _result_weight(request: Request) -> float:
    """Roughly how many times a sentence-level chunk's memory this request takes for each byte."""
    return (1 if request.level == "sentence" else 2) + (request.top_k or 0) / 4
