"""The training loop: updates, validation and checkpoints, until the end or a signal."""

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
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.training.corpus import TRAIN_IDS, VALID_IDS, no_bar, read_ids
from pairscore.training.folder import CHECKPOINT, PIECES, WEIGHTS, WORK, read_tokenizer
from pairscore.training.processes import ProcessGroup
from pairscore.training.recipe import Recipe
from pairscore.training.trainer import Trainer
from pairscore.training.validation import unigram_loss, valid_lines

log = logging.getLogger("pairscore")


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


def fit(
    folder: Path, recipe: Recipe, seed: int, group: ProcessGroup, fit_memory: bool
) -> dict[str, Any]:
    """Train on a prepared folder, write its weights, and return the figures of the run."""
    vocabulary = len(read_tokenizer(folder / PIECES, "none").pieces())
    if vocabulary <= recipe.vocab_size:
        log.info("The corpus yields only %s pieces.", f"{vocabulary - 1:,}")
    stream = read_ids(folder, TRAIN_IDS)
    lines = valid_lines(read_ids(folder, VALID_IDS), recipe.max_length)
    checkpoint = folder / WORK / CHECKPOINT

    with torch.random.fork_rng([group.device] if group.device.type == "cuda" else []):
        trainer = Trainer(recipe, vocabulary, seed, group, fit_memory)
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
    weights = {k: v.cpu().contiguous() for k, v in trainer.published.network.state_dict().items()}
    if group.rank == 0:
        with atomic_write(folder / WEIGHTS) as file:
            file.write(save(weights))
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
    recipe, group = trainer.recipe, trainer.group
    bar = tqdm(
        total=recipe.updates, initial=trainer.done, unit="update", leave=False, disable=no_bar()
    )
    with bar, contextlib.nullcontext() if bar.disable else logging_redirect_tqdm([log]):
        while trainer.done < recipe.updates:
            try:
                share = trainer.update(stream)
            except torch.OutOfMemoryError:
                tokens = trainer.blocks_per_pass * recipe.block
                raise PairscoreError(
                    f"the device is out of memory: set micro_tokens below {tokens}, "
                    "which leaves the batch size as it is"
                ) from None
            # The processes must all stop after the same update, whichever of them was told to.
            loss, stop = group.add_up(torch.stack([share, share.new_tensor(len(signals))])).tolist()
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
