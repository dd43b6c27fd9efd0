"""A recipe's network, with its embedding as the output layer."""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn import functional

from pairscore.networks.lstm import Lstm, LstmShape
from pairscore.networks.transformer import Transformer, TransformerShape
from pairscore.settings import DTYPES
from pairscore.training.recipe import Recipe


def network_of(recipe: Recipe, vocabulary: int) -> Lstm | Transformer:
    if recipe.architecture == "lstm":
        sizes = (recipe.width, recipe.hidden, recipe.layers, recipe.width)
        return Lstm(LstmShape(vocabulary, *sizes), recipe.dropout)
    shape = TransformerShape(vocabulary, recipe.width, recipe.ffn, recipe.layers, recipe.heads)
    return Transformer(shape, recipe.dropout, recipe.attention_dropout)


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Choose the type of the matrix products. Weights and gradients are always float32."""
    if precision in DTYPES:
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Where a CPU only emulates bfloat16, it is slower than float32.
    native = get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if precision == "fastest" and native else torch.float32


class LanguageModel(nn.Module):
    def __init__(self, network: Lstm | Transformer) -> None:
        super().__init__()
        self.network = network

    @property
    def device(self) -> torch.device:
        return self.network.embedding.weight.device

    def forward(self, blocks: Tensor) -> Tensor:
        """Sum the nats of each row's tokens after its first."""
        return self.loss(self.network(blocks[:, :-1]).flatten(0, 1), blocks[:, 1:].flatten())

    def loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        weight = self.network.embedding.weight
        if hidden.is_cpu and hidden.requires_grad:
            mixed = torch.is_autocast_enabled("cpu")
            dtype = torch.get_autocast_dtype("cpu") if mixed else weight.dtype
            return TiledLoss.apply(hidden.to(dtype), weight, targets)
        logits = functional.linear(hidden, weight)
        return functional.cross_entropy(logits.float(), targets, reduction="sum")


class TiledLoss(torch.autograd.Function):
    """Sums the cross-entropy and its gradients, a few rows at a time in one reused buffer.

    On a CPU, a small model otherwise spends more time moving logits through memory than on them.
    The products are in the type of `hidden`, and the sums in that of `weight`.
    """

    ROWS = 256

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        d_hidden, d_weight = torch.empty_like(hidden), torch.zeros_like(weight)
        loss = weight.new_zeros(())
        weight = weight.to(hidden.dtype)
        buffer = hidden.new_empty(TiledLoss.ROWS, len(weight))
        for start in range(0, len(hidden), TiledLoss.ROWS):
            rows = slice(start, start + TiledLoss.ROWS)
            x, wanted = hidden[rows], targets[rows, None]
            tile = torch.mm(x, weight.T, out=buffer[: len(x)])  # logits
            gap = tile.amax(1, keepdim=True).float() - tile.gather(1, wanted)
            torch.softmax(tile, 1, out=tile)
            # By way of the likeliest token, whose probability cannot underflow.
            loss += (gap - tile.amax(1, keepdim=True).float().log()).sum()
            tile.scatter_add_(1, wanted, tile.new_full(wanted.shape, -1))  # the logits' gradient
            torch.mm(tile, weight, out=d_hidden[rows])
            d_weight += tile.T @ x
        ctx.save_for_backward(d_hidden, d_weight)
        return loss

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, Tensor, None]:
        d_hidden, d_weight = ctx.saved_tensors
        return d_hidden * outer[0], d_weight * outer[0], None
