"""How many blocks go through the model in one pass. Passes add up to an update of a fixed size."""

import logging
import math

import torch

from pairscore.errors import PairscoreError
from pairscore.training.model import LanguageModel, training_dtype
from pairscore.training.recipe import Recipe

log = logging.getLogger("pairscore")

# Training holds these beside the weights and a pass, each as large as the weights: the gradients
# so far, AdamW's two moments, and the buffers in which processes exchange gradients.
_WEIGHT_SIZED_BUFFERS = 4
_SPARE_SHARE = 0.1  # of the free memory, against fragmentation
_MAX_LOGITS = 2**31 - 1  # not every CUDA kernel can index more


def blocks_per_pass(model: LanguageModel, recipe: Recipe, blocks: int, fit_memory: bool) -> int:
    """Choose how many of a process's `blocks` go in one pass: all that fit, or `micro_tokens`."""
    free = free_memory(model.device) if fit_memory else None
    if free is None:
        return max(1, recipe.micro_tokens // recipe.block)
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    reserved = _WEIGHT_SIZED_BUFFERS * weight_bytes + int(_SPARE_SHARE * free)
    most = max(1, _MAX_LOGITS // (recipe.block * model.network.embedding.num_embeddings))
    even_splits = {math.ceil(blocks / passes) for passes in range(1, blocks + 1)}
    for size in sorted(even_splits, reverse=True):
        if size <= most and _fits(model, recipe, size, reserved):
            log.info("Passes of %s tokens fit the free memory.", f"{size * recipe.block:,}")
            return size
    raise PairscoreError(
        f"{model.device} has {free / 1e9:.1f} GB free, too little to train this model on even one "
        f"block of {recipe.block} tokens at a time. Free some memory, or choose a smaller model"
    )


def free_memory(device: torch.device) -> int | None:
    """Count the free bytes, but not on a CPU, where a larger pass is no faster."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None


def trial_pass(model: LanguageModel, recipe: Recipe, blocks: int) -> None:
    """Run a forward and backward pass over made-up tokens, and leave no gradient behind."""
    device, dtype = model.device, training_dtype(recipe.precision, model.device)
    places = torch.arange(blocks * (recipe.block + 1), device=device).view(blocks, -1)
    try:
        with torch.autocast(device.type, dtype, dtype != torch.float32):
            loss = model(places % model.network.embedding.num_embeddings)
        loss.backward()
        loss.item()  # waits for the device
    finally:
        model.zero_grad()


def _fits(model: LanguageModel, recipe: Recipe, blocks: int, reserved_bytes: int) -> bool:
    torch.cuda.empty_cache()  # of an earlier trial
    try:
        _held_during_the_pass = torch.empty(reserved_bytes, dtype=torch.uint8, device=model.device)
        trial_pass(model, recipe, blocks)
    except torch.OutOfMemoryError:
        return False
    return True
