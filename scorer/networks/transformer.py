"""Defines a pre-norm causal Transformer that leaves the attention itself to its caller."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # q, k, v [..., heads, head_dim], scale

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_accurate": functools.partial(functional.gelu, approximate="tanh"),
    "gelu_fast": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}
FIRST_POSITION = 2  # fairseq counts positions from the padding id + 1


@dataclass(frozen=True)
class TransformerShape:
    vocabulary: int
    width: int
    ffn: int
    layers: int
    heads: int
    activation: str = "gelu"
    scale_embedding: bool = True
    positions: str = "sinusoidal"  # or learned, or none
    position_rows: int = 0  # of the learned table
    embedding_norm: bool = False
    final_norm: bool = True


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Return all the sines, then all the cosines, in float32."""
    half = width // 2
    steps = torch.arange(half, dtype=torch.float32, device=positions.device)
    angles = positions[..., None].float() * torch.exp(steps * -(math.log(10000) / (half - 1)))
    return functional.pad(torch.cat([angles.sin(), angles.cos()], dim=-1), (0, width % 2))


def causal_attention(q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float) -> Tensor:
    """Attend within each row of a batch [rows, length, heads, head_dim]."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, dropout_p=dropout, is_causal=True, scale=scale
    )
    return mixed.transpose(1, 2)


class Layer(nn.Module):
    def __init__(self, shape: TransformerShape, dropout: float) -> None:
        super().__init__()
        self.heads = shape.heads
        self.activation = ACTIVATIONS[shape.activation]
        self.dropout = nn.Dropout(dropout)
        self.attention_norm = nn.LayerNorm(shape.width)
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        self.ffn_norm = nn.LayerNorm(shape.width)
        self.fc1 = nn.Linear(shape.width, shape.ffn)
        self.fc2 = nn.Linear(shape.ffn, shape.width)
        # For three stacked squares this is fairseq's range: Xavier's for one, over √2.
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.xavier_uniform_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        x = x + self.dropout(self.out(attend(q, k, v, q.shape[-1] ** -0.5).flatten(-2)))
        return x + self.dropout(self.fc2(self.activation(self.fc1(self.ffn_norm(x)))))


class Transformer(nn.Module):
    def __init__(
        self, shape: TransformerShape, dropout: float = 0.0, attention_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.shape = shape
        self.attention_dropout = attention_dropout
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.embedding.weight, std=shape.width**-0.5)
        if shape.positions == "learned":
            self.positions = nn.Embedding(shape.position_rows, shape.width)
        self.embedding_norm = nn.LayerNorm(shape.width) if shape.embedding_norm else nn.Identity()
        self.layers = nn.ModuleList(Layer(shape, dropout) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width) if shape.final_norm else nn.Identity()

    def forward(
        self, tokens: Tensor, positions: Tensor | None = None, attend: Attend | None = None
    ) -> Tensor:
        """Return final hidden states. Given only `tokens` [rows, length], a row is a sequence."""
        if positions is None:
            positions = torch.arange(tokens.shape[-1], device=tokens.device)
        if attend is None:
            dropout = self.attention_dropout if self.training else 0.0
            attend = functools.partial(causal_attention, dropout=dropout)
        x = self.embedding(tokens)
        if self.shape.scale_embedding:
            x = x * math.sqrt(self.shape.width)
        if self.shape.positions == "sinusoidal":
            x = x + sinusoids(positions + FIRST_POSITION, self.shape.width).to(x.dtype)
        elif self.shape.positions == "learned":
            x = x + self.positions(positions + FIRST_POSITION)
        x = self.dropout(self.embedding_norm(x))
        for layer in self.layers:
            x = layer(x, attend)
        return self.norm(x)
