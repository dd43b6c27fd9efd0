"""Compiles the CPU kernels with numba, and keeps them in a disk cache that cannot stop a job."""

import contextlib
import functools
import hashlib
import inspect
import logging
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

log = logging.getLogger("pairscore")
# Without TBB or OpenMP, as on most Macs, numba aborts the process if two threads start parallel
# loops at once. Each loop takes all the cores, so taking turns costs nothing.
_ONE_AT_A_TIME = threading.RLock()


@functools.cache
def _digest(source: Path) -> str:
    """Hash a source file and the kernel files that it imports, directly or not."""
    text = source.read_text("utf-8")
    names = re.findall(r"^from pairscore\.kernels\.(\w+) import", text, re.MULTILINE)
    imported = [_digest(Path(__file__).with_name(f"{name}.py")) for name in names]
    return hashlib.sha256(repr((text, imported)).encode()).hexdigest()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._sources = _digest(Path(inspect.getfile(function)))

    def _index_key(self, signature: Any, codegen: Any) -> tuple[object, ...]:
        # numba watches only the kernel's own file, and would keep stale copies of inlined code.
        return (*super()._index_key(signature, codegen), self._sources)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # so that the kernel, once compiled again, replaces it
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # a full disk, or damage that could not be flushed
            super().save_overload(signature, compiled)


@functools.cache
def _warn_of_no_cache() -> None:
    log.warning(
        "Compiled kernels cannot be saved here, so each run compiles them again. "
        "Set NUMBA_CACHE_DIR to a writable folder to keep them."
    )


def _compile(function: Callable[..., Any], parallel: bool) -> Any:
    dispatcher = njit(nogil=True, parallel=parallel)(function)
    try:
        dispatcher._cache = _Cache(function)  # what `cache=True` does, with numba's own class
    except RuntimeError:  # numba found no writable folder
        _warn_of_no_cache()
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on the first call, to run without the interpreter lock."""
    return _compile(function, parallel=False)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function with a `prange` loop as `kernel` does. Only Python may call it."""
    compiled = _compile(function, parallel=True)

    @functools.wraps(function)
    def in_turn(*args: Any) -> Any:
        with _ONE_AT_A_TIME:
            return compiled(*args)

    return in_turn
