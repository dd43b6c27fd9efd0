"""One update, and the checkpoint from which a run continues exactly as it would have."""

import contextlib
import copy
from pathlib import Path

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.training.batches import blocks_of
from pairscore.training.micro_batch import blocks_per_pass
from pairscore.training.model import LanguageModel, network_of, training_dtype
from pairscore.training.processes import ProcessGroup
from pairscore.training.recipe import Recipe
from pairscore.training.validation import summed_loss


class Trainer:
    """Holds everything that changes from update to update.

    `model` is what the optimiser moves. `published` is what is validated and written out: the same
    model, or with `recipe.average` a running average of its weights.
    """

    def __init__(
        self, recipe: Recipe, vocabulary: int, seed: int, group: ProcessGroup, fit_memory: bool
    ) -> None:
        self.recipe, self.seed, self.group = recipe, seed, group
        self.done = 0
        self.history: list[dict[str, float]] = []
        self.dtype = training_dtype(recipe.precision, group.device)
        torch.manual_seed(seed)
        self.model = LanguageModel(network_of(recipe, vocabulary)).to(group.device)
        self.published = copy.deepcopy(self.model) if recipe.average else self.model
        all_rows = np.arange(recipe.batch_tokens // recipe.block)
        self.rows = np.array_split(all_rows, group.size)[group.rank]  # of each update's blocks
        # Before the processes are coupled: one that ran out of memory would leave the rest waiting.
        self.blocks_per_pass = blocks_per_pass(self.model, recipe, len(self.rows), fit_memory)
        self.parallel = DistributedDataParallel(self.model) if group.size > 1 else None
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            betas=(recipe.beta1, recipe.beta2),
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.scaler = torch.amp.GradScaler(group.device.type, enabled=self.dtype == torch.float16)

    def update(self, stream: np.ndarray) -> torch.Tensor:
        """Make one update. Return this process's share of its loss, in nats a token."""
        recipe = self.recipe
        loss = self._accumulate(torch.from_numpy(blocks_of(stream, recipe, self.seed, self.done)))
        if recipe.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), recipe.clip_norm, foreach=True)
        self.optimizer.param_groups[0]["lr"] = recipe.learning_rate(self.done)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.done += 1
        if recipe.average:
            self._average()
        return loss

    def _accumulate(self, blocks: torch.Tensor) -> torch.Tensor:
        """Add up the gradients of this process's blocks, a micro-batch at a time."""
        device = self.group.device
        total = torch.zeros((), device=device)
        for start in range(0, len(self.rows), self.blocks_per_pass):
            rows = self.rows[start : start + self.blocks_per_pass]
            # Dropout depends on the place in the run, so no generator's state has to be saved.
            place = np.random.SeedSequence([self.seed, self.done, rows[0]])
            torch.manual_seed(int(place.generate_state(1)[0]))
            with contextlib.ExitStack() as stack:
                if self.parallel is not None and rows[-1] != self.rows[-1]:
                    stack.enter_context(self.parallel.no_sync())
                with torch.autocast(device.type, self.dtype, self.dtype != torch.float32):
                    batch = blocks[rows].to(device, non_blocking=True)
                    loss = (self.parallel or self.model)(batch) / self.recipe.batch_tokens
                # The processes' gradients are averaged, and their sum is wanted.
                self.scaler.scale(loss * self.group.size).backward()
            total += loss.detach()
        return total

    @torch.no_grad()
    def _average(self) -> None:
        """Update the average, over a window that grows with the run and not by where it ends."""
        window = max(1.0, self.recipe.average * self.done)
        for mean, now in zip(self.published.parameters(), self.model.parameters(), strict=True):
            mean.lerp_(now, 1 / window)

    def validate(self, lines: list[np.ndarray]) -> float:
        own_lines = lines[self.group.rank :: self.group.size]
        # Validation is in float32, so it may not fit where a fitted 16-bit pass does.
        budget = min(self.recipe.micro_tokens, self.blocks_per_pass * self.recipe.block)
        total = summed_loss(self.published, own_lines, budget)
        return self.group.add_up(total).item() / sum(len(line) - 1 for line in lines)

    def save(self, path: Path) -> None:
        state = {
            "done": self.done,
            "history": self.history,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }
        if self.recipe.average:
            state["average"] = self.published.state_dict()
        if self.group.rank == 0:
            with atomic_write(path) as file:
                torch.save(state, file)

    def restore(self, path: Path) -> None:
        try:
            state = torch.load(path, "cpu", weights_only=True)
            self.model.load_state_dict(state["model"])
            if self.recipe.average:
                self.published.load_state_dict(state["average"])
        except Exception as error:  # a damaged file can fail in any way
            raise PairscoreError(
                f"{path} is damaged ({type(error).__name__}); delete it to train from the start"
            ) from None
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.done, self.history = state["done"], state["history"]
