"""How long training will take, from the time of one pass on the device that will do it."""

import time
from pathlib import Path

import torch

from pairscore.errors import PairscoreError
from pairscore.models.device import choose_device
from pairscore.training.folder import CHECKPOINT, MANIFEST, WORK, read_manifest
from pairscore.training.micro_batch import blocks_per_pass, trial_pass
from pairscore.training.model import LanguageModel, network_of
from pairscore.training.recipe import Recipe


def seconds_left(recipe: Recipe, folder: Path, device_name: str) -> float:
    """Time the updates that `folder` still lacks, without preparing the text or validating."""
    updates = recipe.updates - _updates_done(folder)
    if updates <= 0:
        return 0.0
    device = choose_device(device_name)
    blocks = recipe.batch_tokens // recipe.block
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        model = LanguageModel(network_of(recipe, recipe.vocab_size + 1)).to(device)
        # On a CPU one block is nearly as efficient as several, and takes long enough.
        timed_blocks = 1 if device.type == "cpu" else blocks_per_pass(model, recipe, blocks, True)
        trial_pass(model, recipe, timed_blocks)  # the first also loads kernels and maps memory
        began = time.perf_counter()
        trial_pass(model, recipe, timed_blocks)
        seconds_per_block = (time.perf_counter() - began) / timed_blocks
    return seconds_per_block * blocks * updates


def _updates_done(folder: Path) -> int:
    if (folder / MANIFEST).exists() and (result := read_manifest(folder / MANIFEST)["result"]):
        return result["updates"]
    path = folder / WORK / CHECKPOINT
    if not path.exists():
        return 0
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=True)["done"]
    except Exception:  # a damaged file can fail in any way
        raise PairscoreError(f"{path} is damaged; delete it to train from the start") from None
