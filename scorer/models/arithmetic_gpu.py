"""Runs the decoder's operations on CUDA devices: products in cuBLAS, and the rest in Triton."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pairscore.kernels import rows_triton
from pairscore.kernels.rows_triton import Format
from pairscore.models import kernel_choice, split
from pairscore.models.arithmetic_torch import TorchArithmetic, TorchLinear
from pairscore.models.precision import name_of
from pairscore.models.weights import Linear, Norm


def _add_norm(stream: Tensor, delta: Tensor | None, norm: Norm | None, form: Format) -> Tensor:
    if norm is None:
        return rows_triton.add_norm(stream, delta, None, None, 0.0, form)
    return rows_triton.add_norm(stream, delta, norm.gain, norm.shift, norm.eps, form)


class GpuArithmetic(TorchArithmetic):
    """Fuses each step between two products into one kernel, which writes the next operand."""

    kernels = "triton"

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(dtype, device)
        self.name, self.form = name_of(dtype), Format(dtype)

    def operand(self, x: Tensor) -> Tensor:
        return x if self.form == Format(x.dtype) else self.add_norm(x, None, None)

    def add_norm(self, stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
        return _add_norm(stream, delta, norm, self.form)

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        return _add_norm(stream, delta, norm, Format(dtype))

    def activate(self, x: Tensor, layer: TorchLinear) -> Tensor:
        assert layer.activation is not None
        in_cublas = x.is_cuda and self.dtype != torch.float32 and layer.activation == "gelu_tanh"
        if in_cublas and layer.bias is not None and not layer.gated:
            return torch._addmm_activation(layer.bias, x, layer.weight.T, use_gelu=True)
        sums = self.product(x, layer)
        return rows_triton.activation(sums, layer.activation, layer.gated, self.form)

    def _in_float16(self) -> "GpuArithmetic":
        return GpuArithmetic(torch.float16, self.device)


def _joined(layer: TorchLinear) -> Tensor:
    return split.joined(layer.weight, layer.scale, layer.inputs)


class SplitArithmetic(GpuArithmetic):
    """Runs float32 on tensor cores, as `models.split` describes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(torch.float32, device)
        self.name, self.form = "split float32", Format(torch.float16, split=True)

    def bytes_per_weight(self, stored: torch.dtype) -> float:
        return 4 if stored.itemsize <= 2 else 6

    def prepare(self, linear: Linear, reuse: TorchLinear | None = None) -> TorchLinear:
        weight, scale = split.float16_weight(linear.weight.to(self.device), split=True)
        bias = None if linear.bias is None else linear.bias.to(self.device, torch.float32)
        inputs = linear.weight.shape[1]
        return TorchLinear(weight, bias, linear.activation, linear.gated, inputs, scale)

    def recover(self, layer: TorchLinear) -> Linear:
        return Linear(_joined(layer), layer.bias, layer.activation, layer.gated)

    def product(self, x: Tensor, layer: TorchLinear) -> Tensor:
        x, weight = x[:, : layer.weight.shape[1]], layer.weight.T
        bias, shape = layer.bias, (len(x), len(layer.weight))
        # Only `addmm` takes a scale. It would hand the bias of a single row to cuBLASLt, which
        # wants it in float16. With beta 0 it reads none, so any tensor will do.
        if bias is not None and len(x) > 1:
            beta, start = 1, bias.expand(shape)
        else:
            beta, start = 0, x.new_empty(shape[1], dtype=self.dtype).expand(shape)
        options: dict[str, Any] = {"beta": beta, "alpha": layer.scale}
        if x.is_cuda:
            sums = torch.addmm(start, x, weight, out_dtype=torch.float32, **options)
        else:  # under Triton's interpreter: on CPUs torch has no `out_dtype`
            sums = torch.addmm(start, x.float(), weight.float(), **options)
        return sums if beta or bias is None else sums.add_(bias)

    def widened(self) -> GpuArithmetic:
        return _JoinedArithmetic(torch.float32, self.device)

    def pays(self) -> bool:
        """Say whether its product has float32's accuracy on this device, and is faster."""
        rows = kernel_choice.trial_rows(self.device)
        random = torch.Generator().manual_seed(0)
        x = torch.randn(rows, 1024, generator=random).to(self.device)
        weight = (torch.randn(rows, 1024, generator=random) / 32).to(self.device)
        layer = self.prepare(Linear(weight))
        return kernel_choice.is_right_and_faster(
            ("split product",),
            lambda: self.product(self.add_norm(x, None, None), layer),
            lambda: x @ weight.T,
            2e-4,  # on sums near 1. Without the low halves, the largest error is ten times that
            self.device,
        )


class _JoinedArithmetic(GpuArithmetic):
    """Runs plain float32 on split weights. It joins each for its product, and holds no copy."""

    def product(self, x: Tensor, layer: TorchLinear) -> Tensor:
        return super().product(x, replace(layer, weight=_joined(layer)))
