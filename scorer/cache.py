"""Where pairscore keeps what it can make again, and short answers kept there."""

import contextlib
import functools
import hashlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

from pairscore import __version__

_JUDGED = ("kernels", "plan", "tokens", "networks", "models", "loaders")  # what answers are about


def cache_dir() -> Path:
    """Find `PAIRSCORE_CACHE`, or else `pairscore` in the user's cache folder."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PAIRSCORE_CACHE") or base / "pairscore")


@functools.cache
def _code_digest() -> str:
    """Hash the code that answers are about. It changes between versions, in a checkout."""
    digest = hashlib.sha256(__version__.encode())
    for name in _JUDGED:
        package = importlib.util.find_spec(f"pairscore.{name}")
        for folder in (package and package.submodule_search_locations) or ():
            for source in sorted(Path(folder).rglob("*.py")):
                digest.update(source.read_bytes())
    return digest.hexdigest()


def cached_answer(key: tuple[object, ...], ask: Callable[[], str]) -> str:
    """Return the one-line result of `ask`, which runs once for each key and state of the code."""
    name = hashlib.sha256(repr((_code_digest(), key)).encode()).hexdigest()
    path = cache_dir() / "answers" / name
    with contextlib.suppress(OSError, UnicodeError):
        if (kept := path.read_text("utf-8")).endswith("\n"):  # else it was cut short
            return kept[:-1]
    answer = ask()
    with contextlib.suppress(OSError):  # a read-only home only costs the work next time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(answer + "\n", "utf-8")
    return answer


def cached_verdict(key: tuple[object, ...], check: Callable[[], bool]) -> bool:
    return cached_answer(key, lambda: str(check())) == "True"
