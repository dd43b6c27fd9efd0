"""The dense feed-forward part."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack
from pairscore.models.parts.part import FeedForward, L
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class Mlp(FeedForward[L]):
    linears = ("up", "down")
    up: L  # with the activation
    down: L
    norm: Norm | None = None

    def forward(
        self, ops: Arithmetic[Any, L], stream: Tensor, delta: Tensor | None, pack: Pack
    ) -> Tensor:
        x = ops.add_norm(stream, delta, self.norm)
        return ops.product(ops.activate(x, self.up), self.down)

    def operations(self: "Mlp[int]") -> int:
        return 2 * (self.up + self.down)
