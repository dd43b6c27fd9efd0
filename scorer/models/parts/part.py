"""What all parts share, and what a layer asks of its mixer and of its feed-forward part."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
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

        def linear(value: Any) -> Any:
            return None if value is None else convert(value)

        return _rebuilt(
            self, lambda name, value: (linear if name in self.linears else inner)(value)
        )

    def to(self, device: torch.device) -> Self:
        """Move the small tensors, such as the norms'. The linear layers stay where they are."""

        def moved(value: Any) -> Any:
            if isinstance(value, Tensor | Part):
                return value.to(device)
            if isinstance(value, tuple):
                return tuple(map(moved, value))
            return _rebuilt(value, lambda _, inner: moved(inner)) if is_dataclass(value) else value

        part: Self = _rebuilt(self, lambda name, old: old if name in self.linears else moved(old))
        return part


def _rebuilt(record: Any, change: Callable[[str, Any], Any]) -> Any:
    names = [field.name for field in fields(record)]
    return replace(record, **{name: change(name, getattr(record, name)) for name in names})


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
