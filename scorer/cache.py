"""Where pairscore keeps what it can make again, and yes-or-no verdicts kept there."""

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


def cached_verdict(key: tuple[object, ...], check: Callable[[], bool]) -> bool:
    """The result of `check`, run once for each key and version of pairscore."""
    path = cache_dir() / "verdicts" / hashlib.sha256(repr((__version__, key)).encode()).hexdigest()
    with contextlib.suppress(OSError, KeyError):
        return {b"yes": True, b"no": False}[path.read_bytes()]
    verdict = check()
    with contextlib.suppress(OSError):  # a read-only home only costs the check next time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"yes" if verdict else b"no")
    return verdict
