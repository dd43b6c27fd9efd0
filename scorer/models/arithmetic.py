"""The operations that the decoder is written in. Each number format and device implements them.

An *operand* is a batch of rows in whatever form the arithmetic's matrix product reads: float32,
two 16-bit halves, or int16 with scales. Each operation that feeds a product returns one, so that
it can convert its result in the same kernel. The residual stream is always float32.
"""

from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from pairscore.models.weights import Attention, Linear, Norm
from pairscore.plan.tree import Tree

Operand = TypeVar("Operand")
Prepared = TypeVar("Prepared")  # a linear layer in the form that the product reads
_Prepared_contra = TypeVar("_Prepared_contra", contravariant=True)


class TreeAttention(Protocol[Operand, _Prepared_contra]):
    """Attention over one tree, pack by pack. It keeps the keys and values that later packs need."""

    def begin(self, pack: slice) -> None:
        """Move on to the next run of nodes."""

    def project(self, x: Operand, layer: _Prepared_contra) -> Tensor:
        """The pack's queries, keys and values, written where `attend` wants them."""

    def attend(
        self, number: int, qkv: Tensor, attention: Attention, rows: Tensor | None
    ) -> Operand:
        """Norm, rotate and attend, for layer `number`. With `rows`, return only those rows."""


class Arithmetic(Protocol[Operand, Prepared]):
    name: str

    def prepare(self, linear: Linear) -> Prepared:
        """Convert a linear layer, once, at load time."""

    def recover(self, layer: Prepared) -> Linear:
        """Undo `prepare`, so that another arithmetic can be given the same weights."""

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Operand:
        """Add `delta` to the stream in place, and return the stream's norm, or else its copy."""

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        """The norm of each row, as plain rows of the same dtype."""

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        """As `add_norm`, but as plain rows of `dtype`, for the head."""

    def product(self, x: Operand, layer: Prepared) -> Tensor:
        """A layer with no activation, as plain contiguous rows."""

    def activate(self, x: Operand, layer: Prepared) -> Operand:
        """A layer with an activation, for the next product."""

    def attention(self, tree: Tree) -> TreeAttention[Operand, Prepared]:
        """A new, empty cache of keys and values."""

    def low_precision(self) -> "Arithmetic[Any, Any]":
        """The 16-bit arithmetic of the same device. Raises `NoLowPrecision`."""

    def widened(self) -> "Arithmetic[Any, Prepared] | None":
        """If this one stands in for float32 with less range: what takes over after an overflow."""
