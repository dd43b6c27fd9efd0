"""Reads single weights out of transformers' modules.

A matrix is only viewed, sliced and joined, so one that is mapped from a checkpoint stays there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import torch
from torch import Tensor, nn

from pairscore.loaders.families.table import Family
from pairscore.models.weights import Linear, Norm


def matrix(module: nn.Module, name: str = "weight") -> Tensor:
    weight: Tensor = getattr(module, name)
    return weight.detach()


def find(module: Any, place: str | None) -> Any:
    """Return what a module has at one of a `Family`'s places, or None."""
    for path in () if place is None else place.split("|"):
        found = module
        for name in filter(None, path.split(".")):
            found = getattr(found, name, None)
        if found is not None:
            return found
    return None


@overload
def small(tensor: Tensor) -> Tensor: ...
@overload
def small(tensor: None) -> None: ...
def small(tensor: Tensor | None) -> Tensor | None:
    """Copy a tensor that no arithmetic converts, such as a gain, in float32."""
    return None if tensor is None else tensor.detach().float().clone()


def joined(linears: Sequence[Linear]) -> Linear:
    """Make one linear layer of several that read the same input."""
    if len(linears) == 1:
        return linears[0]
    biases = [linear.bias for linear in linears if linear.bias is not None]
    weight = torch.cat([linear.weight for linear in linears])
    return Linear(weight, torch.cat(biases) if biases else None)


def outputs(linear: Linear, rows: slice) -> Linear:
    return Linear(linear.weight[rows], None if linear.bias is None else linear.bias[rows])


def by_kind(linear: Linear, sizes: Sequence[int]) -> list[list[Linear]]:
    """Sort out the outputs of a layer that gives runs of these sizes, for head after head."""
    period = sum(sizes)
    firsts = [range(sum(sizes[:kind]), len(linear.weight), period) for kind in range(len(sizes))]
    return [
        [outputs(linear, slice(first, first + size)) for first in places]
        for places, size in zip(firsts, sizes, strict=True)
    ]


@dataclass(frozen=True)
class Source:
    """Holds what every part of one model is read with."""

    stack: Any  # the module that holds the layers
    family: Family

    @property
    def config(self) -> Any:
        return self.stack.config

    def linear(self, module: Any, place: str) -> Linear:
        part = find(module, place)
        weight = matrix(part)
        if hasattr(part, "nf"):  # GPT-2's linear layer, Conv1D, is stored transposed
            weight = weight.T
        return Linear(weight, None if part.bias is None else part.bias.detach())

    def linears(self, module: Any, *places: str) -> Linear:
        return joined([self.linear(module, place) for place in places])

    def norm(self, module: Any, place: str | None) -> Norm | None:
        part = find(module, place)
        if part is None:
            return None
        shift = small(part.bias) if isinstance(part, nn.LayerNorm) else None
        return Norm(small(part.weight) + self.family.gain_offset, shift, eps_of(part))

    def required_norm(self, module: Any, place: str) -> Norm:
        if (norm := self.norm(module, place)) is None:
            raise NotImplementedError(f"it has no norm {place}")
        return norm


def eps_of(norm: nn.Module) -> float:
    return float(find(norm, "eps|variance_epsilon"))
