"""Defines what a run is asked for and what it returns, from a head's kernel up to the engine.

Models take and give NumPy arrays, with an entry for each token. Heads and their kernels use tensors
on the device, with an entry for each row of hidden states, or for each *edge*: one target of a row.
"""

from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar  # the standard one takes a default only from Python 3.13

Array = TypeVar("Array", default=np.ndarray)


@dataclass(frozen=True)
class Wanted(Generic[Array]):
    """Names what is computed beside each target's log probability."""

    subsets: Array | None = None  # bool [2, at most the vocabulary], for `Scores.mass`
    entropy: bool = False
    rank: bool = False
    top_k: int = 0  # for a head, at most the vocabulary
    temperature: float = 1.0  # divides the logits. A head gives it to its kernels by `tempered`

    @property
    def any_predictor(self) -> bool:
        return self.entropy or self.rank or self.top_k > 0

    def tempered(self, scale: float, softcap: float | None) -> tuple[float, float | None]:
        """Fold the temperature into the scale and cap of `softcap * tanh(scale * x / softcap)`."""
        return scale / self.temperature, softcap / self.temperature if softcap else None


@dataclass(frozen=True)
class Scores(Generic[Array]):
    """Holds a model's or a head's results. A field that was not wanted is None.

    In a model's, a token that is not scored has NaN, or -1 in the integer fields. `mass` describes
    what follows the token, from the one before the first scored token on. The other fields describe
    the distribution that predicts it.
    """

    logprob: Array  # [tokens or edges]
    mass: Array | None = None  # [tokens or rows, 2]: the log probability of each subset
    entropy: Array | None = None  # [tokens or rows], in nats
    rank: Array | None = None  # [tokens or edges]: 1 + how many tokens are likelier
    top_ids: Array | None = None  # [tokens or rows, k], likeliest first
    top_logprobs: Array | None = None  # of the same shape
    # [tokens], from a model in 16 bits: proportional to the variance of the token's rounding error,
    # or infinite if anything may have happened.
    noise: Array | None = None


ONLY_LOGPROBS: Wanted[Any] = Wanted()
