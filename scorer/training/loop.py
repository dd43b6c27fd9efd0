"""The updates, with checkpoints from which a run continues exactly as it would have."""

import contextlib
import logging
import math
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pairscore.errors import PairscoreError
from pairscore.training.batches import blocks_of
from pairscore.training.corpus import TRAIN_IDS, VALID_IDS, no_bar, read_ids
from pairscore.training.folder import CHECKPOINT, PIECES, WEIGHTS, WORK, read_tokenizer, replacing
from pairscore.training.model import LanguageModel, network_of
from pairscore.training.recipe import Recipe
from pairscore.training.team import Team
from pairscore.training.validation import summed_loss, unigram_loss, valid_lines

log = logging.getLogger("pairscore")


class Trainer:
    """Everything that changes from update to update."""

    def __init__(self, recipe: Recipe, vocabulary: int, seed: int, team: Team) -> None:
        self.recipe, self.seed, self.team = recipe, seed, team
        self.done = 0
        self.history: list[dict[str, float]] = []
        torch.manual_seed(seed)
        self.model = LanguageModel(network_of(recipe, vocabulary)).to(team.device)
        self.parallel = DistributedDataParallel(self.model) if team.size > 1 else None
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            betas=(recipe.beta1, recipe.beta2),
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.dtype = _precision(recipe.precision, team.device)
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self.dtype == torch.float16)

    def update(self, stream: np.ndarray) -> torch.Tensor:
        """One update. Returns this process's share of its loss, in nats a token."""
        recipe, team = self.recipe, self.team
        blocks = torch.from_numpy(blocks_of(stream, recipe, self.seed, self.done))
        mine = np.array_split(np.arange(len(blocks)), team.size)[team.rank]
        step = max(1, recipe.micro_tokens // recipe.block)
        total = torch.zeros((), device=team.device)
        for start in range(0, len(mine), step):
            rows = mine[start : start + step]
            # Dropout depends on the place in the run, so no generator's state has to be saved.
            place = np.random.SeedSequence([self.seed, self.done, rows[0]])
            torch.manual_seed(int(place.generate_state(1)[0]))
            with contextlib.ExitStack() as stack:
                if self.parallel is not None and rows[-1] != mine[-1]:
                    stack.enter_context(self.parallel.no_sync())
                with torch.autocast(team.device.type, self.dtype, self.dtype != torch.float32):
                    batch = blocks[rows].to(team.device, non_blocking=True)
                    loss = (self.parallel or self.model)(batch) / recipe.batch_tokens
                self.scaler.scale(loss * team.size).backward()  # the processes' are averaged
            total += loss.detach()
        if recipe.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), recipe.clip_norm, foreach=True)
        self.optimizer.param_groups[0]["lr"] = recipe.learning_rate(self.done)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.done += 1
        return total

    def validate(self, lines: list[np.ndarray]) -> float:
        team = self.team
        total = summed_loss(self.model, lines[team.rank :: team.size], self.recipe.micro_tokens)
        return team.add_up(total).item() / sum(len(line) - 1 for line in lines)

    def save(self, path: Path) -> None:
        state = {
            "done": self.done,
            "history": self.history,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }
        if self.team.rank == 0:
            with replacing(path) as partial, partial.open("wb") as file:
                torch.save(state, file)

    def restore(self, path: Path) -> None:
        try:
            state = torch.load(path, "cpu", weights_only=True)
            self.model.load_state_dict(state["model"])
        except Exception as error:  # a damaged file can fail in any way
            raise PairscoreError(
                f"{path} is damaged ({type(error).__name__}); delete it to train from the start"
            ) from None
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.done, self.history = state["done"], state["history"]


