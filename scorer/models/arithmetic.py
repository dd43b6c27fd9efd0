"""Defines the operations that the decoder is written in, which each number format implements.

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
    name: str  # differs between any two of one device, as the probe's verdicts are kept under it
    kernels: str  # whose run between the products: numba, triton or torch
    device: torch.device
    dtype: torch.dtype  # whose precision the products have

    def bytes_per_weight(self, stored: torch.dtype) -> float:
        """Return the size of a prepared weight, for a checkpoint that stores it in this dtype."""

    def prepare(self, linear: Linear, reuse: Prepared | None = None) -> Prepared:
        """Convert a linear layer of any dtype. It may overwrite `reuse`, a layer that is done."""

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

    def noise(self, x: Operand) -> Tensor | None:
        """Give each row a number proportional to the variance of its rounding, if that is known."""
        return None

    def low_precision(self) -> "Arithmetic[Any, Any]":
        """Return the 16-bit arithmetic of the same device, or raise `NoLowPrecision`."""

    def widened(self) -> "Arithmetic[Any, Prepared] | None":
        """Return what takes over after an overflow, if this one has less range than float32."""
