"""Scoring on Ray: one model in each actor. The driver alone reads and commits."""

import contextlib
import logging
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from pairscore.errors import PairscoreError
from pairscore.jobs.feed import FIRST_COST, Feed, Piece
from pairscore.jobs.folder import Folder, Part
from pairscore.jobs.job import Advance, Job, differences
from pairscore.jobs.local import Local
from pairscore.jobs.pages import decode, encode

_IN_FLIGHT = 2  # chunks for each actor: one is prepared while the other runs
_RETRIES = 4  # of a chunk whose actor dies
_PATIENCE = 300.0  # seconds until a silent actor's chunk goes to an idle one
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class _Scored:
    count: int  # leading rows of the piece
    tokens: int
    forward: int
    scores: bytes
    next_cost: float
    provenance: dict[str, Any]


class Worker:
    """The model loads on first use, so that a restarted actor needs no word from the driver."""

    def __init__(self, job: Job, threads: int) -> None:
        for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ.setdefault(name, str(threads))
        self._job = job
        self._local: Local | None = None
        self._loading, self._preparing, self._running = (threading.Lock() for _ in range(3))

    def _loaded(self) -> Local:
        with self._loading:
            self._local = self._local or Local(self._job)
            return self._local

    def start(self) -> dict[str, Any]:
        return self._loaded().provenance

    def score(self, work: bytes) -> _Scored:
        local = self._loaded()
        with self._preparing:
            count, batch = local.pace.prepare(Piece(0, decode(work)))
        with self._running:
            scores = local.run(batch, lambda share: None)
        frame = encode(local.engine.finish(batch, scores))
        sizes = (count, batch.n_tokens, batch.n_forward)
        return _Scored(*sizes, frame, local.pace.cost, local.provenance)


@dataclass
class _Actor:
    handle: Any
    ready: bool = False
    busy: int = 0
    cost: float = FIRST_COST


@contextlib.contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """The `ray` module, connected. A session that the caller has opened is used as it is."""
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
            _keep_to_this_machine(stack)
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
    """Ray itself keeps trying a mistyped address for minutes."""
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise PairscoreError(f"cannot reach Ray at {address}: {error}") from error


def _keep_to_this_machine(stack: contextlib.ExitStack) -> None:
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the workers
        # Despite its name, this puts every system on loopback, with no probe for an outer address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    stack.enter_context(mock.patch.dict(os.environ, settings))
    stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    # With the dashboard and usage statistics both off, Ray still starts the dashboard's process,
    # which asks the metadata services of three clouds where it runs. No option stops that.
    stack.enter_context(
        mock.patch("ray._private.services.start_api_server", return_value=(None, None))
    )


@contextlib.contextmanager
def open_cluster(job: Job) -> Iterator["Cluster"]:
    if job.settings.device not in ("auto", "cpu", "cuda"):
        raise PairscoreError("with --ray, --device is auto, cpu or cuda: Ray assigns the GPUs")
    with ray_session(job.ray or "local") as ray:
        count, needs = _share_out(ray.nodes(), job)
        actor = ray.remote(Worker).options(
            **needs, max_restarts=-1, max_task_retries=_RETRIES, max_concurrency=_IN_FLIGHT
        )
        actors = [_Actor(actor.remote(job, max(int(needs["num_cpus"]), 1))) for _ in range(count)]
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
    if job.settings.device == "cuda" and not gpus:
        raise PairscoreError("--device cuda: Ray sees no GPU")
    if gpus and job.settings.device != "cpu":
        if (job.workers or 0) > sum(gpus):
            raise PairscoreError(f"--workers {job.workers}: Ray has only {sum(gpus)} GPU(s)")
        cores = min(node.get("CPU", 0) // node["GPU"] for node in alive if node.get("GPU"))
        return job.workers or sum(gpus), {"num_gpus": 1, "num_cpus": cores}
    cpus = [int(node["CPU"]) for node in alive if node.get("CPU", 0) >= 1]
    if not cpus:
        raise PairscoreError("Ray has no node with a CPU to work on")
    count = job.workers or sum(max(cores // 8, 1) for cores in cpus)
    fits = [each for each in range(max(cpus), 0, -1) if sum(n // each for n in cpus) >= count]
    return count, {"num_gpus": 0, "num_cpus": fits[0] if fits else 0}


class Cluster:
    def __init__(self, ray: Any, actors: list[_Actor]) -> None:
        self._ray, self._actors = ray, actors
        self._starting = {actor.handle.start.remote(): actor for actor in actors}
        self._scoring: dict[Any, tuple[_Actor, Piece, float]] = {}
        self._patience = _PATIENCE
        while not (first := self._wait()):
            pass
        self.provenance: dict[str, Any] = self._get(first)

    def score(self, feed: Feed, folder: Folder, advance: Advance) -> None:
        while self._hand_out(feed):
            self._reclaim(feed)
            if not (call := self._wait()):
                continue
            result = self._get(call)
            if call in self._starting:
                self._starting.pop(call).ready = True
                continue
            actor, piece, _ = self._scoring.pop(call)
            actor.busy, actor.cost = actor.busy - 1, result.next_cost
            if found := differences(self.provenance, result.provenance):
                raise PairscoreError(f"the workers have different models: {'; '.join(found)}")
            piece = feed.keep(piece, result.count)
            part = Part(piece.start, piece.stop, result.tokens, result.forward)
            folder.commit(part, decode(result.scores))
            advance(result.count)

    def _hand_out(self, feed: Feed) -> bool:
        """Keep the ready actors busy. False when all work is done."""
        while free := [actor for actor in self._actors if actor.ready and actor.busy < _IN_FLIGHT]:
            actor = min(free, key=lambda each: each.busy)
            if (piece := feed.take(actor.cost)) is None:
                return bool(self._scoring)
            call = actor.handle.score.remote(encode(piece.rows))
            self._scoring[call] = (actor, piece, time.monotonic())
            actor.busy += 1
        return True

    def _reclaim(self, feed: Feed) -> None:
        """Ray waits for ever to restart an actor whose machine is gone; the others need not."""
        if not any(actor.ready and not actor.busy for actor in self._actors):
            return
        for call, (actor, piece, since) in list(self._scoring.items()):
            if time.monotonic() - since > self._patience:
                del self._scoring[call]
                feed.keep(piece, 0)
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
