"""The weights that every kind of layer is made of, and those around the layers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Linear:
    """Computes `activation(x @ weight.T + bias)`.

    If `gated`, the first half of the outputs is activated and multiplies the second half.
    """

    weight: Tensor  # [outputs, inputs], with any strides
    bias: Tensor | None = None
    activation: str | None = None  # gelu, gelu_tanh, silu or relu
    gated: bool = False


@dataclass(frozen=True)
class Norm:
    """Is a LayerNorm if it has a `shift`, else an RMSNorm. Its tensors are contiguous float32."""

    gain: Tensor
    shift: Tensor | None
    eps: float


@dataclass(frozen=True)
class Embeddings:
    """Holds what comes before the first layer and after the last."""

    embedding: Tensor  # [vocabulary, width], on any device
    embedding_scale: float = 1.0
    positions: Callable[[Tensor], Tensor] | None = None  # the vectors to add at these positions
    embedding_norm: Norm | None = None
    final_norm: Norm | None = None
    dtype: torch.dtype | None = None  # of the final states, if it is not the embedding's


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """Return these rows in float32, on their numbers' device. The table stays where it lies."""
    return table.index_select(0, rows.to(table.device)).to(rows.device, torch.float32)
