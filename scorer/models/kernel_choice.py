"""Chooses between our kernels and torch's, by checking and timing them on the device itself.

Whether a kernel is right is kept on disk. Whether it is faster is found again by each process, so
that one disturbed race has no lasting effect.
"""

import contextlib
import functools
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.cache import cached_verdict
from pairscore.errors import PairscoreError
from pairscore.kernels import head_cpu, reference, simd
from pairscore.kernels.linear import linear, pack
from pairscore.models.device import backend, identity
from pairscore.models.precision import full_precision

log = logging.getLogger("pairscore")
Work = Callable[[], object]

_ROUNDS = 4
_CLEAR_LEAD = 1.2  # by which torch must win on a CPU, so that noise cannot change the choice
_SHORT_TURN = 1e-6  # seconds that another thread may keep the interpreter lock during a race
_verdicts: dict[torch.device, dict[tuple[object, ...], bool]] = {}


def _seconds(work: Work, device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()
    return time.perf_counter() - start


def elapsed(work: Work, device: torch.device, repeats: int = 5) -> float:
    """Return the median seconds of `work` on the device, after one warm-up call."""
    return statistics.median([_seconds(work, device) for _ in range(repeats + 1)][1:])


def _best_times(first: Work, second: Work, clock: Callable[[Work], float]) -> tuple[float, float]:
    """Run the two in turn, and return the least time of each: a disturbance only adds time."""
    firsts, seconds = zip(*((clock(first), clock(second)) for _ in range(_ROUNDS)), strict=True)
    return min(firsts), min(seconds)


def _thread_seconds(work: Work) -> float:
    start = time.thread_time()
    work()
    return time.thread_time() - start


def _clearly_faster_on_cpu(rival: Work, usual: Work) -> bool:
    """Race on this thread alone and by its CPU time, to which other work adds nothing."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(full_precision())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        rival_seconds, usual_seconds = _best_times(rival, usual, _thread_seconds)
    return 0 < rival_seconds * _CLEAR_LEAD < usual_seconds  # Windows' clock may not have ticked


def _trial_operands(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return rows and a weight whose product takes a few milliseconds."""
    x, weight = torch.full((192 + 1024, 512), 0.125, dtype=dtype, device="cpu").split([192, 1024])
    return x, weight


@functools.cache
def _torch_beats_tile(part: str) -> bool:
    x, weight = _trial_operands(torch.float32)
    packed, rows = pack(weight), torch.arange(len(x), device="cpu")
    if part == "layers":
        return _clearly_faster_on_cpu(lambda: x @ weight.T, lambda: linear(x, packed))
    return _clearly_faster_on_cpu(
        lambda: reference.log_softmax_gather(x @ weight.T, rows, rows),
        lambda: head_cpu.fused_head(x, packed, rows, rows),
    )


def uses_tile(device: torch.device, part: str = "layers") -> bool:
    """Say whether our own tile runs the float32 products of the `layers`, or of the `head`."""
    if backend(device) != "numba":
        return False
    if asked := os.environ.get("PAIRSCORE_PRODUCTS"):
        if asked not in ("tile", "torch"):
            raise PairscoreError(f"PAIRSCORE_PRODUCTS is {asked!r}; use tile or torch, or unset it")
        return asked == "tile"
    return simd.HAS_TILE and not _torch_beats_tile(part)


@functools.cache
def cpu_multiplies_in(dtype: torch.dtype) -> torch.dtype:
    """Return a 16-bit dtype if this CPU's products are faster in it, and otherwise float32."""
    if dtype.itemsize > 2:
        return dtype
    x, weight = _trial_operands(dtype)
    x, wide_x = x[:48], x[:48].float()  # few rows, as a CPU without the instructions is very slow
    wide = weight.float()
    wins = _clearly_faster_on_cpu(
        lambda: functional.linear(x, weight), lambda: functional.linear(wide_x, wide)
    )
    return dtype if wins else torch.float32


def trial_rows(device: torch.device) -> int:
    """Return how many rows a GPU kernel is tried on. Triton's interpreter can afford only a few."""
    return 4095 if device.type == "cuda" and not os.environ.get("TRITON_INTERPRET") else 33


def _is_faster(fast: Work, simple: Work, device: torch.device) -> bool:
    # Each torch call gives up the interpreter lock, and a busy thread would keep it for 5 ms.
    with contextlib.ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SHORT_TURN)
        fast_seconds, simple_seconds = _best_times(fast, simple, lambda w: _seconds(w, device))
    return fast_seconds < simple_seconds


def is_right_and_faster(
    key: tuple[object, ...],
    fast: Callable[[], Tensor],
    simple: Callable[[], Tensor],
    tolerance: float,
    device: torch.device,
) -> bool:
    """Say whether a GPU kernel gives the simple path's results, and sooner, on this very device.

    `key` is the kernel's name, then whatever else the verdict depends on. Nothing is kept of a
    kernel that could not run: a missing compiler may yet be installed.
    """
    verdicts = _verdicts.setdefault(device, {})

    def is_right() -> bool:
        return float((fast().float() - simple().float()).abs().max()) <= tolerance  # not for NaN

    if key not in verdicts:
        try:
            right = cached_verdict((*key, *identity(device)), is_right)
            verdicts[key] = right and _is_faster(fast, simple, device)
        except torch.OutOfMemoryError:
            raise  # says nothing of the kernel
        except Exception as error:  # a compiler or launch failure, of any of Triton's types
            log.info("The %s kernel does not run here (%s).", key[0], type(error).__name__)
            return False
    return verdicts[key]


def choices(device: torch.device, dtype: torch.dtype) -> dict[str, str]:
    """Name the winners of this device's races, for the provenance.

    A GPU's races are run as their kernels are first needed, and the latest of each is named.
    """
    if backend(device) != "numba":
        raced = _verdicts.get(device, {}).items()
        winners = {str(key[0]): "used" if won else "not used" for key, won in raced}
        return {"layers": backend(device), **winners}
    layers = "tile" if dtype == torch.float32 and uses_tile(device) else "torch"
    if cpu_multiplies_in(dtype) != dtype:
        layers = "torch, in float32"
    return {"layers": layers, "head": "tile" if uses_tile(device, "head") else "torch"}
