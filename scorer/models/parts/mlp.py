"""The dense feed-forward part, which is also what each expert is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack
from pairscore.models.parts.part import FeedForward, L
from pairscore.models.weights import Norm


def squared_relu(sums: Tensor) -> Tensor:
    return sums.relu_().square_()


def clamped_swiglu(sums: Tensor, steepness: float, limit: float) -> Tensor:
    """Apply gpt-oss's activation to rows of gates, then as many values."""
    gates, values = sums.chunk(2, 1)
    opened = functional.silu(gates.clamp(max=limit).mul_(steepness), inplace=True)
    return opened.mul_(values.clamp_(-limit, limit).add_(1).div_(steepness))


@dataclass(frozen=True)
class Mlp(FeedForward[L]):
    linears = ("up", "down")
    up: L  # with the activation, if the arithmetics' products have that one
    down: L
    norm: Norm | None = None
    activation: Callable[[Tensor], Tensor] | None = None  # any other, which may change its input

    def forward(
        self, ops: Arithmetic[Any, L], stream: Tensor, delta: Tensor | None, pack: Pack
    ) -> Tensor:
        return self.apply(ops, ops.add_norm(stream, delta, self.norm), pack)

    def apply(
        self, ops: Arithmetic[Any, L], x: Any, pack: Pack, rows: Tensor | None = None
    ) -> Tensor:
        """Run on an operand that is already normed, and holds these `rows` of the pack or all."""
        pack.note_noise(ops, x, rows)
        if self.activation:
            hidden = ops.operand(self.activation(ops.product(x, self.up)))
        else:
            hidden = ops.activate(x, self.up)
        return ops.product(pack.note_noise(ops, hidden, rows), self.down)

    def operations(self: "Mlp[int]") -> int:
        return 2 * (self.up + self.down)
