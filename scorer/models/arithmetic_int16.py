"""Runs the decoder's operations on CPUs with int16 products."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pairscore.kernels import linear_int16
from pairscore.kernels.linear_int16 import Int16Layer
from pairscore.kernels.quantize import Int16Rows, quantize, spans
from pairscore.kernels.simd_int16 import INSTRUCTIONS, SPAN
from pairscore.models.arithmetic_cpu import CpuArithmetic
from pairscore.models.base import NoLowPrecision
from pairscore.models.weights import Linear, Norm


def require_int16() -> None:
    if not INSTRUCTIONS:
        raise NoLowPrecision("this CPU has neither AVX2 nor AVX-512")


@dataclass(frozen=True)
class Int16Linear:
    packed: Int16Layer
    activation: str | None


class Int16Arithmetic(CpuArithmetic[Int16Rows, Int16Linear]):
    name, dtype = "int16", torch.int16

    def __init__(self) -> None:
        require_int16()

    def bytes_per_weight(self, stored: torch.dtype) -> float:
        return 2 + 4 / SPAN

    def prepare(self, linear: Linear, reuse: Int16Linear | None = None) -> Int16Linear:
        old = reuse.packed if reuse else None
        packed = linear_int16.pack(linear.weight, linear.bias, linear.gated, old)
        return Int16Linear(packed, linear.activation)

    def recover(self, layer: Int16Linear) -> Linear:
        raise NoLowPrecision("the model already runs in int16")

    def operand(self, x: Tensor) -> Int16Rows:
        return quantize(x)

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Int16Rows:
        if norm is None:
            return quantize(stream, delta)
        return quantize(stream, delta, norm.gain, norm.shift, norm.eps)

    def noise(self, x: Int16Rows) -> Tensor:
        return torch.from_numpy(x.scales).view(x.rows, spans(x.width)).square().mean(1)

    def product(self, x: Int16Rows, layer: Int16Linear) -> Tensor:
        return linear_int16.product(x, layer.packed)

    def activate(self, x: Int16Rows, layer: Int16Linear) -> Int16Rows:
        assert layer.activation is not None
        return linear_int16.activated(x, layer.packed, layer.activation)
