"""Decides which of a model's weights stay in a device's memory, and which are streamed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.layer import Layer
from pairscore.models.streaming_tensor import Mapped
from pairscore.models.weights import Linear

# Bytes for all that is not the model: compiled kernels, chunks of text, results, a head's logits,
# and on a CPU the freed memory that the allocator does not give back.
_RESERVE = {"cpu": 650_000_000}
_GPU_RESERVE = 1_000_000_000
# Converting a weight takes as long as this many nodes' work with it. A GPU copies while it works.
_NODES_A_THREAD, _GPU_NODES = 50, 4000
_WANTED_SPAN = 50  # times that number of nodes are given room before any layer is kept


def reserve(device: torch.device) -> int:
    return _RESERVE.get(device.type, _GPU_RESERVE)


def conversion_nodes(device: torch.device) -> int:
    return _NODES_A_THREAD * torch.get_num_threads() if device.type == "cpu" else _GPU_NODES


def linears(layer: Layer[Any]) -> list[Any]:
    """List a layer's linear layers, always in the same order."""
    found: list[Any] = []
    layer.converted(found.append)
    return found


def _stored_dtype(weight: Tensor) -> torch.dtype:
    return getattr(weight, "stored_dtype", weight.dtype)


def _expansion(weight: Tensor) -> int:
    """Count the bytes a weight that reading takes: none if it is used as it lies in the file."""
    if not isinstance(weight, Mapped):
        return 0
    if weight.is_expanded:
        return 12  # dequantizers keep a few float32 copies at once
    return weight.stored_dtype.itemsize if len(weight.files) > 1 else 0


def _head_bytes(head: Tensor, arithmetic: Arithmetic[Any, Any]) -> float:
    """Count a resident head's bytes a weight."""
    if arithmetic.device.type == "cuda":  # it keeps two forms, of which one may be split
        return 10 if arithmetic.name.endswith("float32") else 4
    if arithmetic.name == "int16":
        return arithmetic.bytes_per_weight(_stored_dtype(head))
    return 8 if _expansion(head) else 4  # an expanded one exists twice while it is packed


@dataclass(frozen=True)
class Needs:
    """Holds the bytes that each part of a run takes."""

    layers: list[int]
    head: int
    embedding: int  # if everything is resident. A CPU always reads it from the file
    working: int  # one pack's activations, one matrix being read, and the reserve
    buffers: int  # for the layers being streamed
    node: int  # of the residual stream
    level: int  # of one layer's keys and values, for each token of the longest text
    tokens: int  # in a pack
    conversion_nodes: int

    @property
    def resident(self) -> int:
        return sum(self.layers) + self.head + self.embedding + self.working

    @property
    def least(self) -> int:
        return min(self.resident, self.working + self.buffers + 2 * self.tokens * self.node)


def needs_of(
    layers: list[Layer[Linear]],
    embedding: Tensor,
    head: Tensor,
    arithmetic: Arithmetic[Any, Any],
    tokens: int,
) -> Needs:
    """Estimate from the weights' shapes. Nothing is read."""
    device, width = arithmetic.device, embedding.shape[1]
    on_cpu = device.type == "cpu"
    weights = [[linear.weight for linear in linears(layer)] for layer in layers]
    every = [weight for layer in weights for weight in layer]

    def prepared(weight: Tensor) -> int:
        return int(weight.numel() * arithmetic.bytes_per_weight(_stored_dtype(weight)))

    sizes = [sum(map(prepared, layer)) for layer in weights]
    activations = 4 * tokens * max(16 * width, *(2 * sum(weight.shape) for weight in every))
    reading = max(weight.numel() * (_expansion(weight) if on_cpu else 16) for weight in every)
    # Each expert is converted for all the nodes, but works for only its own.
    counts = [layer.converted(lambda linear: linear.weight.numel()) for layer in layers]
    one = np.zeros(1, np.int32)
    work = sum(layer.mixer.operations(1, one) for layer in counts if layer.mixer)
    work += sum(layer.feed_forward.operations() for layer in counts if layer.feed_forward)
    effort = sum(weight.numel() * (8 if _expansion(weight) > 4 else 1) for weight in every)
    return Needs(
        sizes,
        head=int(head.numel() * _head_bytes(head, arithmetic)),
        embedding=0 if on_cpu else embedding.numel() * _stored_dtype(embedding).itemsize,
        working=activations + reading + reserve(device),
        buffers=max(sizes) * (3 if device.type == "cuda" else 1),
        # The last layer copies the stream's rows that predict. Layers with an input of their own
        # also keep keys and values for later layers.
        node=4 * width * (4 if any(layer.own_input for layer in layers) else 2),
        level=16 * width,
        tokens=tokens,
        conversion_nodes=int(conversion_nodes(device) * effort / (work / 2)),
    )


@dataclass(frozen=True)
class Residency:
    """Says what stays in memory: the first `layers` layers, and perhaps the head."""

    needs: Needs
    room: int
    layers: int
    head: bool

    @property
    def whole(self) -> bool:
        return self.head and self.layers == len(self.needs.layers)

    @property
    def kept(self) -> int:
        """Count the bytes of the weights that stay."""
        needs = self.needs
        return (
            sum(needs.layers[: self.layers]) + self.head * needs.head + self.whole * needs.embedding
        )

    @property
    def spare(self) -> int:
        """Count the bytes that are left for a tree's residual stream, keys and values."""
        needs = self.needs
        buffers = needs.buffers if self.layers < len(needs.layers) else 0
        return self.room - self.kept - needs.working - buffers

    @property
    def overhead_nodes(self) -> int:
        needs = self.needs
        return needs.conversion_nodes * sum(needs.layers[self.layers :]) // sum(needs.layers)

    @property
    def memory(self) -> int:
        """Estimate the bytes that a run takes, with chunks of the usual size."""
        stream = _WANTED_SPAN * self.overhead_nodes * self.needs.node
        return self.room - max(0, self.spare - stream)


def residency(needs: Needs, room: int) -> Residency | None:
    """Keep all that fits in `room` bytes, the head first. Return None if one layer does not fit."""
    if needs.resident <= room:
        return Residency(needs, room, len(needs.layers), True)
    if needs.least > room:
        return None
    span = max(2 * needs.tokens, _WANTED_SPAN * needs.conversion_nodes)
    left = room - needs.working - needs.buffers - span * needs.node
    head = needs.head <= left
    layers = int((np.cumsum(needs.layers) <= left - head * needs.head).sum())
    return Residency(needs, room, min(layers, len(needs.layers) - head), head)
