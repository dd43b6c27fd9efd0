"""The decoder's operations on CPUs, on the numba kernels."""

import functools
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from pairscore.kernels import norm_cpu
from pairscore.kernels.attention_cpu import KeyValueStack
from pairscore.kernels.linear import Packed, linear, pack, pack_gated, unpack
from pairscore.models.arithmetic import Arithmetic, Operand, Prepared
from pairscore.models.base import NoLowPrecision
from pairscore.models.weights import Attention, Linear, Norm, Rotation
from pairscore.plan.tree import Tree


def _add_norm(stream: Tensor, delta: Tensor | None, norm: Norm | None) -> Tensor:
    if norm is None:
        return norm_cpu.add_norm(stream, delta, None, None, 0.0)
    return norm_cpu.add_norm(stream, delta, norm.gain, norm.shift, norm.eps)


class CpuArithmetic(Arithmetic[Operand, Prepared]):
    """What every number format on CPUs shares: all but the products is float32."""

    @abstractmethod
    def operand(self, x: Tensor) -> Operand:
        """Contiguous float32 rows, in the form that the product reads."""

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return _add_norm(x, None, norm)

    def finish(
        self, stream: Tensor, delta: Tensor | None, norm: Norm | None, dtype: torch.dtype
    ) -> Tensor:
        return _add_norm(stream, delta, norm).to(dtype)

    def attention(self, tree: Tree) -> "StackAttention[Operand, Prepared]":
        return StackAttention(self, tree)

    def recover(self, layer: Prepared) -> Linear:
        raise NoLowPrecision(f"the model already runs in {self.name}")

    def low_precision(self) -> Arithmetic[Any, Any]:
        raise NoLowPrecision(f"the model already runs in {self.name}")

    def widened(self) -> None:
        return None


class StackAttention(Generic[Operand, Prepared]):
    """Tree attention over a stack of keys and values, by depth, for each layer."""

    def __init__(self, arithmetic: CpuArithmetic[Operand, Prepared], tree: Tree) -> None:
        self._arithmetic, self._tree = arithmetic, tree
        self._levels = int(tree.depth.max(initial=0)) + 1
        self._table = functools.cache(functools.partial(Rotation.table, length=self._levels))
        self._stacks: dict[int, KeyValueStack] = {}

    def begin(self, pack: slice) -> None:
        self._depth = self._tree.depth[pack]

    def project(self, x: Operand, layer: Prepared) -> Tensor:
        return self._arithmetic.product(x, layer)

    def attend(
        self, number: int, qkv: Tensor, attention: Attention, rows: Tensor | None
    ) -> Operand:
        if attention.rotation:
            table, norms = self._table(attention.rotation), attention.norms
            gains = (norms.query_gain, norms.key_gain, norms.eps) if norms else (None, None, 0.0)
            norm_cpu.rotate(qkv, self._depth, table, attention.heads, attention.kv_heads, *gains)
        if number not in self._stacks:
            self._stacks[number] = KeyValueStack(attention.heads, attention.size, self._levels)
        wanted = np.full(len(qkv), rows is None)
        if rows is not None:
            wanted[rows.numpy()] = True
        mixed = self._stacks[number].attend(
            attention.split(qkv),
            self._depth,
            wanted,
            attention.scale,
            attention.window,
            attention.softcap,
        )
        mixed = mixed.flatten(1).contiguous()
        return self._arithmetic.operand(mixed if rows is None else mixed.index_select(0, rows))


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
