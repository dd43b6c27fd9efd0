"""Where pairscore keeps what it can make again, and short answers kept there."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from pairscore import __version__


def cache_dir() -> Path:
    """`PAIRSCORE_CACHE`, else `pairscore` in the user's cache folder."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PAIRSCORE_CACHE") or base / "pairscore")


def cached_answer(key: tuple[object, ...], ask: Callable[[], str]) -> str:
    """The one-line result of `ask`, which runs once for each key and version of pairscore."""
    path = cache_dir() / "answers" / hashlib.sha256(repr((__version__, key)).encode()).hexdigest()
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
