"""The contract between the engine and a kind of model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pairscore.plan.sequences import Sequences
from pairscore.tokens.base import Tokenizer

Progress = Callable[[float], None]  # told the share of a plan that each batch completes


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str  # a hub commit, or a fingerprint of the folder's files
    parameters: int
    max_length: int | None  # tokens in a sequence, the start token included
    masked: bool = False
    vocabulary: int | None = None  # where the tokenizer may know more tokens than the model


@dataclass(frozen=True)
class Wanted:
    """What a run computes beside each token's log probability."""

    subsets: np.ndarray | None = None  # bool [2, pieces], for `Scores.mass`
    entropy: bool = False
    rank: bool = False
    top_k: int = 0


@dataclass(frozen=True)
class Scores:
    """Results for each token of a `Sequences`. A field that was not wanted is None.

    A token that is not scored has NaN, or -1 in the integer fields.
    """

    logprob: np.ndarray  # float32 [tokens]
    # float32 [tokens, 2]: the log probability, after this token, of each of two subsets of the
    # vocabulary. Present from the token before the first scored one.
    mass: np.ndarray | None = None
    # The rest describe the distribution that predicts the token.
    entropy: np.ndarray | None = None  # float32 [tokens], in nats
    rank: np.ndarray | None = None  # int32 [tokens]: 1 + how many tokens are likelier
    top_ids: np.ndarray | None = None  # int32 [tokens, min(top_k, vocabulary)], likeliest first
    top_logprobs: np.ndarray | None = None  # float32, of the same shape


class NoLowPrecision(Exception):
    """This model cannot run in 16 bits on this device. The message says why."""


class Plan(Protocol):
    @property
    def n_forward(self) -> int:
        """How many tokens will pass through the model."""

    @property
    def n_tokens(self) -> int:
        """How many would without reuse."""


class Model(Protocol):
    info: ModelInfo
    tokenizer: Tokenizer

    @property
    def arithmetic(self) -> str:
        """What its matrix products run in: float32, int16, float16 or bfloat16."""

    def plan(self, sequences: Sequences, wanted: Wanted) -> Plan:
        """The host's share of the work. It may run on another thread, during `run`."""

    def run(self, plan: Plan, progress: Progress) -> Scores:
        """Score a plan of this model or of its twin."""

    def low_precision(self) -> "Model":
        """A twin that runs the same plans in 16-bit arithmetic, or `NoLowPrecision`.

        This model stays usable, but the two must not run at the same time. Where the twin
        overflows, its log probabilities are not finite.
        """
