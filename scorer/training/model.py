"""A recipe's network, with its embedding as the output layer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pairscore.networks.lstm import Lstm, LstmShape
from pairscore.networks.transformer import Transformer, TransformerShape
from pairscore.training.recipe import Recipe


def network_of(recipe: Recipe, vocabulary: int) -> Lstm | Transformer:
    if recipe.architecture == "lstm":
        sizes = (recipe.width, recipe.hidden, recipe.layers, recipe.width)
        return Lstm(LstmShape(vocabulary, *sizes), recipe.dropout)
    shape = TransformerShape(vocabulary, recipe.width, recipe.ffn, recipe.layers, recipe.heads)
    return Transformer(shape, recipe.dropout, recipe.attention_dropout)


class LanguageModel(nn.Module):
    def __init__(self, network: Lstm | Transformer) -> None:
        super().__init__()
        self.network = network

    def forward(self, blocks: Tensor) -> Tensor:
        """Summed nats of each row's tokens after its first."""
        return self.loss(self.network(blocks[:, :-1]).flatten(0, 1), blocks[:, 1:].flatten())

    def loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        weight = self.network.embedding.weight
        if hidden.is_cpu and hidden.requires_grad and not torch.is_autocast_enabled("cpu"):
            return TiledLoss.apply(hidden, weight, targets)
        logits = functional.linear(hidden, weight)
        return functional.cross_entropy(logits.float(), targets, reduction="sum")


class TiledLoss(torch.autograd.Function):
    """Summed cross-entropy and its gradients, a few rows at a time in one reused buffer.

    On a CPU, a small model otherwise spends more time moving logits through memory than on them.
    """

    ROWS = 256

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        buffer = hidden.new_empty(TiledLoss.ROWS, len(weight))
        d_hidden, d_weight = torch.empty_like(hidden), torch.zeros_like(weight)
        loss = hidden.new_zeros(())
        for start in range(0, len(hidden), TiledLoss.ROWS):
            rows = slice(start, start + TiledLoss.ROWS)
            x, wanted = hidden[rows], targets[rows, None]
            tile = torch.mm(x, weight.T, out=buffer[: len(x)])
            gap = tile.amax(1, keepdim=True) - tile.gather(1, wanted)
            torch.softmax(tile, 1, out=tile)
            # By way of the likeliest token, whose probability cannot underflow.
            loss += (gap - tile.amax(1, keepdim=True).log()).sum()
            tile.scatter_add_(1, wanted, torch.full_like(gap, -1))
            torch.mm(tile, weight, out=d_hidden[rows])
            d_weight.addmm_(tile.T, x)
        ctx.save_for_backward(d_hidden, d_weight)
        return loss

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, Tensor, None]:
        d_hidden, d_weight = ctx.saved_tensors
        return d_hidden * outer[0], d_weight * outer[0], None
