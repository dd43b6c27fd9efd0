"""What all parts share, and what a layer asks of its mixer and of its feed-forward part."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State

L = TypeVar("L")  # a linear layer: a `Linear`, or the form that an arithmetic has given it


class Part(Generic[L]):
    """Is a frozen dataclass of linear layers, other parts, small tensors and settings."""

    linears: ClassVar[tuple[str, ...]] = ()  # the fields that hold linear layers

    def converted(self, convert: Callable[[L], Any]) -> Any:
        """Return the same part with `convert` applied to every linear layer within it."""

        def inner(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(inner, value))
            return value.converted(convert) if isinstance(value, Part) else value

        def changed(name: str) -> Any:
            value = getattr(self, name)
            return convert(value) if name in self.linears and value is not None else inner(value)

        part: Any = self
        return replace(part, **{field.name: changed(field.name) for field in fields(part)})


class Mixer(Part[L], ABC):
    """Lets each node read its ancestors."""

    @abstractmethod
    def forward(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, state: State, rows: Tensor | None
    ) -> Tensor:
        """Mix the operand `x`. With `rows`, return only those rows."""

    @abstractmethod
    def operations(self: "Mixer[int]", nodes: int, depths: np.ndarray) -> int:
        """Count the floating-point operations, if of `nodes` those at `depths` are wanted."""


class FeedForward(Part[L], ABC):
    """Works on each node alone. It applies its own norm, as each kind reads another form."""

    @abstractmethod
    def forward(
        self, ops: Arithmetic[Any, L], stream: Tensor, delta: Tensor | None, pack: Pack
    ) -> Tensor:
        """Add `delta` to the stream in place, and return what this part adds in its turn."""

    @abstractmethod
    def operations(self: "FeedForward[int]") -> int:
        """Count the floating-point operations for one node."""

    @property
    def pack_tokens(self) -> int:
        """Give the fewest nodes in a pack that keep its products efficient, or 0 for any."""
        return 0


def wanted(x: Tensor, rows: Tensor | None) -> Tensor:
    """Select the rows that a mixer must return."""
    return x if rows is None else x.index_select(0, rows)


def project_out(
    ops: Arithmetic[Any, L], mixed: Tensor, out: L, pack: Pack, rows: Tensor | None
) -> Tensor:
    """Apply a mixer's last linear layer to plain rows, which are these `rows` of the pack."""
    return ops.product(pack.note_noise(ops, ops.operand(mixed.contiguous()), rows), out)
