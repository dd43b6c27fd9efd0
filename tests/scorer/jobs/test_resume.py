import errno
import fcntl
import itertools
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import polars as pl
import pytest

from pairscore import Scorer
from pairscore.engine.engine import Engine
from pairscore.jobs import run
from pairscore.jobs.folder import open_folder
from pairscore.jobs.store import parts_in
from pairscore.loaders import pretrained
from tests.tight import BATCH, limit_memory

JOB = ("in.csv", "-o", "out.parquet")
FOLDER = Path("out.parquet.unfinished")
CHILD = """
import itertools, os, resource, sys, time
from pairscore.cli import main
from pairscore.engine.engine import Engine
from pairscore.engine import chunks
os.chdir({here!r})
sys.stderr = open("stderr", "w", buffering=1)
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
chunks.MAX_ROWS, run, calls = 12, Engine.run, itertools.count()
# The fifth chunk waits for the test's signal, so the job cannot finish first.
Engine.run = lambda *given: (time.sleep(60 * (next(calls) == 4)), run(*given))[1]
if {memory}:
    from pairscore.loaders import allowance, pretrained
    pretrained.allowance = lambda *_: allowance.Allowance(0, {memory}, "the test")
main({words!r})
"""


def parts():
    return parts_in(FOLDER / "scores" / "0")


