"""Checks at load time that a fast body gives a model's own hidden states, on the real device."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pairscore.cache import cached_answer
from pairscore.kernels.simd import HAS_TILE
from pairscore.loaders.source import brief
from pairscore.models import device as devices
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.arithmetic_cpu import Float32Arithmetic
from pairscore.models.readout import agree
from pairscore.models.tree import Body
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.plan.tree import build_tree, prefix_numbers, shortest_tree

log = logging.getLogger("pairscore")
DECODER_FAILED = "%s takes a slower path, as the %s decoder failed its check: %s."
B = TypeVar("B", bound=Body)

_USUAL_LENGTH = 32
_PAST_WINDOW = 8  # tokens by which the probe outruns a sliding window
_WIDEST_WINDOW = 512  # outrunning a wider one would slow the first load too much
_FIRST_WORD, _MOST_WORDS = 4, 1000  # ids between these are rarely special tokens


class Unusable(Exception):
    """A fast path does not work for this model here. The message says why."""


@dataclass(frozen=True)
class Probe:
    checked: np.ndarray  # [3, length]: a sequence, and two that branch from it, late and early
    filler: list[np.ndarray]  # sequences that come before those in the tree

    def states(self, body: Body) -> Tensor:
        """The body's hidden state for each token of `checked`."""
        lists = [*self.checked, *self.filler]
        lengths = np.array([len(ids) for ids in lists])
        first_scored = lengths - 1
        first_scored[: len(self.checked)] = 1
        sequences = Sequences(np.concatenate(lists), bounds_of(lengths), first_scored)
        tree = build_tree(sequences, after_last=True)
        nodes, states = zip(*body.budget.attempt(lambda: list(body.walk(tree))), strict=True)
        rows = np.searchsorted(np.concatenate(nodes), tree.node_of[: self.checked.size])
        return torch.cat(states)[rows]


def make_probe(vocabulary: int | None, limit: int | None, window: int | None, pack: int) -> Probe:
    """Random sequences of up to `limit` tokens, with nearly a `pack` of nodes as filler.

    The checked ones then straddle two packs. That tries the keys and values that one pack leaves
    to the next, and shows up a model that counts places in the pack in place of positions.
    """
    length = _USUAL_LENGTH
    if window and window <= _WIDEST_WINDOW:
        length = max(length, window + _PAST_WINDOW)
    length = min(length, limit or length)
    last_word = min(vocabulary or _MOST_WORDS, _MOST_WORDS) - 1
    random = np.random.default_rng(0)

    def sequences(count: int) -> np.ndarray:
        return random.integers(min(_FIRST_WORD, last_word - 1), last_word, (count, length))

    checked = sequences(3)
    checked[:, 0] = last_word  # the tree is sorted by id, so this puts them after the filler
    checked[1, : length // 2] = checked[0, : length // 2]
    checked[2, :2] = checked[0, :2]
    return Probe(checked, _with_nodes(sequences(2 * pack // length + 1), pack - length // 2))


def _with_nodes(sequences: np.ndarray, count: int) -> list[np.ndarray]:
    """As much of these sequences as makes a tree of `count` nodes, or of one fewer."""
    ids, bounds = sequences.ravel(), np.arange(len(sequences) + 1) * sequences.shape[1]
    _, adds_a_node = np.unique(prefix_numbers(ids, bounds), return_index=True)
    needed = np.sort(adds_a_node)[: max(count, 0)].max(initial=-1) + 1
    return [part for part in np.split(ids[:needed], bounds[1:]) if len(part) > 1]


def proven(
    build: Callable[[], B], own: Callable[[np.ndarray], Tensor], probe: Probe, key: tuple[Any, ...]
) -> B:
    """The body that `build` makes, if it gives the model's `own` states; else `Unusable`.

    `own` is called before `build`, which may consume the model. The verdict is cached under `key`,
    but not after a failure that may pass, such as a lack of memory or of a compiler.
    """
    body: B | None = None

    def tried() -> B:
        """A first short walk starts the kernels, and shows a body that hooks a model its layers."""
        built, tree = build(), shortest_tree()
        built.budget.attempt(lambda: list(built.walk(tree)))
        return built

    def obstacle() -> str:
        nonlocal body
        expected = own(probe.checked)
        if not expected.isfinite().all():
            raise Unusable("its own forward gives values that are not finite")
        try:
            body = tried()
            found = probe.states(body)
        except NotImplementedError as error:
            return brief(error)
        same = found.shape == expected.shape and agree(found, expected, expected.dtype)
        return "" if same else "its results on a prefix tree differ from its own"

    try:
        with torch.inference_mode():
            reason = cached_answer(key, obstacle)
            if not reason:
                return body or tried()
    except Exception as error:  # any model's code, and any compiler, may fail in any way
        reason = brief(error)
    # Raised out here, so that no traceback keeps the failed body's weights in memory.
    body = None
    raise Unusable(reason)


def arithmetics(module: torch.nn.Module) -> list[Arithmetic[Any, Any]]:
    """The arithmetics that the decoder can run these weights in, fastest first."""
    weight = next(module.parameters())
    device, dtype, kernels = weight.device, weight.dtype, devices.backend(weight.device)
    if kernels == "numba":
        # Without AVX2, as on Apple's chips, the vendor's BLAS has better instructions than ours.
        return [Float32Arithmetic()] if HAS_TILE and dtype == torch.float32 else []
    if kernels != "triton" or dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return []
    try:
        from pairscore.models.arithmetic_gpu import GpuArithmetic, SplitArithmetic

        plain, split = GpuArithmetic(dtype, device), SplitArithmetic(device)
        if dtype == torch.float32 and _has_room_to_split(module, device) and split.pays():
            return [split, plain]
    except Exception as error:  # a Triton that does not fit this torch, or a full device
        log.warning("pairscore's GPU kernels cannot be started: %s.", brief(error))
        return []
    return [plain]


def _has_room_to_split(module: torch.nn.Module, device: torch.device) -> bool:
    """Split weights can take half as much memory again. They may have half of what is free."""
    growth = sum(weight.nbytes for weight in module.parameters()) // 2
    return device.type != "cuda" or growth <= devices.free_memory(device) // 2
