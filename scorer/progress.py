"""Showing progress, as a bar or an occasional line in the log, and timing a run's stages."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any, Self

LOG_EVERY = 30.0  # seconds
_log = logging.getLogger("pairscore")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


class Stopwatch:
    """Adds up seconds under names."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - began


class Meter:
    """Counts sentences. `done` were finished by an earlier run, and stay out of the rate."""

    def __init__(self, verb: str, total: int | None, shown: bool, done: int = 0) -> None:
        self._verb, self._total, self._shown = verb, total, shown
        self._before = done
        self._count = float(done)
        self._began = self._logged = time.monotonic()
        self._bar: Any = None
        if shown and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=verb,
                total=total,
                initial=done,
                unit=" sentences",
                delay=0.5,
                leave=False,
                smoothing=0.02,
                dynamic_ncols=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: float) -> None:
        self._count += count
        now = time.monotonic()
        if self._bar is not None:
            self._bar.update(round(self._count) - self._bar.n)
        elif self._shown and now - self._logged >= LOG_EVERY and self._count > self._before:
            self._logged = now
            rate = (self._count - self._before) / (now - self._began)
            line = f"{self._verb} {self._count:,.0f}"
            if self._total:
                left = duration(max(self._total - self._count, 0) / rate)
                line += f" of {self._total:,} sentences, {rate:,.1f} a second, {left} left"
            else:
                line += f" sentences, {rate:,.0f} a second"
            _log.info(line)
