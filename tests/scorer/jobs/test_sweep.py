"""Several models, or revisions, in one job."""

import dataclasses
import gc
import itertools
import os
import weakref
from pathlib import Path

import polars as pl
import pytest

from pairscore import Scorer, score_files
from pairscore.engine import chunks
from pairscore.engine.engine import Engine
from pairscore.io import read_results
from pairscore.jobs import run, stage
from pairscore.jobs.backends import Backends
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
    real, models, seen = Engine.__init__, [], []

    def load(engine, settings, *more):
        seen.append((settings.model, sum(model() is not None for model in models)))
        real(engine, settings, *more)
        models.append(weakref.ref(engine.model))

    monkeypatch.setattr(Engine, "__init__", load)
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


def test_revisions_get_a_column_and_a_name_sets_the_model(
    stacked, cli, table, tiny_model, other, monkeypatch, same
):
    folders = {"step1": tiny_model, "step2": other}

    real = Backends.engine

    def from_folder(backends, settings):
        local = dataclasses.replace(settings, model=folders[settings.revision], revision=None)
        return real(backends, local)

    monkeypatch.setattr(Backends, "engine", from_folder)
    monkeypatch.setattr(run, "_check_names", lambda job: None)
    table.with_columns(revision=pl.lit("mine")).write_csv("in.csv")
    score_files("in.csv", "out.parquet", "lab/model", revision=list(folders), name="ours")
    frame = pl.read_parquet("out.parquet")
    assert frame["revision"].to_list() == ["step1"] * 240 + ["step2"] * 240
    assert set(frame["input_revision"]) == {"mine"}
    same(frame.drop("revision", "input_revision"), stacked.with_columns(model=pl.lit("ours")))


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
