"""The decoder's operations on CPUs, on the numba kernels."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pairscore.kernels import norm_cpu
from pairscore.kernels.linear import Packed, linear, pack, pack_gated, unpack
from pairscore.models.arithmetic import Arithmetic, Operand, Prepared
from pairscore.models.base import NoLowPrecision
from pairscore.models.weights import Linear, Norm


def _add_norm(stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
    if norm is None:
        return norm_cpu.add_norm(stream, delta, None, None, 0.0)
    return norm_cpu.add_norm(stream, delta, norm.gain, norm.shift, norm.eps)


class CpuArithmetic(Arithmetic[Operand, Prepared]):
    """What every number format on CPUs shares: all but the products is float32."""

    kernels, device = "numba", torch.device("cpu")

    @abstractmethod
    def operand(self, x: Tensor) -> Operand:
        """Contiguous float32 rows, in the form that the product reads."""

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return _add_norm(x, None, norm)

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        return _add_norm(stream, delta, norm).to(dtype)

    def recover(self, layer: Prepared) -> Linear:
        raise NoLowPrecision(f"the model already runs in {self.name}")

    def low_precision(self) -> Arithmetic[Any, Any]:
        raise NoLowPrecision(f"the model already runs in {self.name}")

    def widened(self) -> None:
        return None


@dataclass(frozen=True)
class PackedLinear:
    packed: Packed
    activation: str | None


class Float32Arithmetic(CpuArithmetic[Tensor, PackedLinear]):
    name = "float32"

    def prepare(self, linear: Linear) -> PackedLinear:
        packed = (pack_gated if linear.gated else pack)(linear.weight, linear.bias)
        return PackedLinear(packed, linear.activation)

    def recover(self, layer: PackedLinear) -> Linear:
        return Linear(*unpack(layer.packed), layer.activation, layer.packed.gated)

    def operand(self, x: Tensor) -> Tensor:
        return x

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
        return _add_norm(stream, delta, norm)

    def product(self, x: Tensor, layer: PackedLinear) -> Tensor:
        return linear(x, layer.packed)

    def activate(self, x: Tensor, layer: PackedLinear) -> Tensor:
        return linear(x, layer.packed, layer.activation)

    def low_precision(self) -> Arithmetic[Any, Any]:
        from pairscore.models.arithmetic_int16 import Int16Arithmetic  # which builds on this file

        return Int16Arithmetic()
