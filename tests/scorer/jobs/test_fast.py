"""`--fast` over a stand-in for 16-bit arithmetic: the exact scores, with noise of a known size."""

import contextlib
import dataclasses
import itertools
import logging
import os
import pickle
import random
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from pairscore import PairscoreError, Scorer, score_files
from pairscore.engine import chunks, fast
from pairscore.engine.engine import Engine
from pairscore.engine.scheduler import MemoryStore
from pairscore.io import read_results
from pairscore.jobs import cluster, run
from pairscore.jobs.folder import Folder
from pairscore.jobs.pages import read_pages
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.models.base import NoLowPrecision
from pairscore.settings import LEVELS

PAIRS = 600


class Noisy:
    arithmetic = "noisy"

    def __init__(self, model, noise):
        self._model, self._noise = model, noise

    def run(self, plan, progress):
        scores = self._model.run(plan, progress)
        noise = self._noise(len(scores.logprob)).astype(np.float32)
        return dataclasses.replace(scores, logprob=scores.logprob + noise)


@pytest.fixture
def noise(monkeypatch):
    """Set the noise of each token in each 16-bit chunk in turn. The last size lasts."""

    def install(*sizes, overflow=0.0):
        each = itertools.chain(sizes, itertools.repeat(sizes[-1]))
        draw = np.random.default_rng(0)

        def sample(count):
            return np.where(
                draw.random(count) < overflow, np.inf, draw.normal(0, next(each), count)
            )

        monkeypatch.setattr(
            Engine, "low_precision_model", property(lambda e: Noisy(e.model, sample))
        )

    monkeypatch.setattr(chunks, "MAX_ROWS", 200)
    return install


@pytest.fixture(scope="module")
def pairs():
    draw = random.Random(0)

    def word():
        return "".join(draw.choices("abcdefgh", k=draw.randint(2, 5)))

    stems = [word() for _ in range(PAIRS)]
    sides = ("sentence_good", "sentence_bad")
    return pl.DataFrame({side: [f"{stem} / {word()}" for stem in stems] for side in sides})


@pytest.fixture(scope="module")
def exact(scorer, pairs):
    return scorer.score(pairs, region_marker="/")


def verdicts(scores):
    """Each item's order, by sum and by mean, from scores at any level."""
    sentences = scores.group_by("item", "condition", maintain_order=True).agg(
        total=pl.sum("logprob"), mean=pl.sum("logprob") / pl.sum("n_tokens")
    )
    gaps = sentences.select("total", "mean").to_numpy().reshape(-1, 2, 2)
    return np.sign((gaps[:, 0] - gaps[:, 1]).round(3)).tolist()


def check(scores, exact):
    assert verdicts(scores) == verdicts(exact)
    assert scores.select("item", "arithmetic").n_unique() == PAIRS
    assert set(scores["arithmetic"]) == {"noisy", "float32"}
    assert ((scores["margin"] > 0) == (scores["arithmetic"] == "noisy")).all()


@pytest.mark.parametrize("level", LEVELS)
def test_verdicts_are_float32s_at_every_level(scorer, pairs, exact, noise, level):
    noise(0.02)
    scores = scorer.score(pairs, region_marker="/", level=level, fast=True)
    check(scores, exact)
    assert 0 < scorer.provenance["fast"]["rescored_share"] < 0.35
    assert scorer.provenance["fast"]["obstacle"] is None


@pytest.mark.skipif(not INSTRUCTIONS, reason="this CPU has no int16 kernels")
def test_so_they_are_in_the_devices_own_16_bits(scorer, pairs, exact):
    scores = scorer.score(pairs, region_marker="/", fast=True)
    record = scorer.provenance["fast"]
    assert verdicts(scores) == verdicts(exact)
    assert record["arithmetic"] in ("int16", "float16")
    assert 0 < (scores["logprob"] - exact["logprob"]).abs().max() < 3 * record["largest_error"]


def test_without_the_margin_this_noise_does_flip_verdicts(scorer, pairs, exact, noise, monkeypatch):
    noise(0.02)
    monkeypatch.setattr(fast, "SAFETY", 0.0)
    assert verdicts(scorer.score(pairs, region_marker="/", fast=True)) != verdicts(exact)


