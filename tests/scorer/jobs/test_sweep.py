"""Several models, or revisions, in one job."""

import dataclasses
import gc
import itertools
import os
import shutil
import weakref
from pathlib import Path

import polars as pl
import pytest

from pairscore import Scorer, score_files
from pairscore.engine import chunks, engine
from pairscore.engine.engine import Engine
from pairscore.io import read_results
from pairscore.jobs import run, stage
from pairscore.jobs.backends import Backends
from pairscore.jobs.job import Job
from tests.tiny import save_model


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return str(save_model("gpt2", tmp_path_factory.mktemp("other"), initializer_range=0.1))


@pytest.fixture(scope="module")
def stacked(expected, table, other):
    return pl.concat([expected, Scorer(other).score(table)])


@pytest.fixture
def loads(monkeypatch):
    """For each model that loads: its name, and how many earlier ones are still in memory."""
    real, models, seen = engine.load_model, [], []

    def load(settings):
        seen.append((settings.model, sum(model() is not None for model in models)))
        models.append(weakref.ref(model := real(settings)))
        return model

    monkeypatch.setattr(engine, "load_model", load)
    gc.disable()
    yield seen
    gc.enable()


def test_a_second_model_is_scored_after_the_first_is_freed(
    stacked, score, tiny_model, other, loads, monkeypatch, same
):
    stagings, real = [], stage._stage
    monkeypatch.setattr(stage, "_stage", lambda *given: stagings.append(1) or real(*given))
    result = score("in.csv", "-m", other, "-o", "out.csv")
    frame, provenance = read_results("out.csv")
    same(frame, stacked)
    assert (frame["logprob"][:240] - frame["logprob"][240:]).abs().mean() > 0.1
    assert (loads, stagings) == ([(tiny_model, 0), (other, 0)], [1])
    assert [model["model"] for model in provenance["models"]] == [tiny_model, other]
    assert "revision" not in provenance
    assert "480 of 480" in result.stderr


def test_a_stopped_sweep_goes_on_with_the_model_under_way(
    stacked, score, other, small_chunks, loads, monkeypatch, same
):
    calls, real = itertools.count(), Engine.run

    def interrupted(*given):
        if next(calls) == 8:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Engine, "run", interrupted)
    assert score("in.csv", "-m", other, "-o", "out.parquet").exit_code == 130
    assert "it has begun 2 models" in score("in.csv", "-o", "out.parquet").stderr
    loads.clear()
    assert "(320 from an earlier run)" in score("in.csv", "-m", other, "-o", "out.parquet").stderr
    assert [name for name, _ in loads] == [other]
    same(pl.read_parquet("out.parquet"), stacked)


def test_a_finished_model_that_lost_a_part_is_finished_again(
    stacked, score, other, monkeypatch, same
):
    """Its one part is scored again as two, and the job stops between them."""
    calls, real = itertools.count(), Engine.run

    def interrupted(*given):
        if next(calls) in (1, 3):
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Engine, "run", interrupted)
    monkeypatch.setattr(chunks.ChunkSizer, "cost", 10**9)
    words = ("in.csv", "-m", other, "-o", "out.parquet")
    assert score(*words).exit_code == 130
    (part,) = Path("out.parquet.unfinished/scores/0").glob("*-*")
    part.write_bytes(b"")
    monkeypatch.setattr(chunks, "MAX_ROWS", 120)
    assert [score(*words).exit_code for _ in range(2)] == [130, 0]
    same(pl.read_parquet("out.parquet"), stacked)


def test_shards_of_a_sweep_merge(stacked, cli, score, other, same):
    for index in range(2):
        score("in.csv", "-m", other, "-o", f"{index}.parquet", "--shard", f"{index}/2")
    assert cli("merge", "0.parquet", "1.parquet", "-o", "out.parquet").exit_code == 0
    same(pl.read_parquet("out.parquet"), stacked)


def test_a_training_runs_checkpoints_are_revisions_in_the_order_of_their_steps(
    stacked, expected, cli, table, tiny_model, other, same
):
    shutil.copytree(tiny_model, "run/checkpoint-500")
    shutil.copytree(other, "run/checkpoint-1000")
    Path("run/checkpoint-best").mkdir()
    table.with_columns(revision=pl.lit("mine")).write_csv("in.csv")
    score_files("in.csv", "out.parquet", ["run", tiny_model], name=["ours", "theirs"])
    frame = pl.read_parquet("out.parquet")
    assert frame.select("model", "revision")[::240].rows() == [
        *(("ours", "checkpoint-500"), ("ours", "checkpoint-1000"), ("theirs", None))
    ]
    assert set(frame["input_revision"]) == {"mine"}
    same(frame.select("text", "logprob"), pl.concat([stacked, expected]).select("text", "logprob"))


def test_the_frequencies_are_an_input_like_any_other(score, other, monkeypatch):
    counts, real = Path("counts.csv"), Engine.run
    counts.write_text("word,count\nthe,9\ncat,2\n")
    words = ("in.csv", "--words", "whitespace", "--frequencies", "counts.csv")
    assert "is an input" in score(*words, "-o", "counts.csv", "--overwrite").stderr

    def save_again(*given):
        counts.write_text("word,count\nthe,1\ncat,2\n")
        return real(*given)

    monkeypatch.setattr(Engine, "run", save_again)
    result = score(*words, "-m", other, "-o", "out.csv")
    assert (result.exit_code, Path("out.csv").exists()) == (2, False)
    assert "counts.csv has changed" in result.stderr


def test_jobs_share_a_loaded_model_and_know_when_they_are_done(cli, tiny_model, other, loads):
    shutil.copytree(tiny_model, "mine")
    jobs = [
        Job.of(("in.csv",), Path(f"{bos}.csv"), model="mine", bos=bos) for bos in ("auto", "none")
    ]
    with Backends() as backends:
        assert not run.is_done(jobs[0], backends)
        summaries = [run.run_job(job, backends) for job in jobs]
        assert [summary.provenance["start_token"] for summary in summaries] == ["<s>", None]
        assert all(run.is_done(job, backends) for job in jobs)
        assert not run.is_done(dataclasses.replace(jobs[0], output=jobs[1].output), backends)
    assert len(loads) == 1
    shutil.copytree(other, "mine", dirs_exist_ok=True)
    assert not run.is_done(jobs[0], Backends())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "./no/such/model"], "unknown model"),
        (["-m", "other", "--name", "one"], "2 models and 1 of --name"),
        (["-m", "other", "--name", "a", "--name", "a"], "'a' is given twice"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_model_loads(score, loads, words, message):
    result = score("in.csv", "-o", "out.csv", *words)
    assert (result.exit_code, loads, os.listdir()) == (2, [], ["in.csv"])
    assert message in result.stderr
