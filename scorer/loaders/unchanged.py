"""Refuses to score with mapped files that were rewritten after the model loaded."""

import weakref
from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.models.base import HasLowPrecision, Model, Plan, Progress, Scores


class MappedFiles:
    def __init__(self) -> None:
        self._stamps: dict[Path, tuple[int, int, int]] = {}

    def add(self, file: Path) -> Path:
        """Remember the state of a file that is about to be mapped."""
        self._stamps.setdefault(file.absolute(), _stamp(file))
        return file

    def check(self) -> None:
        for file, before in self._stamps.items():
            try:
                now = _stamp(file)
            except FileNotFoundError:
                continue
            # A mapping outlives a file that is deleted or replaced, which then has another inode.
            if now[0] == before[0] and now != before:
                raise PairscoreError(
                    f"{file} was changed after the model loaded, and its weights are read from "
                    "there. Load the model again, or score a copy that nothing writes to"
                )

    def guarding(self, model: Any) -> Model:
        """Make the model, and its 16-bit twin, check the files before and after every run."""
        # A cycle of references would keep its weights in memory after its last user has gone.
        own, kind = weakref.ref(model), type(model)

        def checked(plan: Plan, progress: Progress) -> Scores:
            self.check()
            scores: Scores = kind.run(own(), plan, progress)
            self.check()
            return scores

        def checked_twin() -> Model:
            self.check()
            return self.guarding(kind.low_precision(own()))

        model.run = checked
        if isinstance(model, HasLowPrecision):
            vars(model)["low_precision"] = checked_twin
        guarded: Model = model
        return guarded


def _stamp(file: Path) -> tuple[int, int, int]:
    stat = file.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
