"""Which tokens an update sees: a function of the seed and the update's number alone.

So a checkpoint holds no state of the data, and any number of processes train on the same tokens.
"""

import functools

import numpy as np

from pairscore.training.recipe import Recipe


def blocks_of(stream: np.ndarray, recipe: Recipe, seed: int, update: int) -> np.ndarray:
    """Draw int64 [blocks, block + 1]. A row's last token is only a target, its first an input.

    The stream is read as a ring, and each epoch cuts it into blocks from another place.
    """
    per_update = recipe.batch_tokens // recipe.block
    per_epoch = -(-len(stream) // recipe.block)
    numbers = range(update * per_update, (update + 1) * per_update)
    starts = [
        _starts(per_epoch, recipe.block, seed, n // per_epoch)[n % per_epoch] for n in numbers
    ]
    places = np.array(starts)[:, None] + np.arange(-1, recipe.block)
    return np.asarray(stream[places % len(stream)], np.int64)


@functools.lru_cache(2)
def _starts(count: int, block: int, seed: int, epoch: int) -> np.ndarray:
    random = np.random.default_rng([seed, epoch])
    return random.permutation(count) * block + random.integers(block)
