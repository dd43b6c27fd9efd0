"""Times contenders in turn, each in a process of its own, so that drift hits them all alike."""

import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self, TypeVar

T = TypeVar("T")
_contender: Any = None  # in a worker process


def _build(factory: Callable[..., Any], args: tuple[Any, ...]) -> None:
    global _contender
    _contender = factory(*args)


def _call(method: str, args: tuple[Any, ...]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = getattr(_contender, method)(*args)
    return time.perf_counter() - began, result


def _memory() -> float:
    from pairscore.timing.machine import peak_memory_mb

    return peak_memory_mb()


class ContenderProcess:
    """Holds `factory(*args)` in a process. Start-up covers Python, imports and the model."""

    def __init__(self, factory: Callable[..., Any], *args: Any) -> None:
        began = time.perf_counter()
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            self._pool.submit(_build, factory, args).result()
        except BaseException:
            self._pool.shutdown()
            raise
        self.startup_s = time.perf_counter() - began

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def call(self, method: str, *args: Any) -> tuple[float, Any]:
        """Return the seconds that a method took inside the process, and its result."""
        return self._pool.submit(_call, method, args).result()

    def peak_memory_mb(self) -> float:
        return self._pool.submit(_memory).result()


def interleave(
    runs: Mapping[str, Callable[[], tuple[float, T]]], repeats: int, enough: float = math.inf
) -> dict[str, tuple[dict[str, float], T]]:
    """Return the `spread` of each run's seconds, and its last result.

    A run is not repeated once it has taken `enough` seconds in all.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    results = {}
    for _ in range(repeats):
        for name, run in runs.items():
            if sum(seconds[name]) < enough:
                taken, results[name] = run()
                seconds[name].append(taken)
    return {name: (spread(seconds[name]), results[name]) for name in runs}


def spread(seconds: list[float]) -> dict[str, float]:
    median, least, most = statistics.median(seconds), min(seconds), max(seconds)
    return {"seconds": median, "least": least, "most": most, "runs": len(seconds)}
