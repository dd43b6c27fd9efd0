"""Resamples items for a seeded percentile bootstrap, at a cost that does not grow with them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pairscore.errors import PairscoreError

# Up to this many items are resampled one by one. More are dealt at random into this many blocks,
# and the blocks are resampled: the variance of a mean is the same, to about 3%.
BLOCKS = 2000


@dataclass(frozen=True)
class Bootstrap:
    """Says how intervals are made. With no resamples there are no bootstrap intervals."""

    resamples: int = 2000
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise PairscoreError(
                f"confidence must lie between 0 and 1, such as 0.95, not {self.confidence}"
            )
        if not 0 <= self.resamples <= 20_000:
            raise PairscoreError(f"resamples must be from 0 to 20000, not {self.resamples}")
        if self.seed < 0:
            raise PairscoreError(f"the seed must not be negative: {self.seed}")

    def bounds(self, replicates: np.ndarray) -> tuple[float | None, float | None]:
        """Give the central interval of the replicates in which the statistic is defined."""
        defined = replicates[np.isfinite(replicates)]
        if not len(defined):
            return None, None
        tail = (1 - self.confidence) / 2
        low, high = np.quantile(defined, [tail, 1 - tail])
        return float(low), float(high)

    def weights(self, n: int) -> np.ndarray:
        """Count how often each resample draws each of n items: [resamples, n], read-only."""
        return _weights(n, self.resamples, self.seed)

    def counts(self, counts: np.ndarray) -> np.ndarray:
        """Resample the sizes of categories exactly, for any number: [resamples, categories]."""
        total = counts.sum()
        return np.random.default_rng(self.seed).multinomial(total, counts / total, self.resamples)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Give the mean of each resample. The order of `values` has no effect."""
        values = np.sort(values)
        if len(values) <= BLOCKS:
            return self.weights(len(values)) @ values / len(values)
        block = np.random.default_rng([self.seed, 1]).permutation(len(values)) % BLOCKS
        weights = self.weights(BLOCKS)
        return (weights @ np.bincount(block, values)) / (weights @ np.bincount(block))


DEFAULT = Bootstrap()


@lru_cache(maxsize=2)  # the groups of a design mostly have one size
def _weights(n: int, resamples: int, seed: int) -> np.ndarray:
    draws = np.random.default_rng(seed).integers(0, n, (resamples, n))
    draws += np.arange(resamples)[:, None] * n
    weights = np.bincount(draws.ravel(), minlength=resamples * n).reshape(resamples, n)
    weights = weights.astype(np.float64)
    weights.flags.writeable = False
    return weights
