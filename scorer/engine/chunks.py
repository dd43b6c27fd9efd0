"""How large a chunk is: a run of whole items that are scored and committed together."""

import numpy as np
import polars as pl

from pairscore.models.base import ModelInfo
from pairscore.settings import Request

# These bound a chunk's memory, however fast the model is. A GPU needs many packs in each chunk.
MAX_BYTES = {"cpu": 4 << 20, "gpu": 16 << 20}
MAX_ROWS = 131_072
FIRST_BYTES = 256 << 10
# Low guesses: a first chunk that is too small costs little, and the next is larger.
_GUESSED_FLOPS = {"cpu": 2e10, "gpu": 1e13}


def cost_of(rows: pl.DataFrame) -> int:
    return int(rows["_cost"].sum())


def rows_within(rows: pl.DataFrame, cost: float, most: int) -> int:
    """Count the rows of the leading items that lie within both limits. One item always fits."""
    item_ends = np.append(np.flatnonzero(rows["_first"].to_numpy())[1:], rows.height)
    if len(item_ends) == 1:
        return rows.height
    fits = (rows["_cost"].cum_sum().to_numpy()[item_ends - 1] <= cost) & (item_ends <= most)
    return int(item_ends[max(fits.sum() - 1, 0)])


class ChunkSizer:
    """Decides how many bytes of text the next chunk should hold.

    With `seconds`, it is as many as the model scores in that time, learnt from the chunks so far.
    A streamed model gets at least so many that reading its weights takes little of the time.
    Without `seconds`, it is as many as memory allows, so that a table always gives the same chunks.
    """

    def __init__(
        self, on_cpu: bool, info: ModelInfo, request: Request, seconds: float | None
    ) -> None:
        kind = "cpu" if on_cpu else "gpu"
        self._seconds, self.fewest_tokens = seconds, info.min_chunk_nodes
        self._max_bytes = MAX_BYTES[kind] / _result_weight(request)
        self._tokens_per_second = _GUESSED_FLOPS[kind] / (2 * max(info.parameters, 1))
        self._bytes_per_token = min(4.0, FIRST_BYTES / self._tokens_in_time)

    @property
    def _tokens_in_time(self) -> float:
        return max(self._tokens_per_second * (self._seconds or 1.0), self.fewest_tokens)

    @property
    def cost(self) -> float:
        if self._seconds is None:
            return self._max_bytes
        return min(self._tokens_in_time * self._bytes_per_token, self._max_bytes)

    def rows_to_keep(self, rows: pl.DataFrame, n_forward: int) -> int:
        """Keep all of a planned chunk's rows, or fewer if it would take far too long.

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
    """Estimate this request's memory for each byte of text, as a multiple of a sentence's."""
    return (1 if request.level == "sentence" else 2) + (request.top_k or 0) / 4
