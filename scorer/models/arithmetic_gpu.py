"""The decoder's operations on CUDA devices: cuBLAS for the products, and Triton for the rest."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pairscore.kernels import rows_triton
from pairscore.kernels.rows_triton import Format
from pairscore.models import split
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.base import NoLowPrecision
from pairscore.models.kernel_choice import is_right_and_faster
from pairscore.models.weights import Linear, Norm


@dataclass(frozen=True)
class DeviceLinear:
    weight: Tensor  # contiguous [outputs, inputs], or split: [outputs, 2 or 3 times the inputs]
    bias: Tensor | None
    activation: str | None
    gated: bool
    inputs: int
    scale: float = 1.0  # of a split weight


def _add_norm(stream: Tensor, delta: Tensor | None, norm: Norm | None, form: Format) -> Tensor:
    if norm is None:
        return rows_triton.add_norm(stream, delta, None, None, 0.0, form)
    return rows_triton.add_norm(stream, delta, norm.gain, norm.shift, norm.eps, form)


class GpuArithmetic(Arithmetic[Tensor, DeviceLinear]):
    """Weights, operands and the products' results, all in one dtype."""

    kernels = "triton"

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device  # `dtype` is that of the products' results
        self.name, self.form = str(dtype).removeprefix("torch."), Format(dtype)

    def prepare(self, linear: Linear) -> DeviceLinear:
        weight = linear.weight.to(self.dtype).contiguous()
        bias = None if linear.bias is None else linear.bias.to(self.dtype)
        return DeviceLinear(weight, bias, linear.activation, linear.gated, weight.shape[1])

    def recover(self, layer: DeviceLinear) -> Linear:
        return Linear(layer.weight, layer.bias, layer.activation, layer.gated)

    def operand(self, x: Tensor) -> Tensor:
        return x if self.form == Format(x.dtype) else self.add_norm(x, None, None)

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
        return _add_norm(stream, delta, norm, self.form)

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return _add_norm(x, None, norm, Format(x.dtype))

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        return _add_norm(stream, delta, norm, Format(dtype))

    def product(self, x: Tensor, layer: DeviceLinear, out: Tensor | None = None) -> Tensor:
        if layer.bias is None:
            return torch.mm(x, layer.weight.T, out=out)
        return torch.addmm(layer.bias, x, layer.weight.T, out=out)

    def activate(self, x: Tensor, layer: DeviceLinear) -> Tensor:
        assert layer.activation is not None
        in_cublas = x.is_cuda and self.dtype != torch.float32 and layer.activation == "gelu_tanh"
        if in_cublas and layer.bias is not None and not layer.gated:
            return torch._addmm_activation(layer.bias, x, layer.weight.T, use_gelu=True)
        sums = self.product(x, layer)
        return rows_triton.activation(sums, layer.activation, layer.gated, self.form)

    def low_precision(self) -> "GpuArithmetic":
        if self.dtype != torch.float32:
            raise NoLowPrecision(f"the model already runs in {self.name}")
        return GpuArithmetic(torch.float16, self.device)

    def widened(self) -> "GpuArithmetic | None":
        return None


def _joined(layer: DeviceLinear) -> Tensor:
    return split.joined(layer.weight, layer.scale, layer.inputs)


class SplitArithmetic(GpuArithmetic):
    """Runs float32 on tensor cores, as `models.split` describes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(torch.float32, device)
        self.name, self.form = "split float32", Format(torch.float16, split=True)

    def prepare(self, linear: Linear) -> DeviceLinear:
        weight, scale = split.float16_weight(linear.weight, split=True)
        bias = None if linear.bias is None else linear.bias.float()
        inputs = linear.weight.shape[1]
        return DeviceLinear(weight, bias, linear.activation, linear.gated, inputs, scale)

    def recover(self, layer: DeviceLinear) -> Linear:
        return Linear(_joined(layer), layer.bias, layer.activation, layer.gated)

    def product(self, x: Tensor, layer: DeviceLinear, out: Tensor | None = None) -> Tensor:
        x, weight = x[:, : layer.weight.shape[1]], layer.weight.T
        bias, shape = layer.bias, (len(x), len(layer.weight))
        # Only `addmm` takes a scale. It would hand the bias of a single row to cuBLASLt, which
        # wants it in float16. With beta 0 it reads none, so any tensor will do.
        if bias is not None and len(x) > 1:
            beta, start = 1, bias.expand(shape)
        else:
            beta, start = 0, x.new_empty(shape[1], dtype=self.dtype).expand(shape)
        options: dict[str, Any] = {"beta": beta, "alpha": layer.scale, "out": out}
        if x.is_cuda:
            sums = torch.addmm(start, x, weight, out_dtype=torch.float32, **options)
        else:  # under Triton's interpreter: on CPUs torch has no `out_dtype`
            sums = torch.addmm(start, x.float(), weight.float(), **options)
        return sums if beta or bias is None else sums.add_(bias)

    def widened(self) -> GpuArithmetic:
        return _JoinedArithmetic(torch.float32, self.device)

    def pays(self) -> bool:
        """Whether its product has float32's accuracy on this device, and is faster."""
        rows = 4096 if self.device.type == "cuda" else 8
        random = torch.Generator().manual_seed(0)
        x = torch.randn(rows, 1024, generator=random).to(self.device)
        weight = (torch.randn(rows, 1024, generator=random) / 32).to(self.device)
        layer = self.prepare(Linear(weight))
        return is_right_and_faster(
            ("split product",),
            lambda: self.product(self.add_norm(x, None, None), layer),
            lambda: x @ weight.T,
            2e-4,  # on sums near 1. Without the low halves, the largest error is ten times that
            self.device,
        )


class _JoinedArithmetic(GpuArithmetic):
    """Plain float32 on split weights. Each is joined for its product, so no second copy is held."""

    def product(self, x: Tensor, layer: DeviceLinear, out: Tensor | None = None) -> Tensor:
        return super().product(x, replace(layer, weight=_joined(layer)), out)
