"""Refusing to score in a forked copy of a process that has scored.

polars, numba and torch keep pools of threads. A fork copies the pools without their threads, so
the child would wait for them for ever.
"""

import os

from pairscore.errors import PairscoreError

_scoring_process: int | None = None


def refuse_after_fork() -> None:
    global _scoring_process
    _scoring_process = _scoring_process or os.getpid()
    if _scoring_process != os.getpid():
        raise PairscoreError(
            "this process was forked from one that has used pairscore, and would hang. Start it "
            "with multiprocessing.get_context('spawn'), and make the Scorer there"
        )
