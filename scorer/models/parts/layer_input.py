"""Gemma 4's per-layer input: a small embedding of the token, which each layer reads anew."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.arithmetic_torch import ACTIVATIONS
from pairscore.models.parts.pack import Pack
from pairscore.models.parts.part import FeedForward, L
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class LayerInput(FeedForward[L]):
    linears = ("projection", "gate", "out")
    own_embedding: Callable[[Tensor], Tensor]  # from tokens to this layer's vectors, unscaled
    embedding: Callable[[Tensor], Tensor]  # and to the model's, unscaled
    projection: L  # of the model's embedding
    projection_norm: Norm
    gate: L
    activation: str
    out: L
    out_norm: Norm

    def forward(
        self, ops: Arithmetic[Any, L], stream: Tensor, delta: Tensor | None, pack: Pack
    ) -> Tensor:
        tokens = pack.tokens if pack.live is None else pack.tokens.index_select(0, pack.live)
        projected = ops.product(ops.operand(self.embedding(tokens)), self.projection)
        own = self.own_embedding(tokens) * projected.shape[1] ** 0.5
        vectors = (own + ops.normalize(projected, self.projection_norm)) * 0.5**0.5
        gate = ops.product(ops.add_norm(stream, delta, None), self.gate)
        gated = pack.note_noise(ops, ops.operand(ACTIVATIONS[self.activation](gate) * vectors))
        return ops.normalize(ops.product(gated, self.out), self.out_norm)

    def operations(self: "LayerInput[int]") -> int:
        return 2 * (self.projection + self.gate + self.out)
