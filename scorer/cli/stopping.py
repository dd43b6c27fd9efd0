"""Ending a command cleanly on Ctrl-C, SIGTERM or a failing disk."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

import click


@contextlib.contextmanager
def stopping(advice: Callable[[], str]) -> Iterator[None]:
    """Unwind the block, so that it tidies up, and then say why and how to go on."""
    received = signal.SIGINT

    def interrupt(number: int, _frame: object) -> None:
        nonlocal received
        received = signal.Signals(number)
        raise KeyboardInterrupt

    def stop(why: str, status: int) -> NoReturn:
        click.echo(f"pairscore: {why}. {advice()}.", err=True)
        _drop_unwritable_output()
        sys.exit(status)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
            sys.stdout.flush()
        except KeyboardInterrupt:
            stop(f"stopped by {received.name}", 128 + received)
        except BrokenPipeError:
            raise  # as after `| head`; click ends quietly
        except OSError as error:
            stop(f"stopped: {error}", 1)


def _drop_unwritable_output() -> None:
    """Python flushes standard output as it exits, and would report a full disk a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
