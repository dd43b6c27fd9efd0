"""The operations that the decoder is written in. Each number format and device implements them.

An *operand* is a batch of rows in whatever form the arithmetic's matrix product reads: float32,
two 16-bit halves, or int16 with scales. Each operation that feeds a product returns one, so that
it can convert its result in the same kernel. The residual stream is always float32.
"""

from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from pairscore.models.weights import Linear, Norm

Operand = TypeVar("Operand")
Prepared = TypeVar("Prepared")  # a linear layer in the form that the product reads


class Arithmetic(Protocol[Operand, Prepared]):
    name: str
    kernels: str  # whose run between the products: numba, triton or torch
    device: torch.device

    def prepare(self, linear: Linear) -> Prepared:
        """Convert a linear layer, once, at load time."""

    def recover(self, layer: Prepared) -> Linear:
        """Undo `prepare`, so that another arithmetic can be given the same weights."""

    def operand(self, x: Tensor) -> Operand:
        """Convert contiguous rows, of float32 or of the products' dtype."""

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Operand:
        """Add `delta` to the stream in place, and return the stream's norm, or else its copy."""

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        """Return the norm of each row, as plain rows of the same dtype."""

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        """Do as `add_norm`, but return plain rows of `dtype`."""

    def product(self, x: Operand, layer: Prepared) -> Tensor:
        """Apply a layer with no activation, and return plain contiguous rows."""

    def activate(self, x: Operand, layer: Prepared) -> Operand:
        """Apply a layer with an activation, for the next product."""

    def low_precision(self) -> "Arithmetic[Any, Any]":
        """Return the 16-bit arithmetic of the same device, or raise `NoLowPrecision`."""

    def widened(self) -> "Arithmetic[Any, Prepared] | None":
        """Return what takes over after an overflow, if this one has less range than float32."""