def test_a_margin_that_proves_too_small_widens_and_committed_items_are_revisited(
    scorer, pairs, exact, noise, monkeypatch
):
    noise(0.0001, 0.0001, 0.0001, 0.03)
    real, margins, kept = MemoryStore.commit, [], []

    def commit(store, scored):
        real(store, scored)
        errors = fast.measured_errors(store)
        margins.append(errors.margin)
        if not kept:
            kept.append(scored.results.filter(~errors.is_close, arithmetic="noisy")["_row"])

    monkeypatch.setattr(MemoryStore, "commit", commit)
    scores = scorer.score(pairs, region_marker="/", fast=True)
    check(scores, exact)
    assert margins == sorted(margins) and margins[-1] > 50 * margins[0]
    assert "float32" in scores["arithmetic"][kept[0]]
    errors = (scores["logprob"] - exact["logprob"]).abs()
    assert errors.filter(scores["arithmetic"] == "float32").max() < 1e-3
    assert errors.max() / 3 < scorer.provenance["fast"]["largest_error"] < errors.max() * 3


@pytest.mark.parametrize("cause", ["blank rows come first", "chunks are cut short"])
def test_the_first_sample_is_whole(scorer, pairs, noise, monkeypatch, cause):
    noise(0.001)
    table = pairs.head(130)
    if cause == "blank rows come first":
        table = pl.concat([table, pairs.clear(130)])
    else:
        monkeypatch.setattr(
            chunks.ChunkSizer, "rows_to_keep", lambda _, rows, n: min(rows.height, 40)
        )
    scorer.score(table, fast=True)
    assert scorer.provenance["fast"]["sampled"] >= fast.FIRST_SAMPLE


def test_a_margin_that_widens_after_a_resume_revisits_the_earlier_run(
    cli, tiny_model, pairs, exact, noise, monkeypatch
):
    noise(0.0001, 0.0001, 0.03)
    pairs.write_csv("pairs.csv")
    words = ("score", "pairs.csv", "-m", tiny_model, "-o", "out.csv", "--region-marker=/", "--fast")
    calls, real = itertools.count(), Engine.run

    def interrupted(*given):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Engine, "run", interrupted)
    assert cli(*words).exit_code == 130
    store = Folder(Path("out.csv.unfinished")).store(0)
    trusted = pl.concat(fast.final_results(store, True)).filter(arithmetic="noisy")["_row"]
    first_margin = fast.measured_errors(store).margin
    assert cli(*words).exit_code == 0
    scores, provenance = read_results("out.csv")
    check(scores, exact)
    assert provenance["fast"]["margin"] > 50 * first_margin
    assert set(scores["arithmetic"][trusted]) == {"noisy", "float32"}


def test_workers_share_one_margin(cli, tiny_model, pairs, exact, noise, monkeypatch):
    """Two workers behind a stand-in for Ray, which runs each call at once."""

    def actor():
        worker = cluster.Worker(threads=1)
        start = SimpleNamespace(remote=lambda task: Answer(worker.start(task)))
        score = SimpleNamespace(remote=lambda *given: Answer(worker.score(*given)))
        return SimpleNamespace(start=start, score=score)

    class Answer:
        def __init__(self, value):
            self.value = pickle.loads(pickle.dumps(value))

    noise(0.0001, 0.0001, 0.0001, 0.03)
    monkeypatch.setattr(os, "environ", dict(os.environ))  # a worker sets its threads there
    pairs.write_csv("pairs.csv")
    monkeypatch.setattr(logging.getLogger("pairscore"), "handlers", [])
    ray = SimpleNamespace(wait=lambda calls, timeout: (calls, []), get=lambda call: call.value)
    backend = contextlib.nullcontext(cluster.Cluster(ray, [actor(), actor()]))
    monkeypatch.setattr(cluster, "open_cluster", lambda job: backend)
    score_files("pairs.csv", "out.csv", tiny_model, region_marker="/", fast=True, ray="local")
    scores, provenance = read_results("out.csv")
    check(scores, exact)
    assert provenance["fast"]["sampled"] >= 2 * fast.FIRST_SAMPLE


def test_an_item_that_overflows_is_scored_again(scorer, pairs, exact, noise):
    noise(0.001, overflow=0.004)
    scores = scorer.score(pairs, region_marker="/", fast=True)
    check(scores, exact)
    assert set(scores["status"]) == {"ok"}


def test_the_margin_grows_with_length_and_covers_means():
    sentences = pl.DataFrame(
        [
            *[("short", -10.0, 4), ("short", -11.0, 4)],
            *[("long", -10.0, 100), ("long", -11.0, 100)],
            *[("same mean", -8.0, 4), ("same mean", -18.0, 9)],
            *[("three", -1.0, 1), ("three", -9.0, 1), ("three", -1.5, 1)],
            *[("close sums", -10.0, 4), ("close sums", -10.5, 25)],
            *[("close means", -8.0, 4), ("close means", -52.5, 25)],
            ("alone", -3.0, 2),
        ],
        ["_item", "logprob", "n_tokens"],
        orient="row",
    )
    gaps = fast.item_gaps(sentences.with_columns(_scale=pl.col("n_tokens").sqrt()))
    assert dict(gaps.select("_item", "_gap").rows()) == pytest.approx(
        {"short": 0.25, "long": 0.05, "same mean": 0.0, "three": 0.25, "alone": np.inf}
        | {"close sums": 0.5 / (2 * 5), "close means": 0.1 * 2 / 2}
    )


