"""The contract between the engine and a kind of model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pairscore.plan.sequences import Sequences
from pairscore.tokenizers.base import Tokenizer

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
class Scores:
    """Results for each token of a `Sequences`; NaN where none was asked for."""

    logprob: np.ndarray  # float32 [tokens]
    # float32 [tokens, 2]: the log probability, after this token, of each of two subsets of the
    # vocabulary. Present from the token before the first scored one.
    mass: np.ndarray | None = None


class Plan(Protocol):
    @property
    def n_forward(self) -> int:
        """How many tokens will pass through the model."""


class Model(Protocol):
    info: ModelInfo
    tokenizer: Tokenizer

    def plan(self, sequences: Sequences, subsets: np.ndarray | None) -> Plan:
        """The host's share of the work. It may run on another thread, during `run`.

        `subsets` is bool [2, pieces], or None when no masses are wanted.
        """

    def run(self, plan: Any, progress: Progress) -> Scores:
        """Score what `plan` returned."""
