"""Swaps inference-only linear layers into a network, in place of its own."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pairscore.kernels.linear import linear, pack, unpack
from pairscore.models.kernel_choice import uses_tile

_ACTIVATIONS = {
    "GELUActivation": "gelu",
    "NewGELUActivation": "gelu_tanh",
    "GELUTanh": "gelu_tanh",
    "SiLUActivation": "silu",
    "SiLU": "silu",
}
# Siblings in transformers' models, where the second is the activation of the first.
_FEEDS = (
    ("c_fc", "act"),
    ("dense_h_to_4h", "act"),
    ("gate_proj", "act_fn"),
    ("dense", "intermediate_act_fn"),
)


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
    """Stands in for `nn.Linear`, or for GPT-2's `Conv1D`, which stores its weight transposed."""

    def __init__(self, layer: Any, live: LiveRows) -> None:
        super().__init__()
        self.live, self._transposed = live, not isinstance(layer, nn.Linear)
        weight = layer.weight.detach().T if self._transposed else layer.weight.detach()
        self.out_features, self.in_features = weight.shape
        self.bias = None if layer.bias is None else layer.bias.detach()
        self.activation: str | None = None
        packs = weight.dtype == torch.float32 and uses_tile(weight.device)
        self.packed = pack(weight, self.bias) if packs else None
        self._unpacked: Tensor = weight.new_empty(0) if self.packed else weight

    @functools.cached_property
    def weight(self) -> Tensor:
        """Give the weight to a model that reads it. Only then is a packed one held twice."""
        weight = unpack(self.packed)[0] if self.packed else self._unpacked
        return weight.T if self._transposed else weight

    def _multiply(self, x: Tensor) -> Tensor:
        if self.packed:
            return linear(x, self.packed, self.activation)
        return nn.functional.linear(x, self._unpacked, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        live = self.live
        if live.rows is None or x.shape[:-1].numel() != live.total:
            return self._multiply(x)
        some = self._multiply(x.flatten(0, -2).index_select(0, live.rows))
        return live.spread(some).unflatten(0, x.shape[:-1])


def is_patched(module: nn.Module) -> bool:
    """Say whether hooks, or a `forward` of its own, may make it do other work than its class."""
    return bool("forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks)


@contextlib.contextmanager
def direct_feeds(module: nn.Module) -> Iterator[set[nn.Module]]:
    """Collect the activations that, in this block, are only ever given their linear layer's output.

    Only those can be fused. Some models clamp or scale in between, which a probe might not notice.
    """
    direct: set[nn.Module] = set()
    indirect: set[nn.Module] = set()
    latest: dict[nn.Module, Tensor] = {}

    def after(activation: nn.Module, _layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        latest[activation] = output

    def before(activation: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        (direct if inputs[0] is latest.pop(activation, None) else indirect).add(activation)

    with contextlib.ExitStack() as hooks:
        for parent in module.modules():
            children = dict(parent.named_children())
            for first, second in _FEEDS:
                if first in children and type(children.get(second)).__name__ in _ACTIVATIONS:
                    remember = functools.partial(after, children[second])
                    hooks.enter_context(children[first].register_forward_hook(remember))
                    hooks.enter_context(children[second].register_forward_pre_hook(before))
        yield direct
    direct -= indirect


def pack_linears(
    module: nn.Module, fusable: Collection[nn.Module] = (), spared: nn.Module | None = None
) -> LiveRows:
    """Swap the module's linear layers, all but `spared`, and fuse these of `direct_feeds`."""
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
        for name, child in list(parent.named_children()):
            if child is not spared and _is_plain_linear(child):
                setattr(parent, name, FastLinear(child, LiveRows() if is_nested else live))
        _fuse(parent, fusable)
    return live


def _is_plain_linear(layer: Any) -> bool:
    is_linear = type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"
    return is_linear and type(layer.weight) is nn.Parameter and not is_patched(layer)


def _fuse(parent: nn.Module, fusable: Collection[nn.Module]) -> None:
    children = dict(parent.named_children())
    for first, second in _FEEDS:
        layer, activation = children.get(first), children.get(second)
        if activation is None or activation not in fusable or is_patched(activation):
            continue
        if isinstance(layer, FastLinear):
            kind = type(activation).__name__
            if layer.packed:
                layer.activation = _ACTIVATIONS[kind]
                setattr(parent, second, nn.Identity())
            elif kind == "NewGELUActivation":  # eight element-wise passes become one
                setattr(parent, second, nn.GELU("tanh"))
