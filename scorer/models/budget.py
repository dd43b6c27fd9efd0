"""Sizes batches to a device's memory, and halves them when it runs out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from pairscore.errors import PairscoreError
from pairscore.models.device import free_memory
from pairscore.models.precision import full_precision

log = logging.getLogger("pairscore")
T = TypeVar("T")
_CPU_TOKENS = 768  # enough rows to hide reading the weights, few enough to stay in cache


class TryAgain(Exception):
    """Work under `Budget.attempt` found its results unusable, and will do better next time."""


@dataclass
class Budget:
    """Holds the tokens per batch, which halve for good whenever the device runs out of memory."""

    tokens: int

    def attempt(self, work: Callable[[], T]) -> T:
        """Run `work` in full precision. After running out of memory, halve the batch and retry."""
        while True:
            try:
                with full_precision():
                    return work()
            except TryAgain:
                continue
            except torch.OutOfMemoryError:
                if self.tokens == 1:
                    raise PairscoreError(
                        "the device has too little memory for this model and its longest "
                        "sentence; try --dtype bfloat16 or --device cpu"
                    ) from None
            self.tokens //= 2
            torch.cuda.empty_cache()
            log.warning("Out of memory; trying again with %d tokens a batch.", self.tokens)


def fit_budget(module: torch.nn.Module, asked: int | None) -> Budget:
    """Return the budget asked for, or a power of two whose activations fit in half the memory."""
    weight = next(module.parameters())
    if asked or weight.device.type != "cuda":
        return Budget(asked or _CPU_TOKENS)
    table = next((m for m in module.modules() if isinstance(m, torch.nn.Embedding)), None)
    # A layer holds about 32 vectors of the model's width for each token, some in float32.
    per_token = 32 * 4 * (table.embedding_dim if table else 4096)
    fits = free_memory(weight.device) // 2 // per_token
    return Budget(2 ** min(max(fits.bit_length() - 1, 6), 16))
