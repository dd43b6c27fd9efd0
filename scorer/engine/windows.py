"""Cuts a chunk's tokens into the windows that the model reads, each after its own start token."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from pairscore.kernels.jit import kernel
from pairscore.plan.sequences import Sequences, bounds_of, ranges

_MOST_TOKENS = 1 << 24  # in one plan. A small stride repeats each token hundreds of times.


@kernel
def _copy(ids: Any, stops: Any, sizes: Any, bounds: Any, start_id: int) -> Any:
    copied = np.empty(bounds[-1], np.int32)
    for window in range(len(stops)):
        copied[bounds[window] : bounds[window + 1] - sizes[window]] = start_id
        for back in range(1, sizes[window] + 1):
            copied[bounds[window + 1] - back] = ids[stops[window] - back]
    return copied


@kernel
def _hash(ids: Any, stops: Any, sizes: Any) -> Any:
    hashes = np.empty(len(stops), np.uint64)
    for window in range(len(stops)):
        value = np.uint64(sizes[window])
        for token in ids[stops[window] - sizes[window] : stops[window]]:
            value = (value << np.uint64(32) | value >> np.uint64(32)) ^ np.uint64(token)
            value *= np.uint64(0x9E3779B97F4A7C15)  # odd, so that no step loses a bit
        hashes[window] = value
    return hashes


@dataclass(frozen=True)
class Windows:
    """Window i reads `ids[stops[i] - sizes[i]:stops[i]]`, and scores the last `n_text[i]`."""

    ids: np.ndarray  # int32 [tokens]
    groups: np.ndarray | None  # [tokens], as `Sequences.groups`
    start_id: int | None
    stops: np.ndarray  # int64 [windows], as are the next two
    sizes: np.ndarray
    n_text: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """Count each window's tokens, with the start token."""
        return self.sizes + (self.start_id is not None)

    def text_sources(self) -> np.ndarray:
        """Find each scored token in `ids`."""
        return ranges(self.stops - self.n_text, self.n_text)

    def text_places(self) -> np.ndarray:
        """Find each scored token in `sequences().ids`."""
        return ranges(np.cumsum(self.lengths) - self.n_text, self.n_text)

    def hashes(self) -> np.ndarray:
        """Hash each window's tokens to 64 bits."""
        return _hash(self.ids, self.stops, self.sizes)

    def sequences(self) -> Sequences:
        bounds = bounds_of(self.lengths)
        ids, groups = _copy(self.ids, self.stops, self.sizes, bounds, self.start_id or 0), None
        if self.groups is not None:
            groups = np.full(len(ids), -1, np.int32)
            groups[self.text_places()] = self.groups[self.text_sources()]
        return Sequences(ids, bounds, self.lengths - self.n_text, groups)

    def select(self, chosen: np.ndarray | slice) -> "Windows":
        return replace(
            self, stops=self.stops[chosen], sizes=self.sizes[chosen], n_text=self.n_text[chosen]
        )

    def strided(self, limit: int, stride: int) -> "Windows":
        """Cut each window that is longer than `limit` into several, in order.

        The first scores as many tokens as fit. Each later one scores the next `stride`, or the
        rest, after as many earlier tokens as fit.
        """
        room, n_read = limit - (self.start_id is not None), self.sizes - self.n_text
        first_end = np.minimum(np.where(n_read < room, room, n_read + stride), self.sizes)
        counts = 1 + (self.sizes - first_end + stride - 1) // stride
        whole = np.repeat(np.arange(len(counts)), counts)  # the window that each new one is of
        number = ranges(np.zeros_like(counts), counts)
        ends = np.minimum(first_end[whole] + number * stride, self.sizes[whole])
        scored_from = np.where(number == 0, n_read[whole], np.roll(ends, 1))
        stops = (self.stops - self.sizes)[whole] + ends
        return replace(self, stops=stops, sizes=np.minimum(ends, room), n_text=ends - scored_from)

    def parts(self) -> list["Windows"]:
        """Divide the windows, in order, into groups of about as many tokens as a plan may have."""
        most = max(_MOST_TOKENS, 2 * len(self.ids))  # without a stride, there is one part
        part = np.cumsum(self.lengths) // (most + 1)
        cuts = [0, *(np.flatnonzero(np.diff(part)) + 1), len(part)]
        return [self.select(slice(low, high)) for low, high in pairwise(cuts)]

    def tails(self) -> "Windows":
        """Keep of each window only the scored tokens and the place before them."""
        return replace(self, sizes=self.n_text + 1, start_id=None)
