"""Checks at load time that a fast body gives a model's own hidden states, on the real device."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pairscore.cache import cached_answer
from pairscore.loaders.source import brief
from pairscore.models import device as devices
from pairscore.models import kernel_choice
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.arithmetic_cpu import BlasArithmetic, Float32Arithmetic
from pairscore.models.arithmetic_torch import TorchArithmetic
from pairscore.models.precision import InFloat32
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
# A 16-bit body may err by so many times as much as the model's own forward, in a typical row and
# in a bad one. So many roundings are allowed in any case.
_TIMES_ITS_OWN_ERROR, _ROUNDINGS = (3, 8), 16


class Unusable(Exception):
    """Says that a fast path does not work for this model here, and why."""


@dataclass(frozen=True)
class Probe:
    checked: np.ndarray  # [3, length]: a sequence, and two that branch from it, late and early
    filler: list[np.ndarray]  # sequences that come before those in the tree

    def with_other_tokens(self) -> "Probe":
        """Return a probe of the same shape, in which each later token takes the next one's id."""
        later = self.checked[:, 1:]
        ids, places = np.unique(later, return_inverse=True)
        others = np.roll(ids, -1)[places].reshape(later.shape)
        return replace(self, checked=np.hstack([self.checked[:, :1], others]))

    def states(self, body: Body) -> Tensor:
        """Return the body's hidden state for each token of `checked`."""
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
    """Draw random sequences of up to `limit` tokens, with nearly a `pack` of nodes as filler.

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
    """Take as much of these sequences as makes a tree of `count` nodes, or of one fewer."""
    ids, bounds = sequences.ravel(), np.arange(len(sequences) + 1) * sequences.shape[1]
    _, adds_a_node = np.unique(prefix_numbers(ids, bounds), return_index=True)
    needed = np.sort(adds_a_node)[: max(count, 0)].max(initial=-1) + 1
    return [part for part in np.split(ids[:needed], bounds[1:]) if len(part) > 1]


def _row_errors(found: Tensor, exact: Tensor) -> Tensor:
    found, exact = found.float().cpu(), exact.float().cpu()
    return (found - exact).norm(dim=-1) / exact.norm(dim=-1)


class _RouterWatch(TorchFunctionMode):
    """Notices if a forward takes the top few of something, as a router of experts does."""

    routed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.routed |= func in (torch.topk, Tensor.topk)
        return func(*args, **(kwargs or {}))


class _Judge:
    """Runs the model's own forward on a probe, and then tells whether a body is as right."""

    def __init__(self, own: Callable[[np.ndarray], Tensor], probe: Probe) -> None:
        with _RouterWatch() as watch:
            self._own = self._exact = own(probe.checked)
        if not self._own.isfinite().all():
            raise Unusable("its own forward gives values that are not finite")
        self._probe, self.routed, self.in_16_bits = probe, watch.routed, self._own.itemsize == 2
        if self.in_16_bits:  # the forward is itself noisy, so both are compared with float32
            with InFloat32():
                self._exact = own(probe.checked)

    def accepts(self, body: Body) -> bool:
        found, exact = self._probe.states(body), self._exact
        if found.shape != exact.shape or not found.isfinite().all():
            return False
        if not self.in_16_bits:
            return agree(found, exact, exact.dtype)
        # Rounding tips some of a router's close calls, which sends a few rows far off in each pass.
        shares = torch.tensor([0.5, 0.75 if self.routed else 1.0])
        allowed = torch.tensor(_TIMES_ITS_OWN_ERROR) * _row_errors(self._own, exact).quantile(
            shares
        )
        allowed = allowed.clamp(min=_ROUNDINGS * torch.finfo(self._own.dtype).eps)
        return bool((_row_errors(found, exact).quantile(shares) <= allowed).all())


def proven(
    build: Callable[[], B],
    own: Callable[[np.ndarray], Tensor],
    probe: Probe,
    key: tuple[Any, ...],
    warm_up: bool = True,
) -> B:
    """Return the body that `build` makes, if it gives the model's `own` states; else `Unusable`.

    `own` is called before `build`, which may consume the model. The verdict is cached under `key`,
    but not after a failure that may pass, such as a lack of memory or of a compiler. A warm-up
    compiles the kernels, and lets a hooked body count its layers.
    """
    body: B | None = None

    def built() -> B:
        new, tree = build(), shortest_tree()
        if warm_up:
            new.budget.attempt(lambda: list(new.walk(tree)))
        return new

    def obstacle() -> str:
        nonlocal body
        judges = [_Judge(own, probe)]
        if judges[0].routed and not judges[0].in_16_bits:
            # Even float32 tips a router's tie now and then. A real fault shows on other tokens too.
            judges.append(_Judge(own, probe.with_other_tokens()))
        try:
            body = built()
            is_right = any(judge.accepts(body) for judge in judges)
        except NotImplementedError as error:
            return brief(error)
        return "" if is_right else "its results on a prefix tree differ from its own"

    try:
        with torch.inference_mode():
            reason = cached_answer(key, obstacle)
            if not reason:
                return body or built()
    except Exception as error:  # any model's code, and any compiler, may fail in any way
        reason = brief(error)
    # Raised out here, so that no traceback keeps the failed body's weights in memory.
    body = None
    raise Unusable(reason)


def arithmetics_for(device: torch.device, dtype: torch.dtype) -> list[Arithmetic[Any, Any]]:
    """List the arithmetics that the decoder can run in on this device, fastest first."""
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return []
    kernels, plain = devices.backend(device), TorchArithmetic(dtype, device)
    if kernels == "numba":
        on_tile = dtype == torch.float32 and kernel_choice.uses_tile(device)
        return [Float32Arithmetic() if on_tile else BlasArithmetic(dtype)]
    if kernels == "torch":
        return [plain]
    try:
        from pairscore.models.arithmetic_gpu import GpuArithmetic, SplitArithmetic

        fused, split = GpuArithmetic(dtype, device), SplitArithmetic(device)
        return [split, fused, plain] if dtype == torch.float32 and split.pays() else [fused, plain]
    except Exception as error:  # a Triton that does not fit this torch, or a full device
        log.warning("pairscore's GPU kernels cannot be started: %s.", brief(error))
        return [plain]


def arithmetics(module: torch.nn.Module) -> list[Arithmetic[Any, Any]]:
    """List those for a module in memory. Larger weights may take half of what a GPU has free."""
    weights = list(module.parameters())
    device, dtype, count = weights[0].device, weights[0].dtype, sum(w.numel() for w in weights)
    room = devices.free_memory(device) // 2 if device.type == "cuda" else math.inf
    return [
        one
        for one in arithmetics_for(device, dtype)
        if count * (one.bytes_per_weight(dtype) - dtype.itemsize) <= room
    ]
