"""The token sequences that a model is asked to score."""

from dataclasses import dataclass

import numpy as np


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    """Turn lengths [n] into bounds [n + 1]."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Join `arange(start, start + length)` for every pair."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


@dataclass(frozen=True)
class Sequences:
    """Sequence i is `ids[bounds[i]:bounds[i + 1]]`; its tokens from place `first[i]` are scored."""

    ids: np.ndarray  # int32 [tokens]
    bounds: np.ndarray  # int64 [sequences + 1]
    first: np.ndarray  # int64 [sequences]
    # Masked LMs only, int32 [tokens]: a token is hidden together with the later tokens of its
    # group, and a negative group is not scored.
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.first)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def select(self, chosen: np.ndarray) -> tuple["Sequences", np.ndarray]:
        """Select these sequences, and say where each of their tokens lies in `ids`."""
        lengths = self.lengths[chosen]
        places = ranges(self.bounds[chosen], lengths)
        groups = None if self.groups is None else self.groups[places]
        return Sequences(self.ids[places], bounds_of(lengths), self.first[chosen], groups), places
