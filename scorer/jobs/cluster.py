"""Scoring on Ray: one model in each actor. The driver alone reads and commits."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from pairscore.engine.chunks import FIRST_BYTES
from pairscore.engine.loop import Loop
from pairscore.engine.scheduler import Scheduler, ScoredChunk
from pairscore.errors import PairscoreError
from pairscore.jobs.backends import Backends
from pairscore.jobs.identity import differences
from pairscore.jobs.job import Job
from pairscore.jobs.pages import from_bytes, to_bytes
from pairscore.jobs.ray_session import ray_session
from pairscore.settings import ModelSettings, Request

_IN_FLIGHT = 2  # chunks for each actor: one is prepared while the other runs
_RETRIES = 4  # of a chunk whose actor dies
_PATIENCE = 300.0  # seconds until a silent actor's chunk goes to an idle one
_log = logging.getLogger("pairscore")


class Task(NamedTuple):
    """What a worker is to do. Every call carries it, so a restarted actor needs no other word."""

    settings: ModelSettings
    request: Request
    chunk_seconds: float


@dataclass(frozen=True)
class _Reply:
    provenance: dict[str, Any]
    warnings: list[str]
    next_cost: float  # the size of chunk that the worker would like next
    scored: ScoredChunk | None = None
    # Frames travel as bytes: pickling a slice would send all the strings that it has views of.
    results: bytes = b""


class _Warnings(logging.Handler):
    """Keeps a worker's warnings for the driver to show."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.messages:
            self.messages.append(message)


