"""Connecting to a Ray cluster, or starting one on this machine."""

import contextlib
import logging
import re
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.jobs.ray_loopback import keep_to_this_machine


@contextlib.contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected. A session that the caller has opened is used as it is."""
    try:
        import ray
    except ImportError:
        raise PairscoreError(
            "--ray needs Ray: pip install '.[ray]' in pairscore's folder"
        ) from None
    if ray.is_initialized():
        yield ray
        return
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == "local":
            stack.enter_context(keep_to_this_machine())
            # A count of TPUs spares Ray asking a cloud's metadata service about them.
            options |= {"include_dashboard": False, "resources": {"TPU": 0}}
        else:
            _check_reachable(address)
        stack.callback(ray.shutdown)
        try:
            ray.init(address, **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise PairscoreError(f"cannot use Ray at {address}: {error}") from error
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put in its own
        yield ray


def _check_reachable(address: str) -> None:
    """Refuse a mistyped address, which Ray itself would keep trying for minutes."""
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise PairscoreError(f"cannot reach Ray at {address}: {error}") from error
