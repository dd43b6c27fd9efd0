"""A causal Transformer as data. Its family shows only in which of the optional parts it has."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast

import torch
from torch import Tensor

L = TypeVar("L")  # a linear layer: a `Linear`, or the form that an arithmetic has given it
M = TypeVar("M")


@dataclass(frozen=True)
class Linear:
    """`activation(x @ weight.T + bias)`.

    If `gated`, the first half of the outputs is activated and multiplies the second half.
    """

    weight: Tensor  # [outputs, inputs], with any strides
    bias: Tensor | None = None
    activation: str | None = None  # gelu, gelu_tanh, silu or relu
    gated: bool = False


@dataclass(frozen=True)
class Norm:
    """LayerNorm if it has a `shift`, else RMSNorm. Its tensors are contiguous float32."""

    gain: Tensor
    shift: Tensor | None
    eps: float


@dataclass(frozen=True, eq=False)
class Rotation:
    """Rotary positions. Of a head's terms, i and i + len(frequencies) turn as a pair."""

    frequencies: Tensor  # float32, in radians a position
    scale: float = 1.0

    def table(self, length: int) -> tuple[Tensor, Tensor]:
        """The cosines and the sines of the first positions, each [length, frequencies]."""
        angles = torch.arange(length, device=self.frequencies.device)[:, None] * self.frequencies
        return angles.cos() * self.scale, angles.sin() * self.scale


@dataclass(frozen=True)
class HeadNorms:
    """RMSNorms of queries and of keys. Each spans one head or all, as long as its gain is."""

    query_gain: Tensor
    key_gain: Tensor
    eps: float


@dataclass(frozen=True)
class Attention:
    """What happens to a row of queries, keys and values, which lie side by side, head by head."""

    heads: int
    kv_heads: int
    size: int  # of a head
    scale: float  # of the scores
    window: int | None = None  # how many tokens a query sees, itself included
    softcap: float | None = None
    rotation: Rotation | None = None
    norms: HeadNorms | None = None  # before the rotation, and only with one

    def split(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Views of the queries, keys and values, each [rows, its heads, size]."""
        by_head = qkv.unflatten(1, (-1, self.size))
        q, k, v = by_head.split([self.heads, self.kv_heads, self.kv_heads], 1)
        return q, k, v


@dataclass(frozen=True)
class Layer(Generic[L]):
    attention: Attention
    qkv: L
    out: L
    up: L  # with the activation
    down: L
    before_attention: Norm | None = None
    after_attention: Norm | None = None  # of its output, before that joins the residual stream
    before_mlp: Norm | None = None
    after_mlp: Norm | None = None
    parallel: bool = False  # the MLP reads the stream as it was before attention

    def converted(self, convert: Callable[[L], M]) -> "Layer[M]":
        """The same layer, with its four linear layers in another form."""
        qkv, out, up, down = map(convert, (self.qkv, self.out, self.up, self.down))
        return replace(cast("Layer[M]", self), qkv=qkv, out=out, up=up, down=down)


@dataclass(frozen=True)
class Embeddings:
    """What comes before the first layer and after the last."""

    embedding: Tensor  # [vocabulary, width]
    embedding_scale: float = 1.0
    positions: Callable[[Tensor], Tensor] | None = None  # the vectors to add at these positions
    embedding_norm: Norm | None = None
    final_norm: Norm | None = None
