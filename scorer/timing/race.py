"""Times contenders in turn, each in a process of its own, so that drift hits them all alike."""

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
    """A process that holds `factory(*args)`. Start-up covers Python, imports and the model."""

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
        """The seconds that a method took inside the process, and its result."""
        return self._pool.submit(_call, method, args).result()

    def peak_memory_mb(self) -> float:
        return self._pool.submit(_memory).result()


def interleave(
    runs: Mapping[str, Callable[[], tuple[float, T]]], repeats: int
) -> dict[str, tuple[dict[str, float], T]]:
    """Each run's median, least and greatest seconds, and its last result."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(repeats)]
    return {
        name: (spread([turn[name][0] for turn in rounds]), rounds[-1][name][1]) for name in runs
    }


def spread(seconds: list[float]) -> dict[str, float]:
    return {"seconds": statistics.median(seconds), "least": min(seconds), "most": max(seconds)}
