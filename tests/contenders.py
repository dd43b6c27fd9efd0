"""A `timing.race.ContenderProcess` that spares a test the start of another process."""

import contextlib
import time


class ContenderInThisProcess(contextlib.nullcontext):
    startup_s = 0.0

    def __init__(self, factory, *args):
        super().__init__(self)
        self._contender = factory(*args)

    def call(self, method, *args):
        began = time.perf_counter()
        result = getattr(self._contender, method)(*args)
        return time.perf_counter() - began, result

    def peak_memory_mb(self):
        return 0.0
