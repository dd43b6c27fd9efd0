"""Runs the decoder's operations on CPUs: numba's kernels, around our products or torch's."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.kernels import norm_cpu
from pairscore.kernels.linear import Packed, linear, pack, unpack
from pairscore.models import kernel_choice
from pairscore.models.arithmetic import Arithmetic, Operand, Prepared
from pairscore.models.arithmetic_torch import TorchLinear, activated
from pairscore.models.base import NoLowPrecision
from pairscore.models.precision import name_of
from pairscore.models.weights import Linear, Norm


def _add_norm(stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
    if norm is None:
        return norm_cpu.add_norm(stream, delta, None, None, 0.0)
    return norm_cpu.add_norm(stream, delta, norm.gain, norm.shift, norm.eps)


class CpuArithmetic(Arithmetic[Operand, Prepared]):
    """Holds what every number format on CPUs shares: all but the products is float32."""

    kernels, device = "numba", torch.device("cpu")
    dtype = torch.float32  # of the weights

    @abstractmethod
    def operand(self, x: Tensor) -> Operand:
        """Convert contiguous float32 rows to the form that the product reads."""

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return _add_norm(x, None, norm)

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        return _add_norm(stream, delta, norm).to(dtype)

    def low_precision(self) -> Arithmetic[Any, Any]:
        from pairscore.models.arithmetic_int16 import Int16Arithmetic  # which builds on this file

        if self.dtype != torch.float32:
            raise NoLowPrecision(f"the model already runs in {name_of(self.dtype)}")
        return Int16Arithmetic()

    def widened(self) -> None:
        return None


@dataclass(frozen=True)
class PackedLinear:
    packed: Packed
    activation: str | None


class Float32Arithmetic(CpuArithmetic[Tensor, PackedLinear]):
    """Multiplies on our own tile, with the bias and the activation fused."""

    name = "float32"

    def bytes_per_weight(self, stored: torch.dtype) -> float:
        return 4

    def prepare(self, linear: Linear, reuse: PackedLinear | None = None) -> PackedLinear:
        old = reuse.packed if reuse else None
        packed = pack(linear.weight, linear.bias, linear.gated, reuse=old)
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


class BlasArithmetic(CpuArithmetic[Tensor, TorchLinear]):
    """Multiplies in torch, with weights of `dtype`.

    Most CPUs are slow at 16-bit floats. On those, each weight is widened for its own product.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.name = dtype, f"torch {name_of(dtype)}"
        self._multiplies_in = kernel_choice.cpu_multiplies_in(dtype)

    def bytes_per_weight(self, stored: torch.dtype) -> float:
        return self.dtype.itemsize

    def prepare(self, linear: Linear, reuse: TorchLinear | None = None) -> TorchLinear:
        # Always a copy: the model's own weight must not be overwritten as a later `reuse`.
        shape = linear.weight.shape
        if reuse and reuse.weight.shape == shape:
            weight = reuse.weight
        else:
            weight = torch.empty(shape, dtype=self.dtype, device=self.device)
        with torch.inference_mode():
            weight.copy_(linear.weight)
        bias = None if linear.bias is None else linear.bias.detach().to(self._multiplies_in)
        return TorchLinear(weight, bias, linear.activation, linear.gated, shape[1])

    def recover(self, layer: TorchLinear) -> Linear:
        return Linear(layer.weight, layer.bias, layer.activation, layer.gated)

    def operand(self, x: Tensor) -> Tensor:
        return x.to(self._multiplies_in)

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
        return self.operand(_add_norm(stream, delta, norm))

    def product(self, x: Tensor, layer: TorchLinear) -> Tensor:
        return functional.linear(x, layer.weight.to(self._multiplies_in), layer.bias).float()

    def activate(self, x: Tensor, layer: TorchLinear) -> Tensor:
        return self.operand(activated(self.product(x, layer), layer))
