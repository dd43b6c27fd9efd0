"""Returns an expert's results to the rows that they came from, on CPUs."""

from typing import Any

from numba import prange
from torch import Tensor

from pairscore.kernels.jit import parallel_kernel
from pairscore.kernels.tasks import threads


@parallel_kernel
def _add_weighted(total: Any, rows: Any, output: Any, weights: Any) -> None:
    for place in prange(len(rows)):
        target, source, weight = total[rows[place]], output[place], weights[place]
        for term in range(len(target)):
            target[term] += weight * source[term]


def add_weighted(total: Tensor, rows: Tensor, output: Tensor, weights: Tensor) -> None:
    """Do `total[rows] += weights[:, None] * output` in one pass. No row may come twice."""
    threads()
    _add_weighted(total.numpy(), rows.numpy(), output.float().numpy(), weights.numpy())
