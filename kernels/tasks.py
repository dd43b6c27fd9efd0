"""Shares a CPU kernel's tasks among threads, by work stealing."""

from typing import Any

import numba
import numpy as np
import torch
from numba import njit

from pairscore.kernels.simd import take_next

_APART = 16  # keeps the workers' counters in separate cache lines


def threads() -> int:
    """Make numba use as many threads as torch does, and return that number."""
    wanted = torch.get_num_threads()
    count = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(count)
    if torch.get_num_threads() != wanted:  # numba resets their shared OpenMP pool when it starts
        torch.set_num_threads(wanted)
    return count


def new_counters() -> np.ndarray:
    """Return a row for each worker, in which `next_task` counts how many of its tasks are taken."""
    return np.zeros((threads(), _APART), np.int64)


@njit(forceinline=True)
def next_task(taken: Any, me: int, tasks: int) -> int:
    """Take the next of this worker's own run of tasks, then of the others'. Return -1 at the end.

    Neighbouring tasks share their weights. Who does a task must not change its result.
    """
    workers = len(taken)
    for other in range(workers):
        owner = (me + other) % workers
        task = tasks * owner // workers + take_next(taken, owner * _APART)
        if task < tasks * (owner + 1) // workers:
            return task
    return -1
