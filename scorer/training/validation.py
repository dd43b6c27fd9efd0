"""Held-out loss, defined as `pairscore score` would compute it, and a unigram model's beside it."""

import logging

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from pairscore.errors import PairscoreError
from pairscore.training.folder import EOS
from pairscore.training.model import LanguageModel

log = logging.getLogger("pairscore")


def valid_lines(stream: np.ndarray, max_length: int | None) -> list[np.ndarray]:
    """Take the lines that fit, longest first, each after a start token and with no end."""
    ids = np.roll(np.asarray(stream, np.int64), 1)
    lines = [line for line in np.split(ids, np.flatnonzero(ids == EOS)) if len(line) > 1]
    if not lines:
        raise PairscoreError("the validation text has no tokens")
    fitting = [line for line in lines if max_length is None or len(line) <= max_length]
    if len(fitting) < len(lines):
        fate = "left out" if fitting else "cut"
        count = f"{len(lines) - len(fitting):,} of {len(lines):,}"
        log.info("%s validation lines are longer than the model's block, and are %s.", count, fate)
    return sorted(fitting or [line[:max_length] for line in lines], key=len, reverse=True)


def unigram_loss(stream: np.ndarray, lines: list[np.ndarray], vocabulary: int) -> float:
    """Compute the nats a token under the training stream's own counts, with one added to each."""
    counts = np.ones(vocabulary)
    for start in range(0, len(stream), 1 << 24):
        counts += np.bincount(stream[start : start + (1 << 24)], minlength=vocabulary)
    targets = np.concatenate([line[1:] for line in lines])
    return float(-np.log(counts[targets] / counts.sum()).mean())


@torch.no_grad()
def summed_loss(model: LanguageModel, lines: list[np.ndarray], budget: int) -> torch.Tensor:
    """Sum the nats of these lines, which come longest first, in float32, whatever training uses."""
    device = model.device
    total = torch.zeros((), dtype=torch.float64, device=device)
    model.eval()
    start = 0
    while start < len(lines):
        group = lines[start : start + max(1, budget // len(lines[start]))]
        start += len(group)
        rows = [torch.from_numpy(line) for line in group]
        padded = pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
        hidden = model.network(padded[:, :-1].clamp(min=0))
        real = padded[:, 1:] >= 0
        parts = zip(hidden[real].split(budget), padded[:, 1:][real].split(budget), strict=True)
        for states, targets in parts:
            total += model.loss(states, targets)
    model.train()
    return total
