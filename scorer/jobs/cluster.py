"""Scoring on Ray: one model in each actor. The driver alone reads and commits."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from pairscore.engine.chunks import FIRST_BYTES, Chunk
from pairscore.engine.work import ScoredChunk, Work
from pairscore.errors import PairscoreError
from pairscore.jobs.identity import differences
from pairscore.jobs.job import Job
from pairscore.jobs.model import ModelToLoad
from pairscore.jobs.pages import from_bytes, to_bytes
from pairscore.jobs.ray_session import ray_session

if TYPE_CHECKING:
    from pairscore.engine.stages import Stages

_IN_FLIGHT = 2  # chunks for each actor: one is prepared while the other runs
_RETRIES = 4  # of a chunk whose actor dies
_PATIENCE = 300.0  # seconds until a silent actor's chunk goes to an idle one
# Frames travel apart, as bytes: pickling a slice would send all the strings that it has views of.
_NO_ROWS = pl.DataFrame()
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class _Reply:
    scored: ScoredChunk
    results: bytes
    next_cost: float  # the size of chunk that the worker would like next
    provenance: dict[str, Any]


class Worker:
    """The model loads on first use, so that a restarted actor needs no word from the driver."""

    def __init__(self, job: Job, model: ModelToLoad, threads: int) -> None:
        for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ.setdefault(name, str(threads))
        self._job, self._model = job, model
        self._stages: Stages | None = None
        self._loading, self._running = threading.Lock(), threading.Lock()

    def _loaded(self) -> "Stages":
        with self._loading:
            if self._stages is None:
                self._stages = self._model.load(self._job)
            return self._stages

    def start(self) -> dict[str, Any]:
        return self._loaded().provenance

    def score(self, chunk: Chunk, rows: bytes) -> _Reply:
        stages = self._loaded()
        prepared = stages.prepare(replace(chunk, rows=from_bytes(rows)))
        with self._running:
            raw = stages.run(prepared)
        scored = stages.finish(prepared, raw)
        return _Reply(
            replace(scored, results=_NO_ROWS),
            to_bytes(scored.results),
            stages.sizer.cost,
            stages.provenance,
        )


@dataclass
class _Actor:
    handle: Any
    ready: bool = False
    busy: int = 0
    cost: float = FIRST_BYTES


class _Assignment(NamedTuple):
    actor: _Actor
    chunk: Chunk
    since: float


@contextlib.contextmanager
def open_cluster(job: Job, model: ModelToLoad) -> Iterator["Cluster"]:
    if model.settings.device not in ("auto", "cpu", "cuda"):
        raise PairscoreError("with --ray, --device is auto, cpu or cuda: Ray assigns the GPUs")
    with ray_session(job.running.ray or "local") as ray:
        count, needs = _share_out(ray.nodes(), job)
        actor = ray.remote(Worker).options(
            **needs, max_restarts=-1, max_task_retries=_RETRIES, max_concurrency=_IN_FLIGHT
        )
        threads = max(int(needs["num_cpus"]), 1)
        actors = [_Actor(actor.remote(job, model, threads)) for _ in range(count)]
        _log.info("Ray: %d worker(s) on %s", count, "GPUs" if needs["num_gpus"] else "CPUs")
        try:
            yield Cluster(ray, actors)
        finally:
            for each in actors:
                ray.kill(each.handle)


def _share_out(nodes: list[dict[str, Any]], job: Job) -> tuple[int, dict[str, float]]:
    """How many workers, and what each holds: a GPU, or up to eight cores unless told otherwise."""
    alive = [node["Resources"] for node in nodes if node["Alive"]]
    gpus = [int(node["GPU"]) for node in alive if node.get("GPU")]
    if job.models[0].device == "cuda" and not gpus:
        raise PairscoreError("--device cuda: Ray sees no GPU")
    if gpus and job.models[0].device != "cpu":
        if (job.running.workers or 0) > sum(gpus):
            raise PairscoreError(
                f"--workers {job.running.workers}: Ray has only {sum(gpus)} GPU(s)"
            )
        cores = min(node.get("CPU", 0) // node["GPU"] for node in alive if node.get("GPU"))
        return job.running.workers or sum(gpus), {"num_gpus": 1, "num_cpus": cores}
    cpus = [int(node["CPU"]) for node in alive if node.get("CPU", 0) >= 1]
    if not cpus:
        raise PairscoreError("Ray has no node with a CPU to work on")
    count = job.running.workers or sum(max(cores // 8, 1) for cores in cpus)
    fits = [each for each in range(max(cpus), 0, -1) if sum(n // each for n in cpus) >= count]
    return count, {"num_gpus": 0, "num_cpus": fits[0] if fits else 0}


class Cluster:
    def __init__(self, ray: Any, actors: list[_Actor]) -> None:
        self._ray, self._actors = ray, actors
        self._starting = {actor.handle.start.remote(): actor for actor in actors}
        self._scoring: dict[Any, _Assignment] = {}
        self._patience = _PATIENCE
        while not (first := self._wait()):
            pass
        self.provenance: dict[str, Any] = self._get(first)

    def score(self, work: Work) -> None:
        while self._hand_out(work):
            self._reclaim(work)
            if not (call := self._wait()):
                continue
            reply = self._get(call)
            if call in self._starting:
                self._starting.pop(call).ready = True
                continue
            actor, chunk, _ = self._scoring.pop(call)
            actor.busy, actor.cost = actor.busy - 1, reply.next_cost
            if found := differences(self.provenance, reply.provenance):
                raise PairscoreError(f"the workers have different models: {'; '.join(found)}")
            work.give_back(chunk.rows[reply.scored.rows :])
            work.commit(replace(reply.scored, results=from_bytes(reply.results)))
            work.advance(reply.scored.rows)

    def _hand_out(self, work: Work) -> bool:
        """Keep the ready actors busy. False when all work is done."""
        while free := [actor for actor in self._actors if actor.ready and actor.busy < _IN_FLIGHT]:
            actor = min(free, key=lambda each: each.busy)
            if (chunk := work.take(actor.cost)) is None:
                return bool(self._scoring)
            call = actor.handle.score.remote(replace(chunk, rows=_NO_ROWS), to_bytes(chunk.rows))
            self._scoring[call] = _Assignment(actor, chunk, time.monotonic())
            actor.busy += 1
        return True

    def _reclaim(self, work: Work) -> None:
        """Ray waits for ever to restart an actor whose machine is gone; the others need not."""
        if not any(actor.ready and not actor.busy for actor in self._actors):
            return
        for call, (actor, chunk, since) in list(self._scoring.items()):
            if time.monotonic() - since > self._patience:
                del self._scoring[call]
                work.give_back(chunk.rows)
                actor.busy -= 1
                if actor.ready:
                    actor.ready = False
                    self._starting[actor.handle.start.remote()] = actor
                self._patience *= 2  # in case the chunk is merely slow

    def _wait(self) -> Any:
        done, _ = self._ray.wait([*self._starting, *self._scoring], timeout=0.25)
        return done[0] if done else None

    def _get(self, call: Any) -> Any:
        try:
            return self._ray.get(call)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except self._ray.exceptions.RayError as error:
            raise ChildProcessError(f"a Ray worker failed for good: {error}") from error