class Worker:
    """Runs tasks in an actor. `sharers` workers, this one among them, share its device's memory."""

    def __init__(self, threads: int, sharers: int = 1) -> None:
        for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ.setdefault(name, str(threads))
        self._backends, self._warnings = Backends(), _Warnings()
        _log.addHandler(self._warnings)
        self._sharers = sharers
        self._max_memory: int | None = None
        self._loops: dict[Task, Loop] = {}  # at most one
        self._loading, self._running = threading.Lock(), threading.Lock()

    def _loop(self, task: Task) -> Loop:
        with self._loading:
            if task not in self._loops:
                self._loops.clear()  # so that its model can be freed
                engine = self._backends.engine(self._within_share(task.settings))
                self._loops[task] = Loop(engine, task.request, task.chunk_seconds)
            return self._loops[task]

    def _within_share(self, settings: ModelSettings) -> ModelSettings:
        """Limit the memory to this worker's share of what was free before any model loaded."""
        if self._sharers == 1:
            return settings
        if self._max_memory is None:
            from pairscore.loaders.allowance import allowance
            from pairscore.models.device import choose_device

            whole = allowance(choose_device("cpu"), None)
            self._max_memory = whole.taken + whole.room // self._sharers
            if settings.max_memory:
                self._max_memory = min(self._max_memory, settings.max_memory // self._sharers)
        return replace(settings, max_memory=self._max_memory)

    def start(self, task: Task) -> _Reply:
        loop = self._loop(task)
        return _Reply(loop.provenance, list(self._warnings.messages), FIRST_BYTES)

    def score(self, task: Task, rows: bytes, low_precision: bool) -> _Reply:
        loop = self._loop(task)
        batch = loop.prepare(from_bytes(rows))
        with self._running:
            finish = loop.run(batch, low_precision)
        scored = finish()
        return replace(
            self.start(task),
            next_cost=loop.sizer.cost,
            scored=replace(scored, results=pl.DataFrame()),
            results=to_bytes(scored.results),
        )


@dataclass
class _Actor:
    handle: Any
    ready: bool = False
    busy: int = 0
    cost: float = FIRST_BYTES


class _Assignment(NamedTuple):
    actor: _Actor
    rows: pl.DataFrame
    since: float


@contextlib.contextmanager
def open_cluster(job: Job) -> Iterator["Cluster"]:
    if job.models[0].device not in ("auto", "cpu", "cuda"):
        raise PairscoreError("with --ray, --device is auto, cpu or cuda: Ray assigns the GPUs")
    with ray_session(job.running.ray or "local") as ray:
        count, needs = share_out(ray.nodes(), job.models[0].device, job.running.workers)
        actor = ray.remote(Worker).options(
            **needs, max_restarts=-1, max_task_retries=_RETRIES, max_concurrency=_IN_FLIGHT
        )
        machines = sum(1 for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
        sharers = 1 if needs["num_gpus"] else math.ceil(count / machines)
        handles = [actor.remote(max(int(needs["num_cpus"]), 1), sharers) for _ in range(count)]
        _log.info("Ray: %d worker(s) on %s", count, "GPUs" if needs["num_gpus"] else "CPUs")
        try:
            yield Cluster(ray, handles)
        finally:
            for handle in handles:
                ray.kill(handle)


def share_out(
    nodes: list[dict[str, Any]], device: str, workers: int | None
) -> tuple[int, dict[str, float]]:
    """Decide how many workers there are, and what each holds: a GPU, or up to eight cores."""
    alive = [node["Resources"] for node in nodes if node["Alive"]]
    gpus = [int(node["GPU"]) for node in alive if node.get("GPU")]
    if device == "cuda" and not gpus:
        raise PairscoreError("--device cuda: Ray sees no GPU")
    if gpus and device != "cpu":
        if (workers or 0) > sum(gpus):
            raise PairscoreError(f"--workers {workers}: Ray has only {sum(gpus)} GPU(s)")
        cores = min(node.get("CPU", 0) // node["GPU"] for node in alive if node.get("GPU"))
        return workers or sum(gpus), {"num_gpus": 1, "num_cpus": cores}
    cpus = [int(node["CPU"]) for node in alive if node.get("CPU", 0) >= 1]
    if not cpus:
        raise PairscoreError("Ray has no node with a CPU to work on")
    count = workers or sum(max(cores // 8, 1) for cores in cpus)
    fits = [each for each in range(max(cpus), 0, -1) if sum(n // each for n in cpus) >= count]
    return count, {"num_gpus": 0, "num_cpus": fits[0] if fits else 0}


class Cluster:
    """A `Backend` of Ray actors, for one task after another."""

    def __init__(self, ray: Any, handles: list[Any]) -> None:
        self._ray, self._handles = ray, handles
        self._patience = _PATIENCE
        self._shown: set[str] = set()
        self._scoring: dict[Any, _Assignment] = {}

    def begin(self, task: Task) -> None:
        """Have every worker load the task's model, and wait for the first."""
        self._task, self._actors = task, [_Actor(handle) for handle in self._handles]
        self._starting = {actor.handle.start.remote(task): actor for actor in self._actors}
        while not (first := self._wait()):
            pass
        self.provenance: dict[str, Any] = self._get(first).provenance

    def score(self, scheduler: Scheduler, low_precision: bool = False) -> None:
        try:
            while self._hand_out(scheduler, low_precision):
                self._reclaim(scheduler)
                if call := self._wait():
                    self._receive(call, scheduler)
        finally:  # after a failure, the chunks under way belong to no later pass
            self._scoring.clear()
            for actor in self._actors:
                actor.busy = 0

    def _hand_out(self, scheduler: Scheduler, low_precision: bool) -> bool:
        """Keep the ready actors busy. Return False when all work is done."""
        while free := [actor for actor in self._actors if actor.ready and actor.busy < _IN_FLIGHT]:
            actor = min(free, key=lambda each: each.busy)
            if (rows := scheduler.take(actor.cost)) is None:
                return bool(self._scoring)
            call = actor.handle.score.remote(self._task, to_bytes(rows), low_precision)
            self._scoring[call] = _Assignment(actor, rows, time.monotonic())
            actor.busy += 1
        return True

    def _receive(self, call: Any, scheduler: Scheduler) -> None:
        reply = self._get(call)
        if found := differences(self.provenance, reply.provenance):
            raise PairscoreError(f"the workers have different models: {'; '.join(found)}")
        if reply.scored is None:
            self._starting.pop(call).ready = True
            return
        actor, rows, _ = self._scoring.pop(call)
        actor.busy, actor.cost = actor.busy - 1, reply.next_cost
        scheduler.give_back(rows[reply.scored.rows :])
        scheduler.commit(replace(reply.scored, results=from_bytes(reply.results)))
        scheduler.advance(reply.scored.rows)

    def _reclaim(self, scheduler: Scheduler) -> None:
        """Take back overdue chunks, since Ray waits for ever for an actor whose machine is gone."""
        if not any(actor.ready and not actor.busy for actor in self._actors):
            return
        for call, (actor, rows, since) in list(self._scoring.items()):
            if time.monotonic() - since > self._patience:
                del self._scoring[call]
                scheduler.give_back(rows)
                actor.busy -= 1
                if actor.ready:
                    actor.ready = False
                    self._starting[actor.handle.start.remote(self._task)] = actor
                self._patience *= 2  # in case the chunk is merely slow

    def _wait(self) -> Any:
        done, _ = self._ray.wait([*self._starting, *self._scoring], timeout=0.25)
        return done[0] if done else None

    def _get(self, call: Any) -> _Reply:
        try:
            reply: _Reply = self._ray.get(call)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except self._ray.exceptions.RayError as error:
            raise ChildProcessError(f"a Ray worker failed for good: {error}") from error
        for message in reply.warnings:
            if message not in self._shown:
                self._shown.add(message)
                _log.warning("%s", message)
        return reply