def test_the_sample_is_whole_items_spread_evenly_and_the_longest():
    rows = pl.DataFrame({"_row": range(200), "_first": [True, False] * 100})
    rows = rows.with_columns(_cost=10 + (pl.col("_row") == 7))
    assert fast.sample_of(rows, 4)["_row"].to_list() == [6, 7, 50, 51, 150, 151]


def test_a_job_resumes_in_either_pass(cli, tiny_model, pairs, exact, noise, monkeypatch):
    noise(0.0001, 0.02)
    pairs.write_csv("pairs.csv")
    words = ("score", "pairs.csv", "-m", tiny_model, "-o", "out.csv", "--region-marker=/", "--fast")
    calls, real = itertools.count(), Engine.run

    def interrupted(*given):
        if next(calls) in (6, 13):  # each 16-bit chunk makes two calls
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Engine, "run", interrupted)
    assert [cli(*words).exit_code for _ in range(2)] == [130, 130]
    said = cli(*words).stderr
    scores, provenance = read_results("out.csv")
    check(scores, exact)
    assert "(1,200 from an earlier run)" in said
    assert f"{provenance['fast']['rescored_share']:.1%} were close" in said


def test_shards_measure_their_own_error(cli, tiny_model, pairs, exact, noise):
    noise(0.02)
    pairs.write_csv("pairs.csv")
    for n in range(2):
        score_files(
            "pairs.csv", f"{n}.arrow", tiny_model, region_marker="/", fast=True, shard=(n, 2)
        )
    assert cli("merge", "0.arrow", "1.arrow", "-o", "out.arrow").exit_code == 0
    scores, provenance = read_results("out.arrow")
    check(scores, exact)
    assert [record["arithmetic"] for record in provenance["fast"]] == ["noisy", "noisy"]


def test_too_much_rescoring_ends_the_16_bit_pass(scorer, pairs, exact, noise, caplog, monkeypatch):
    noise(1.0)
    monkeypatch.setattr(chunks, "MAX_ROWS", 100)
    scores = scorer.score(pairs, region_marker="/", fast=True)
    assert verdicts(scores) == verdicts(exact)
    assert "had to be scored twice" in caplog.text
    assert scorer.provenance["fast"]["rescored_share"] < 0.85


def test_a_small_table_or_a_model_without_16_bits_runs_float32(
    scorer, pairs, exact, same, monkeypatch, caplog
):
    def refuse(_):
        raise NoLowPrecision("this CPU has no AVX2")

    monkeypatch.setattr(Engine, "low_precision_model", property(refuse))
    for count, reason in ((10, "fewer than 256 sentences"), (PAIRS, "no AVX2")):
        scores = scorer.score(pairs.head(count), region_marker="/", fast=True)
        same(scores.drop("arithmetic", "margin"), exact.head(2 * count))
        assert scores.select("arithmetic", "margin").unique().rows() == [("float32", 0.0)]
        assert reason in caplog.text and reason in scorer.provenance["fast"]["obstacle"]


def test_a_lost_part_takes_its_sample_along_and_no_verdict(
    cli, tiny_model, pairs, exact, noise, monkeypatch
):
    """The job stops as it writes, and the part that had shown the largest error is lost."""
    noise(0.001, 0.03, 0.001)
    pairs.write_csv("pairs.csv")
    words = ("score", "pairs.csv", "-m", tiny_model, "-o", "out.csv", "--region-marker=/", "--fast")
    with monkeypatch.context() as patch:
        patch.setattr(run, "write_draft", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        assert cli(*words).exit_code == 130
    parts = Path("out.csv.unfinished/scores/0").glob("*-*")
    errors = {part: next(read_pages(part)).get_column("_error", default=None) for part in parts}
    max(errors, key=lambda part: 0 if errors[part] is None else errors[part].max()).unlink()
    assert cli(*words).exit_code == 0
    assert verdicts(read_results("out.csv")[0]) == verdicts(exact)


def test_fast_needs_float32_to_check_against(tiny_model):
    with pytest.raises(PairscoreError, match="leave out --dtype bfloat16"):
        Scorer(tiny_model, dtype="bfloat16", fast=True)