def _precision(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note the first Ctrl-C or SIGTERM, and pass it on once the block has ended."""
    noted: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    in_main = threading.current_thread() is threading.main_thread()
    before = {
        n: signal.getsignal(n)
        for n in numbers
        if in_main and signal.getsignal(n) not in (None, signal.SIG_IGN)
    }

    def note(number: int, _frame: object) -> None:
        if noted and number == signal.SIGINT:
            raise KeyboardInterrupt
        noted.append(number)

    for number in before:
        signal.signal(number, note)
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if noted:
        signal.raise_signal(noted[0])


def fit(folder: Path, recipe: Recipe, seed: int, team: Team) -> dict[str, Any]:
    """Train on a prepared folder, write its weights, and return the figures of the run."""
    vocabulary = len(read_tokenizer(folder / PIECES, "none").pieces())
    if vocabulary <= recipe.vocab_size:
        log.info("The corpus yields only %s pieces.", f"{vocabulary - 1:,}")
    stream = read_ids(folder, TRAIN_IDS)
    lines = valid_lines(read_ids(folder, VALID_IDS), recipe.max_length)
    checkpoint = folder / WORK / CHECKPOINT

    with torch.random.fork_rng([team.device] if team.device.type == "cuda" else []):
        trainer = Trainer(recipe, vocabulary, seed, team)
        if checkpoint.exists():
            trainer.restore(checkpoint)
            if trainer.done > recipe.updates:
                raise PairscoreError(
                    f"{folder} has had {trainer.done} updates already, more than {recipe.updates}"
                )
            log.info("Resuming after update %s.", f"{trainer.done:,}")
        with _deferred_signals() as signals:
            _advance(trainer, stream, lines, checkpoint, signals)
    if trainer.done < recipe.updates:  # another process got the signal
        raise KeyboardInterrupt

    # Not validated yet if `updates` was lowered to where an interrupted run stopped.
    latest = [entry["valid_loss"] for entry in trainer.history if entry["update"] == trainer.done]
    loss = latest[0] if latest else trainer.validate(lines)
    weights = {k: v.cpu().contiguous() for k, v in trainer.model.network.state_dict().items()}
    if team.rank == 0:
        with replacing(folder / WEIGHTS) as path:
            path.write_bytes(save(weights))
    return {
        "valid_loss": loss,
        "valid_perplexity": math.exp(loss),
        "unigram_perplexity": math.exp(unigram_loss(stream, lines, vocabulary)),
        "valid_tokens": sum(len(line) - 1 for line in lines),
        "train_tokens": len(stream),
        "updates": trainer.done,
        "vocabulary": vocabulary,
        "parameters": sum(weight.numel() for weight in weights.values()),
        "history": trainer.history,
    }


def _advance(
    trainer: Trainer,
    stream: np.ndarray,
    lines: list[np.ndarray],
    checkpoint: Path,
    signals: list[int],
) -> None:
    recipe, team = trainer.recipe, trainer.team
    bar = tqdm(
        total=recipe.updates, initial=trainer.done, unit="update", leave=False, disable=no_bar()
    )
    with bar, contextlib.nullcontext() if bar.disable else logging_redirect_tqdm([log]):
        while trainer.done < recipe.updates:
            try:
                share = trainer.update(stream)
            except torch.OutOfMemoryError:
                raise PairscoreError(
                    f"the device is out of memory: set micro_tokens below {recipe.micro_tokens}, "
                    "which leaves the batch size as it is"
                ) from None
            # The processes must all stop after the same update, whichever of them was told to.
            loss, stop = team.add_up(torch.stack([share, share.new_tensor(len(signals))])).tolist()
            _require_finite(loss, trainer)
            bar.set_postfix_str(f"loss {loss:.2f}", refresh=False)
            bar.update()
            due = trainer.done % recipe.save_every == 0 or trainer.done == recipe.updates
            if due:
                valid = trainer.validate(lines)
                _require_finite(valid, trainer)
                entry = {"update": trainer.done, "train_loss": loss, "valid_loss": valid}
                trainer.history.append(entry)
                log.info("Update %s: validation perplexity %.1f", trainer.done, math.exp(valid))
            if due or stop:
                trainer.save(checkpoint)
            if stop:
                log.warning("Stopped after update %s; the same command resumes.", trainer.done)
                return


def _require_finite(loss: float, trainer: Trainer) -> None:
    if not loss < 700:  # NaN too; beyond this, a perplexity overflows
        raise PairscoreError(
            f"training diverged at update {trainer.done} (loss {loss:.3g}): lower lr, or set "
            "clip_norm"
        )
