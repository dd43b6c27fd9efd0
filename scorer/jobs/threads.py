"""Iterators that work ahead on other threads. Ctrl-C waits for them, so no step may take long."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_THREADS = min(os.cpu_count() or 1, 8)


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, each made on another thread while the one before is in use."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, source, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, source, None)
            yield item


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map on several cores. Unlike `Executor.map`, it takes only a few items at a time."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
