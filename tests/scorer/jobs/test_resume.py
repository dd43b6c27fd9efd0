import errno
import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from pathlib import Path

import polars as pl
import pytest

from pairscore.engine.engine import Engine
from pairscore.jobs import run
from pairscore.jobs.folder import Folder, open_folder

JOB = ("in.csv", "-o", "out.parquet")
FOLDER = Path("out.parquet.unfinished")
CHILD = """
import os, resource, sys, time
from pairscore.cli import main
from pairscore.engine.engine import Engine
from pairscore.jobs import feed
os.chdir({here!r})
sys.stderr = open("stderr", "w", buffering=1)
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
feed.MAX_ROWS, run = 12, Engine.run
Engine.run = lambda *given: (time.sleep(0.03), run(*given))[1]
main({words!r})
"""


@pytest.fixture
def start(cli, tiny_model):
    """Start the job as a real process, slowed down, forked from one that has done the imports."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork and POSIX signals")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numba", "transformers.models.gpt2.modeling_gpt2"])
    children = []

    def start(limit=-1):
        code = CHILD.format(here=os.getcwd(), words=["score", "-m", tiny_model, *JOB], limit=limit)
        children.append(context.Process(target=exec, args=(code, {})))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.join()


def wait_for_parts(child, count):
    while len(Folder(FOLDER).parts()) < count:
        assert child.is_alive(), Path("stderr").read_text()
        time.sleep(0.005)


@pytest.fixture
def stopped(score, small_chunks, monkeypatch):
    """The job, interrupted during its third chunk."""
    calls, real = itertools.count(), Engine.run

    def interrupted(*given):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Engine, "run", interrupted)
    assert score(*JOB).exit_code == 130
    assert len(Folder(FOLDER).parts()) == 2


def test_killed_at_random_moments(start, score, same, expected):
    draw = random.Random(0)
    for _ in range(3):
        wait_for_parts(child := start(), len(Folder(FOLDER).parts()) + 1)
        time.sleep(draw.uniform(0, 0.1))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        assert not Path("out.parquet").exists()
    assert "resuming" in score(*JOB).stderr
    same(pl.read_parquet("out.parquet"), expected)
    assert not FOLDER.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_promptly_and_says_how_to_resume(start, number):
    wait_for_parts(child := start(), 1)
    os.kill(child.pid, number)
    child.join(10)
    assert child.exitcode == 128 + number
    assert "run the same command to resume" in Path("stderr").read_text()
    assert 1 <= len(Folder(FOLDER).parts()) < 20


def test_a_write_that_the_system_cuts_short(start, score, same, expected):
    (child := start(limit=2_000)).join()
    assert child.exitcode == 1
    assert "File too large" in Path("stderr").read_text()
    assert score(*JOB).exit_code == 0
    same(pl.read_parquet("out.parquet"), expected)


def test_a_disk_that_fills_at_every_stage_in_turn(score, small_chunks, monkeypatch, same, expected):
    real, room, states = os.fsync, 0, set()

    def fsync(descriptor):
        nonlocal left
        if os.path.isfile(descriptor) and (left := left - 1) < 0:
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    for room in (0, 1, 2, 4, 2, 2, 1, 1, 1, 1, 2, 2, 2):
        left = room
        if (result := score(*JOB)).exit_code == 0:
            break
        assert result.exit_code == 1
        assert "No space left on device" in result.stderr
        assert "resume" in result.stderr
        assert not Path("out.parquet").exists()
        states.add(
            (
                (FOLDER / "staged.json").exists(),
                sum(p.stop - p.start for p in Folder(FOLDER).parts()),
            )
        )
    assert states >= {(False, 0), (True, 0), (True, 80), (True, 240)}
    same(pl.read_parquet("out.parquet"), expected)


def test_only_the_rest_is_scored_and_a_spoiled_part_again(stopped, score, same, expected):
    part = FOLDER / "parts" / Folder(FOLDER).parts()[0].name
    part.write_bytes(part.read_bytes()[:-50] + bytes(50))
    result = score(*JOB, "--batch-tokens", "64", "--device", "cpu")
    assert "(40 from an earlier run)" in result.stderr
    same(pl.read_parquet("out.parquet"), expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "other"], "--model was"),
        (["--revision", "v2"], "--revision was None and is now 'v2'"),
        (["--level", "token"], "--level was 'sentence' and is now 'token'"),
        (["--bos", "none"], "--bos was"),
        (["--shard", "0/2"], "--shard was"),
        (["in.csv"], "there were 1 inputs and are now 2"),
    ],
)
def test_another_option_is_refused_by_name(stopped, score, words, message):
    result = score(*JOB, *words)
    assert (result.exit_code, len(Folder(FOLDER).parts())) == (2, 2)
    assert message in result.stderr


def test_a_changed_input_is_refused_until_restart(stopped, score):
    Path("in.csv").write_bytes(Path("in.csv").read_bytes().replace(b"cat", b"bat"))
    assert "the input in.csv has changed" in score(*JOB, "--overwrite").stderr
    assert score(*JOB, "--restart").exit_code == 0
    assert not pl.read_parquet("out.parquet")["text"].str.contains("cat").any()


def test_changed_weights_under_the_same_name_are_refused(score, tiny_model, monkeypatch):
    from tests.tiny import save_model

    shutil.copytree(tiny_model, "mine")
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "run", lambda *_: signal.raise_signal(signal.SIGINT))
        assert score(*JOB, "-m", "mine").exit_code == 130
    save_model("gpt2", "mine", initializer_range=0.1)
    assert "revision was" in score(*JOB, "-m", "mine").stderr


def test_a_newer_format_is_refused(stopped, score):
    (FOLDER / "job.json").write_text(json.dumps({"format": 2}))
    assert "is in format 2" in score(*JOB).stderr


def test_a_second_process_is_refused(stopped, score):
    with open_folder(Path("out.parquet")):
        result = score(*JOB, "--restart")
    assert (result.exit_code, len(Folder(FOLDER).parts())) == (2, 2)
    assert "another process" in result.stderr


def test_a_folder_that_is_not_ours_is_left_alone(score):
    FOLDER.mkdir()
    (FOLDER / "thesis.tex").touch()
    assert "in the way" in score(*JOB).stderr
    assert os.listdir(FOLDER) == ["thesis.tex"]


def test_a_stop_just_after_the_output_appears(score, monkeypatch, same, expected):
    real = run.publish
    monkeypatch.setattr(run, "publish", lambda *a: (real(*a), signal.raise_signal(signal.SIGTERM)))
    assert score(*JOB).exit_code == 143
    assert score(*JOB).exit_code == 0
    assert sorted(os.listdir()) == ["in.csv", "out.parquet"]
    same(pl.read_parquet("out.parquet"), expected)
