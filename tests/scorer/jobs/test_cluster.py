import ipaddress
import socket
from types import SimpleNamespace

import polars as pl
import psutil
import pytest

from pairscore import PairscoreError
from pairscore.jobs import cluster, feed
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import Job
from pairscore.settings import ModelSettings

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
    real, seen = Folder.commit, {}

    def commit(folder, part, scores):
        real(folder, part, scores)
        if not seen:
            seen.update(rays_processes())
            workers = [child for child, line in seen.items() if line.startswith("ray::Worker")]
            assert len(workers) == 2
            for child in seen:
                for link in child.net_connections("inet") if child.is_running() else ():
                    far = ipaddress.ip_address(link.raddr.ip if link.raddr else "127.0.0.1")
                    assert (getattr(far, "ipv4_mapped", None) or far).is_loopback
            max(workers, key=lambda child: child.memory_info().rss).kill()  # it has the model

    monkeypatch.setattr(Folder, "commit", commit)
    monkeypatch.setattr(feed, "MAX_ROWS", 20)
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
    job = Job(("in.csv",), None, ModelSettings("m", device=device), ray="local", workers=workers)
    count, needs = cluster._share_out([{"Alive": True, "Resources": n} for n in nodes], job)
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


def test_the_chunks_of_a_lost_machine_go_to_the_others(monkeypatch):
    """A stand-in for Ray, in which one actor starts once and then never answers."""
    answers = {}

    def actor(lives):
        def call(answer):
            answers[reference := object()] = answer if next(lives) else None
            return reference

        def score(work):
            return call(cluster._Scored(1, 0, 0, work, 1, {}))

        start = SimpleNamespace(remote=lambda: call({}))
        return cluster._Actor(
            SimpleNamespace(start=start, score=SimpleNamespace(remote=score)), cost=1
        )

    def wait(calls, timeout):
        return [call for call in calls if answers[call] is not None], []

    monkeypatch.setattr(cluster, "_PATIENCE", 0.0)
    actors = [actor(iter([True] + [False] * 9)), actor(iter([True] * 99))]
    starts = []
    folder = SimpleNamespace(commit=lambda part, _: starts.append(part.start))
    work = feed.Feed([pl.DataFrame({"_cost": [1] * 6, "_first": True})], ())
    cluster.Cluster(SimpleNamespace(wait=wait, get=answers.get), actors).score(work, folder, print)
    assert starts == [2, 3, 4, 5, 1, 0]
