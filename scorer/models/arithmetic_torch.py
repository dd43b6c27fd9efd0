"""Runs the decoder's operations in plain torch: on Apple's GPUs, and on CUDA without Triton."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.base import NoLowPrecision
from pairscore.models.precision import name_of
from pairscore.models.weights import Linear, Norm

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "relu": functional.relu,
}


@dataclass(frozen=True)
class TorchLinear:
    weight: Tensor  # contiguous [outputs, inputs], or split: [outputs, 2 or 3 times the inputs]
    bias: Tensor | None
    activation: str | None
    gated: bool
    inputs: int
    scale: float = 1.0  # of a split weight


def activated(sums: Tensor, layer: TorchLinear) -> Tensor:
    """Apply the layer's activation, or its gated form, to the results of its product."""
    assert layer.activation is not None
    if not layer.gated:
        return ACTIVATIONS[layer.activation](sums)
    gates, values = sums.chunk(2, 1)
    return ACTIVATIONS[layer.activation](gates) * values


class TorchArithmetic(Arithmetic[Tensor, TorchLinear]):
    """Keeps weights, operands and the products' results in one dtype. Norms run in float32."""

    kernels = "torch"

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device, self.name = dtype, device, f"torch {name_of(dtype)}"

    def bytes_per_weight(self, stored: torch.dtype) -> float:
        return self.dtype.itemsize

    def prepare(self, linear: Linear, reuse: TorchLinear | None = None) -> TorchLinear:
        # A GPU's allocator hands the memory of `reuse` out again by itself.
        weight = linear.weight.to(self.device, self.dtype).contiguous()
        bias = None if linear.bias is None else linear.bias.to(self.device, self.dtype)
        return TorchLinear(weight, bias, linear.activation, linear.gated, weight.shape[1])

    def recover(self, layer: TorchLinear) -> Linear:
        return Linear(layer.weight, layer.bias, layer.activation, layer.gated)

    def operand(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
        return self.finish(stream, delta, norm, self.dtype)

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return self.finish(x, None, norm, x.dtype)

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        if delta is not None:
            stream += delta
        if norm is None:
            return stream.to(dtype, copy=True)
        x, width = stream.float(), stream.shape[1:]
        if norm.shift is None:
            return functional.rms_norm(x, width, norm.gain, norm.eps).to(dtype)
        return functional.layer_norm(x, width, norm.gain, norm.shift, norm.eps).to(dtype)

    def product(self, x: Tensor, layer: TorchLinear) -> Tensor:
        return functional.linear(x, layer.weight, layer.bias)

    def activate(self, x: Tensor, layer: TorchLinear) -> Tensor:
        return activated(self.product(x, layer), layer)

    def low_precision(self) -> Arithmetic[Any, Any]:
        if self.dtype != torch.float32:
            raise NoLowPrecision(f"the model already runs in {name_of(self.dtype)}")
        return self._in_float16()

    def _in_float16(self) -> "TorchArithmetic":
        return TorchArithmetic(torch.float16, self.device)

    def widened(self) -> "TorchArithmetic | None":
        return None
