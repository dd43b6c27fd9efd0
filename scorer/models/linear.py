"""Swaps inference-only linear layers into a network, in place of its own."""

import torch
from torch import Tensor, nn

from pairscore.kernels.linear import linear, pack
from pairscore.kernels.simd import HAS_AVX2
from pairscore.models import device as devices

# Sibling modules, where the first is a linear layer that feeds only the second.
_FEEDS = (
    ("c_fc", "act"),
    ("dense_h_to_4h", "act"),
    ("gate_proj", "act_fn"),
    ("dense", "intermediate_act_fn"),
)
_ACTIVATIONS = {
    "GELUActivation": "gelu",
    "NewGELUActivation": "gelu_tanh",
    "GELUTanh": "gelu_tanh",
    "SiLUActivation": "silu",
    "SiLU": "silu",
}


class LiveRows:
    """Names the rows whose final state is needed. Past the last attention, no other is computed."""

    def __init__(self) -> None:
        self.rows: Tensor | None = None
        self.total = 0

    def keep(self, rows: Tensor, total: int) -> None:
        self.rows, self.total = rows, total

    def keep_all(self) -> None:
        self.rows = None

    def spread(self, some: Tensor) -> Tensor:
        """Put the live rows back in their places, among rows of zeros."""
        assert self.rows is not None
        return some.new_zeros(self.total, *some.shape[1:]).index_copy_(0, self.rows, some)


class FastLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, live: LiveRows) -> None:
        super().__init__()
        self.live, self.shape = live, tuple(weight.shape)
        self.activation: str | None = None
        # Without AVX2, as on Apple's chips, the vendor's BLAS has better instructions than ours.
        packs = devices.backend(weight.device) == "numba" and HAS_AVX2
        self.packed = pack(weight, bias) if packs and weight.dtype == torch.float32 else None
        self._plain = () if self.packed else (weight, bias)

    def _multiply(self, x: Tensor) -> Tensor:
        if self.packed:
            return linear(x, self.packed, self.activation)
        return nn.functional.linear(x, *self._plain)

    def forward(self, x: Tensor) -> Tensor:
        live = self.live
        if live.rows is None or x.shape[:-1].numel() != live.total:
            return self._multiply(x)
        some = self._multiply(x.flatten(0, -2).index_select(0, live.rows))
        return live.spread(some).unflatten(0, x.shape[:-1])


def is_patched(module: nn.Module) -> bool:
    """Say whether hooks, or a `forward` of its own, may make it do other work than its class."""
    return bool("forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks)


def pack_linears(module: nn.Module) -> LiveRows:
    """Swap the module's linear layers, fusing the activations that follow them where possible."""
    live = LiveRows()
    # Only parents are listed, so that each original weight is freed as soon as it is packed.
    parents = [
        (path, m) for path, m in module.named_modules() if next(m.children(), None) is not None
    ]
    # peft's layers read their children's weights, so those children stay as they are.
    adapters = tuple(
        f"{path}." for path, m in parents if type(m).__module__.startswith("peft.tuners")
    )
    lists = [f"{path}." for path, m in parents if isinstance(m, nn.ModuleList | nn.ModuleDict)]
    for path, parent in parents:
        if f"{path}.".startswith(adapters):
            continue
        # A list within the list of layers may hold experts. Each sees its own tokens, in its own
        # order, so row numbers mean nothing to it.
        is_nested = sum(f"{path}.".startswith(above) for above in lists) > 1
        _swap_children(parent, LiveRows() if is_nested else live)
    return live


def _swap_children(parent: nn.Module, live: LiveRows) -> None:
    plain = {name: child for name, child in parent.named_children() if not is_patched(child)}
    for name, child in plain.items():
        if type(child) is nn.Linear:
            setattr(parent, name, FastLinear(child.weight, child.bias, live))
        elif type(child).__name__ == "Conv1D":  # GPT-2's linear layer, stored transposed
            weight = child.get_parameter("weight").T
            setattr(parent, name, FastLinear(weight, child.get_parameter("bias"), live))
    for first, second in _FEEDS:
        layer, kind = getattr(parent, first, None), type(plain.get(second)).__name__
        if isinstance(layer, FastLinear) and kind in _ACTIVATIONS:
            if layer.packed:
                layer.activation = _ACTIVATIONS[kind]
                setattr(parent, second, nn.Identity())
            elif kind == "NewGELUActivation":  # eight element-wise passes become one
                setattr(parent, second, nn.GELU("tanh"))
