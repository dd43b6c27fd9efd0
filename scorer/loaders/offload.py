"""Loads the layers of a model that runs its own modules, or has accelerate offload them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pairscore.loaders.allowance import Allowance
from pairscore.models.base import Placement
from pairscore.models.streaming_plan import conversion_nodes, reserve
from pairscore.models.streaming_tensor import Mapped, loaded, replace_weights


class _Weights(Mapping[str, Tensor]):
    """Reads a layer's weights from the checkpoint, each time that accelerate asks for them."""

    def __init__(self, layer: nn.Module) -> None:
        self._weights = dict(layer.named_parameters(remove_duplicate=False))

    def __getitem__(self, name: str) -> Tensor:
        return loaded(self._weights[name]).contiguous()

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the members of the outermost lists of modules."""
    for child in module.children():
        is_layer = isinstance(module, nn.ModuleList) and not isinstance(child, nn.ModuleList)
        yield from [child] if is_layer else _layers(child)


def _size(module: nn.Module) -> int:
    """Count the bytes that are still in the checkpoint."""
    return sum(weight.nbytes for weight in module.parameters() if isinstance(weight, Mapped))


def _load(module: nn.Module) -> None:
    replace_weights(module, lambda x: loaded(x).contiguous() if isinstance(x, Mapped) else x)


def place(module: Any, allowance: Allowance, name: str, tokens: int) -> Placement:
    """Load as many layers as fit, and have the rest loaded for each batch."""
    device, total = module.device, _size(module)
    # Layers that share weights, as Zamba's do, stay mapped: offloading one would empty the others.
    uses = Counter(weight for _, weight in module.named_parameters(remove_duplicate=False))
    layers = [x for x in _layers(module) if all(uses[weight] == 1 for weight in x.parameters())]
    sizes = [_size(layer) for layer in layers]
    # The largest weight is the head as a rule, and its kernels keep a copy of their own.
    largest = max(weight.nbytes for weight in module.parameters())
    width = max(
        (x.embedding_dim for x in module.modules() if isinstance(x, nn.Embedding)), default=0
    )
    working = reserve(device) + min(32 * 4 * width * tokens, allowance.room // 4)
    whole = total + largest + working
    if whole <= allowance.room:
        _load(module)
        return Placement(len(layers), 0, False, allowance.taken + whole, allowance.total)

    # A layer that is read may exist twice, as stored and as converted. What lies outside the
    # layers, such as the embeddings and the head, stays mapped, and is read as it is used.
    needed = working + 2 * max(sizes, default=0)
    if needed > allowance.room:
        raise allowance.refusal(name, min(needed, whole))
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    if module.config.model_type == "rwkv":  # it would divide weights in place, against overflow
        module.config.rescale_every = 0
    streamed = 0
    for layer, size in zip(layers, sizes, strict=True):
        if needed + size <= allowance.room:
            _load(layer)
            needed += size
            continue
        hook = AlignDevicesHook(
            device, offload=True, weights_map=_Weights(layer), place_submodules=True
        )
        replace_weights(layer, lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"))
        add_hook_to_module(layer, hook)
        streamed += 1
    overhead = conversion_nodes(device) * streamed // max(1, len(layers))
    memory = allowance.taken + needed
    return Placement(len(layers), streamed, True, memory, allowance.total, overhead)
