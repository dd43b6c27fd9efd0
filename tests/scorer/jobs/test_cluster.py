import ipaddress
import socket
from types import SimpleNamespace

import polars as pl
import psutil
import pytest

from pairscore import PairscoreError
from pairscore.engine import chunks
from pairscore.engine.scheduler import MemoryStore, Scheduler, ScoredChunk
from pairscore.jobs import cluster, ray_loopback
from pairscore.jobs.pages import from_bytes
from pairscore.jobs.store import FolderStore

pytest.importorskip("ray")


def rays_processes():
    found = {}
    for child in psutil.Process().children(recursive=True):
        try:
            found[child] = " ".join(child.cmdline())
        except psutil.Error:
            continue
    return {child: line for child, line in found.items() if "ray" in line}


def test_two_workers_of_which_one_is_killed(score, monkeypatch, same, expected):
    real, seen = FolderStore.commit, {}

    def commit(store, scored):
        real(store, scored)
        if not seen:
            seen.update(rays_processes())
            workers = [child for child, line in seen.items() if line.startswith("ray::Worker")]
            assert len(workers) == 2
            for child in seen:
                for link in child.net_connections("inet") if child.is_running() else ():
                    far = ipaddress.ip_address(link.raddr.ip if link.raddr else "127.0.0.1")
                    assert (getattr(far, "ipv4_mapped", None) or far).is_loopback
            max(workers, key=lambda child: child.memory_info().rss).kill()  # it has the model

    monkeypatch.setattr(FolderStore, "commit", commit)
    monkeypatch.setattr(chunks, "MAX_ROWS", 20)
    result = score("in.csv", "-o", "out.parquet", "--ray", "local", "--workers", "2")
    assert result.exit_code == 0, result.stderr
    same(pl.read_parquet("out.parquet"), expected)
    assert not any("dashboard.py" in line for line in seen.values())  # it calls cloud addresses


def test_an_address_where_no_ray_listens_fails_at_once(score):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        result = score("in.csv", "--ray", f"127.0.0.1:{taken.getsockname()[1]}")
    assert result.exit_code == 2
    assert "cannot reach Ray" in result.stderr


def share_out(nodes, device="auto", workers=None):
    nodes = [{"Alive": True, "Resources": resources} for resources in nodes]
    count, needs = cluster.share_out(nodes, device, workers)
    return count, needs["num_gpus"], needs["num_cpus"]


def test_workers_take_every_gpu_or_share_the_cores():
    nodes = [{"CPU": 16, "GPU": 4}, {"CPU": 32, "GPU": 2}, {}]
    assert share_out(nodes) == (6, 1, 4)
    assert share_out(nodes, "cpu") == (6, 0, 8)
    assert share_out([{"CPU": 2}]) == (1, 0, 2)
    assert share_out([{"CPU": 2}], workers=3) == (3, 0, 0)
    with pytest.raises(PairscoreError, match="no GPU"):
        share_out([{"CPU": 2}], "cuda")
    with pytest.raises(PairscoreError, match="only 6"):
        share_out(nodes, workers=7)


def test_the_chunks_of_a_lost_machine_go_to_the_others(monkeypatch, caplog):
    """A stand-in for Ray, in which one actor starts once and then never answers."""
    answers = {}

    def actor(lives):
        def call(answer):
            answers[reference := object()] = answer if next(lives) else None
            return reference

        def score(task, rows, low_precision):
            count = from_bytes(rows).height
            return call(cluster._Reply({}, [], 1, ScoredChunk(None, count, 0, 0), rows))

        start = SimpleNamespace(remote=lambda task: call(cluster._Reply({}, ["Mind!"], 1)))
        return SimpleNamespace(start=start, score=SimpleNamespace(remote=score))

    def wait(calls, timeout):
        return [call for call in calls if answers[call] is not None], []

    monkeypatch.setattr(cluster, "_PATIENCE", 0.0)
    monkeypatch.setattr(chunks, "MAX_ROWS", 1)
    actors = [actor(iter([True] + [False] * 9)), actor(iter([True] * 99))]
    store, work = MemoryStore(), pl.DataFrame({"_row": range(6), "_cost": 1, "_first": True})
    backend = cluster.Cluster(SimpleNamespace(wait=wait, get=answers.get), actors)
    backend.begin(None)
    backend.score(Scheduler([work], store, print))
    assert sorted(pl.concat(store.results())["_row"]) == list(range(6))
    assert caplog.messages == ["Mind!"]


def test_ray_still_has_the_private_names_that_we_patch():
    from ray._private import ray_constants, services

    start_api_server = services.start_api_server
    with ray_loopback.keep_to_this_machine():
        assert services.start_api_server is not start_api_server
        assert ray_constants.ENABLE_RAY_CLUSTER is False
    assert services.start_api_server is start_api_server


def test_a_ray_without_those_names_is_not_started(monkeypatch):
    monkeypatch.delattr("ray._private.services.start_api_server")
    with pytest.raises(PairscoreError, match="ray start"), ray_loopback.keep_to_this_machine():
        pass