@pytest.fixture
def start(cli, tiny_model):
    """Start the job as a real process, forked from one that has done the imports."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork and POSIX signals")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numba", "transformers.models.gpt2.modeling_gpt2"])
    children = []

    def start(*options, limit=-1, memory=None):
        words = ["score", "-m", tiny_model, *JOB, *options]
        code = CHILD.format(here=os.getcwd(), words=words, limit=limit, memory=memory)
        children.append(context.Process(target=exec, args=(code, {})))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.join()


def wait_for_parts(child, count):
    while len(parts()) < count:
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
    assert len(parts()) == 2


def test_killed_at_random_moments(start, score, same, expected):
    draw = random.Random(0)
    for _ in range(3):
        wait_for_parts(child := start(), len(parts()) + 1)
        time.sleep(draw.uniform(0, 0.03))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        assert not Path("out.parquet").exists()
    assert "resuming" in score(*JOB).stderr
    same(pl.read_parquet("out.parquet"), expected)
    assert not FOLDER.exists()


def test_a_streamed_job_that_is_killed_resumes(
    start, score, tiny_model, same, expected, monkeypatch
):
    limit_memory(monkeypatch, tiny_model)
    batch = ("--batch-tokens", str(BATCH))
    wait_for_parts(child := start(*batch, memory=pretrained.allowance().total), 2)
    child.kill()
    child.join()
    assert json.loads((FOLDER / "scores/0/model.json").read_text())["provenance"]["streamed"]
    assert "stream from the checkpoint" in score("in.csv", *batch, "--limit=2", "--dry-run").stdout
    said = score(*JOB, *batch).stderr
    assert "from an earlier run" in said and "streamed from the checkpoint" in said
    same(pl.read_parquet("out.parquet"), expected)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_promptly_and_says_how_to_resume(start, number):
    wait_for_parts(child := start(), 1)
    os.kill(child.pid, number)
    child.join(10)
    assert child.exitcode == 128 + number
    assert "run the same command to resume" in Path("stderr").read_text()
    assert 1 <= len(parts()) < 20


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
    for room in (0, 1, 3, 5, 0, 2, 2, 1, 1, 1, 1, 2, 2, 2, 3):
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
                sum(part.rows for part in parts()),
            )
        )
    assert states >= {(False, 0), (True, 240)}
    assert any(0 < scored < 240 for _, scored in states)
    same(pl.read_parquet("out.parquet"), expected)


def test_only_the_rest_is_scored_and_a_spoiled_part_again(stopped, score, same, expected):
    part = FOLDER / "scores" / "0" / parts()[0].name
    part.write_bytes(part.read_bytes()[:-50] + bytes(50))
    result = score(*JOB, "--batch-tokens", "64", "--device", "cpu")
    assert "(40 from an earlier run)" in result.stderr
    same(pl.read_parquet("out.parquet"), expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--separator", ""], "--separator was None and is now ''"),
        (["--eos"], "--eos was False and is now True"),
        (["--level", "token"], "--level was 'sentence' and is now 'token'"),
        (["--bos", "none"], "--bos was"),
        (["--shard", "0/2"], "--shard was"),
        (["in.csv"], "there were 1 inputs and are now 2"),
    ],
)
def test_another_option_is_refused_by_name(stopped, score, words, message):
    result = score(*JOB, *words)
    assert (result.exit_code, len(parts())) == (2, 2)
    assert message in result.stderr


def test_a_changed_input_is_refused_until_restart(stopped, score):
    Path("in.csv").write_bytes(Path("in.csv").read_bytes().replace(b"cat", b"bat"))
    assert "the input in.csv has changed" in score(*JOB, "--overwrite").stderr
    assert score(*JOB, "--restart").exit_code == 0
    assert not pl.read_parquet("out.parquet")["text"].str.contains("cat").any()


def test_changed_weights_under_the_same_name_are_refused(cli, tiny_model, monkeypatch):
    from tests.tiny import save_model

    shutil.copytree(tiny_model, "mine")
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "run", lambda *_: signal.raise_signal(signal.SIGINT))
        assert cli("score", *JOB, "-m", "mine").exit_code == 130
    save_model("gpt2", "mine", initializer_range=0.1)
    assert "revision was" in cli("score", *JOB, "-m", "mine").stderr
    assert "--model was 'mine'" in cli("score", *JOB, "-m", "./mine").stderr


def test_a_newer_format_is_refused(stopped, score):
    (FOLDER / "job.json").write_text(json.dumps({"format": 4}))
    assert "is in format 4" in score(*JOB).stderr


def test_a_second_process_is_refused(stopped, score):
    with open_folder(Path("out.parquet")):
        result = score(*JOB, "--restart")
    assert (result.exit_code, len(parts())) == (2, 2)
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


def test_the_models_path_may_be_spelled_otherwise(stopped, cli, tiny_model, same, expected):
    result = cli("score", *JOB, "-m", f"{tiny_model}/")
    assert "(80 from an earlier run)" in result.stderr
    same(pl.read_parquet("out.parquet"), expected.with_columns(model=pl.lit(f"{tiny_model}/")))


def test_a_restart_with_a_mistyped_model_keeps_the_scores(stopped, cli):
    assert cli("score", *JOB, "-m", "./no/such/model", "--restart").exit_code == 2
    assert len(parts()) == 2


@pytest.mark.parametrize("name", ["stimuli", "work", "schema", "staged.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:-20] + bytes(20), lambda data: b""])
def test_damaged_staging_is_made_again_and_the_scores_are_kept(
    stopped, score, same, expected, name, damage
):
    (FOLDER / name).write_bytes(damage((FOLDER / name).read_bytes()))
    result = score(*JOB)
    assert "the scores are kept" in result.stderr
    assert "(80 from an earlier run)" in result.stderr
    same(pl.read_parquet("out.parquet"), expected)


def test_staging_that_lost_whole_pages_is_made_again(stopped, score, same, expected):
    data = (FOLDER / "work").read_bytes()
    first_page = 12 + int.from_bytes(data[:8], "little")
    (FOLDER / "work").write_bytes(data[:first_page])
    assert "(80 from an earlier run)" in score(*JOB).stderr
    same(pl.read_parquet("out.parquet"), expected)


def test_parts_that_lost_their_model_are_scored_again(stopped, cli, table, same, tmp_path):
    from tests.tiny import save_model

    other = str(save_model("gpt2", tmp_path / "other", initializer_range=0.1))
    (FOLDER / "scores" / "0" / "model.json").unlink()
    assert "earlier run" not in cli("score", *JOB, "-m", other).stderr
    same(pl.read_parquet("out.parquet"), Scorer(other).score(table))


@pytest.mark.parametrize("name", ["scores/0/model.json", "job.json"])
@pytest.mark.parametrize("content", ["", "{}", "[1]"])
def test_an_emptied_note_is_refused(stopped, score, name, content):
    (FOLDER / name).write_text(content)
    result = score(*JOB)
    assert (result.exit_code, len(parts())) == (2, 2)
    assert "is damaged; start again with --restart" in result.stderr


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_lock_left_by_another_host_without_flock_is_named(
    stopped, score, monkeypatch, same, expected, code
):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    for name in ("lock", "lock.soft"):
        (FOLDER / name).write_text("4242\nanother-host\n")
    refused = score(*JOB)
    assert refused.exit_code == 2
    Path(re.search(r"delete (\S+),", refused.stderr)[1]).unlink()
    assert "(80 from an earlier run)" in score(*JOB).stderr
    same(pl.read_parquet("out.parquet"), expected)


@pytest.mark.parametrize("in_place", [True, False])
def test_an_input_saved_again_before_it_is_read_is_refused(score, monkeypatch, in_place):
    Path("pairs.csv").write_text("sentence_good,sentence_bad\nOwls hunt.,Owls hunts.\n")
    real = run.staging

    def after_saving(*given):
        saved = Path("pairs.csv" if in_place else "new.csv")
        saved.write_text("sentence_bad,sentence_good\nOwls hunts.,Owls hunt.\n")
        saved.replace("pairs.csv")
        return real(*given)

    monkeypatch.setattr(run, "staging", after_saving)
    result = score("pairs.csv", "-o", "out.parquet")
    assert (result.exit_code, sorted(os.listdir())) == (2, ["in.csv", "pairs.csv"])
    assert "changed" in result.stderr
