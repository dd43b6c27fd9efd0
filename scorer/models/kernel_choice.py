"""Chooses between our kernels and torch's, by checking and timing them on the device itself."""

import logging
import time
from collections.abc import Callable

import numpy as np
import torch

from pairscore.cache import cached_verdict
from pairscore.models.device import identity

log = logging.getLogger("pairscore")


def elapsed(work: Callable[[], object], device: torch.device, repeats: int = 5) -> float:
    """The median time of `work` on the device, in seconds, after one warm-up call."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def is_right_and_faster(
    key: tuple[object, ...],
    fast: Callable[[], torch.Tensor],
    simple: Callable[[], torch.Tensor],
    tolerance: float,
    device: torch.device,
) -> bool:
    """Whether a kernel gives the simple path's results, and sooner, on this very device.

    `key` is the kernel's name, then whatever else the verdict depends on. The verdict is cached,
    unless the kernel could not run: a missing compiler may yet be installed.
    """
    kernel_name, checked = key[0], False

    def check() -> bool:
        nonlocal checked
        checked = True
        largest_error = float((fast().float() - simple().float()).abs().max())
        is_right = largest_error <= tolerance  # False for NaN
        return is_right and elapsed(fast, device) < elapsed(simple, device)

    try:
        verdict = cached_verdict((*key, *identity(device)), check)
        if verdict and not checked:
            fast()  # the verdict may come from a machine that has a compiler, and this has none
        return verdict
    except torch.OutOfMemoryError:
        raise  # says nothing of the kernel
    except Exception as error:  # a compiler or launch failure, of any of Triton's types
        log.info("The %s kernel does not run here (%s).", kernel_name, type(error).__name__)
        return False
