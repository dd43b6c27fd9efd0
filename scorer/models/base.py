"""Defines the contract between the engine and a kind of model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, Self, TypeVar, cast, runtime_checkable

from pairscore.kernels.scores import Scores, Wanted
from pairscore.plan.sequences import Sequences
from pairscore.tokens.base import Tokenizer

Progress = Callable[[float], None]  # told the share of a plan that each batch completes
# How a model runs: on pairscore's own layers, on its own modules with hooked attention (both on
# the prefix tree), or by its own forward on plain batches.
ModelPath = Literal["decoder", "hooks", "plain"]
Part = TypeVar("Part")


@dataclass(frozen=True)
class Placement:
    """Says how much of a checkpoint stays in the device's memory, and what that costs."""

    layers: int
    streamed_layers: int  # read from the checkpoint again for every chunk
    streamed_head: bool
    memory: int  # bytes: the most that the run is expected to take of the device's memory
    allowance: int  # bytes: the most that it may take
    # Converting the streamed weights once takes about as long as scoring this many nodes.
    overhead_nodes: int = 0


@dataclass(frozen=True)
class ModelInfo:
    """Describes a loaded model, for the engine and the provenance."""

    name: str
    revision: str  # a hub commit, or a fingerprint of the folder's files
    parameters: int
    max_length: int | None  # tokens in a sequence, the start token included
    masked: bool = False
    vocabulary: int | None = None  # where the tokenizer may know more tokens than the model
    path: ModelPath = "plain"
    quantization: str | None = None  # the format of the checkpoint's weights, if not plain floats
    placement: Placement | None = None  # None for a model that is always whole in memory
    seq2seq: bool = False  # an encoder-decoder: a sequence's unscored tokens go to its encoder

    @property
    def streamed(self) -> bool:
        """Say whether some weights are read from the checkpoint again for every chunk."""
        placement = self.placement
        return placement is not None and (placement.streamed_layers > 0 or placement.streamed_head)

    @property
    def min_chunk_nodes(self) -> int:
        """Return the fewest nodes in a chunk that keep streaming to a twentieth of its time."""
        return 20 * self.placement.overhead_nodes if self.placement else 0


class NoLowPrecision(Exception):
    """This model cannot run in 16 bits on this device. The message says why."""


class Plan(Protocol):
    @property
    def n_forward(self) -> int:
        """Count the tokens that will pass through the model."""

    @property
    def n_tokens(self) -> int:
        """Count the tokens that would pass through it without prefix reuse."""


class Model(Protocol):
    info: ModelInfo
    tokenizer: Tokenizer

    @property
    def arithmetic(self) -> str:
        """Name what its matrix products run in: float32, int16, float16 or bfloat16."""

    def plan(self, sequences: Sequences, wanted: Wanted) -> Plan:
        """Do the host's share of the work. This may run on another thread, during `run`."""

    def run(self, plan: Plan, progress: Progress) -> Scores:
        """Score a plan of this model or of its 16-bit twin."""


@runtime_checkable
class HasLowPrecision(Protocol):
    """A model, body or head that has 16-bit kernels. The others simply lack this method."""

    def low_precision(self) -> Self:
        """Build the twin that `low_precision` describes."""


def low_precision(part: Part) -> Part:
    """Build a twin of a model, body or head in 16-bit arithmetic, or raise `NoLowPrecision`.

    The original stays usable, but the two must not run at the same time. Where the twin
    overflows, its log probabilities are not finite.
    """
    if not isinstance(part, HasLowPrecision):
        raise NoLowPrecision("pairscore has 16-bit kernels only for Transformers on its decoder")
    return cast(Part, part.low_precision())
