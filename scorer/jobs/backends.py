"""Where a job's models run, in this process or on Ray, with one of them loaded at a time."""

import contextlib
import dataclasses
import gc
from typing import TYPE_CHECKING, Self

from pairscore.engine.loop import Loop
from pairscore.engine.scheduler import Backend
from pairscore.jobs.job import Job
from pairscore.progress import Stopwatch
from pairscore.settings import ModelSettings

if TYPE_CHECKING:
    from pairscore.engine.engine import Engine
    from pairscore.jobs.cluster import Cluster

_MASKED_METHODS = {"auto", "pll", "pll-word", "cloze"}


class Backends:
    """Keeps the last model loaded, so that several jobs in a row load it once.

    `engine` is one that is loaded already, such as that of a model in memory.
    """

    def __init__(self, engine: "Engine | None" = None) -> None:
        self._engine = engine
        self._cluster: Cluster | None = None
        self._closing = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine = self._cluster = None
        self._closing.close()

    def open(self, job: Job, settings: ModelSettings, waits: Stopwatch) -> Backend:
        """Make ready to score a job's request with one of its models."""
        if job.running.ray is None:
            return Loop(self.engine(settings), job.request, job.running.commit_every, waits)
        from pairscore.jobs.cluster import Task, open_cluster

        if self._cluster is None:
            self._cluster = self._closing.enter_context(open_cluster(job))
        self._cluster.begin(Task(settings, job.request, job.running.commit_every))
        return self._cluster

    def engine(self, settings: ModelSettings) -> "Engine":
        """Load a model in this process, in place of the one before."""
        # Imported here, since torch takes seconds and a Ray driver never needs it.
        from pairscore.engine.engine import Engine

        if self._engine is None or not _can_serve(self._engine, settings):
            if self._engine is not None:
                self._engine = None
                gc.collect()  # a model's modules refer to each other, so counting does not free it
            self._engine = Engine(settings)
        elif self._engine.settings != settings:
            self._engine = Engine(settings, self._engine.model)
        return self._engine


def _can_serve(engine: "Engine", wanted: ModelSettings) -> bool:
    """Tell whether two settings differ only in how text is put to the model."""
    loaded = engine.settings
    free = ["bos", "separator", "name"]
    if engine.model.info.masked and {loaded.method, wanted.method} <= _MASKED_METHODS:
        free.append("method")
    return dataclasses.replace(loaded, **{name: vars(wanted)[name] for name in free}) == wanted
