"""What the releases stored opens whole. `write_samples_*.py` wrote it; never rewrite the samples.

`samples/bench.json` is checked with `pairscore bench`, in `tests/scorer/timing`.
"""

import dataclasses
import json
from pathlib import Path

import polars as pl
import pytest

import pairscore
from pairscore.io import read_results, write_results
from pairscore.stats import compare
from pairscore.training import recipe
from tests.experiments.made_up import reproduce

FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "xlsx")
TINY_RECIPE = {
    "segmenter": "none",
    "vocab_size": 40,
    "updates": 6,
    "width": 8,
    "layers": 1,
    "block": 64,
    "batch_tokens": 128,
    "save_every": 3,
    "warmup": 2,
    "dropout": 0.1,
}
PRESETS = {
    "0.2/lstm": {"preset": "lstm-small", "hidden": 8},
    "trained/lstm": {"preset": "lstm-small", "hidden": 8},
    "trained/transformer": {"preset": "trans-s-small", "ffn": 8, "heads": 2},
}


def scores(path):
    return read_results(path)[0]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("level", ["sentence", "word"])
def test_results_open_with_their_types_and_provenance(samples, same, level, form):
    frame, provenance = read_results(f"results/{level}.{form}")
    same(frame, pl.read_parquet(f"results/{level}.parquet"))
    assert (provenance["model"], provenance["level"]) == ("gpt2", level)
    assert provenance["inputs"][0]["name"] == "in.csv"


@pytest.mark.parametrize("level", ["sentence", "word", "region", "token"])
def test_the_same_command_gives_the_same_results(run, same, level):
    options = ("--region-marker", "|", "--level", level)
    run("score", "in.csv", "-m", "gpt2", *options, "-o", "new.csv")
    (then, old), (now, new) = read_results(f"results/{level}.parquet"), read_results("new.csv")
    if level == "word":  # one kanji no longer hands a spaced text to a dictionary
        then, now = (frame.filter(~pl.col("text").str.contains("猫")) for frame in (then, now))
    same(now.select(then.columns).cast(then.schema), then)
    assert old.keys() <= new.keys()
    assert new["revision"] == old["revision"]


def test_results_are_compared_and_reported(run):
    wide = pl.read_parquet("results/sentence.parquet").pivot(
        "condition", index="item", values="logprob"
    )
    accuracy = compare("results/sentence.xlsx")["accuracy"]
    assert accuracy["accuracy"].item() == pytest.approx((wide["good"] > wide["bad"]).mean())
    run("report", "results/region.parquet", "results/token.parquet", "-o", "report.html")
    assert "gpt2" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_shards_merge(run, same, form):
    run("merge", f"shards/1.{form}", f"shards/0.{form}", "-o", "merged.parquet")
    same(scores("merged.parquet"), scores("results/word.parquet"))


def test_the_shards_of_a_sweep_merge(run, same):
    run("merge", "0.2/shard-1.csv", "0.2/shard-0.csv", "-o", "merged.parquet")
    same(scores("merged.parquet"), scores("0.2/sweep-whole.parquet"))


def test_an_old_shard_does_not_merge_with_one_scored_by_todays_rules(run):
    options = ("--region-marker", "|", "--level", "word", "--shard", "1/2")
    run("score", "in.csv", "-m", "gpt2", *options, "-o", "new.parquet")
    refused = run("merge", "shards/0.parquet", "new.parquet", "-o", "merged.parquet", status=2)
    assert "Score these again: shards/0.parquet\n" in refused.stderr


def test_shards_of_the_two_releases_merge_unless_their_words_differ(run, same):
    def edit(index, **changes):
        frame, provenance = read_results(f"shards/{index}.parquet")
        write_results(frame, f"{index}.parquet", provenance | changes, overwrite=True)

    edit(1, version="0.2.0")
    run("merge", "shards/0.parquet", "1.parquet", "-o", "merged.parquet")
    same(scores("merged.parquet"), scores("results/word.parquet"))
    edit(0, start_token=None)
    edit(1, start_token=None, version="0.2.0")
    assert "again: 0.parquet\n" in run("merge", "0.parquet", "1.parquet", status=2).stderr


@pytest.mark.parametrize("form", FORMATS)
def test_rows_of_words_open_with_their_predictors(samples, same, form):
    frame, provenance = read_results(f"0.2/word-rows.{form}")
    same(frame, pl.read_parquet("0.2/word-rows.parquet"))
    assert frame["top_logprobs"].list.len().to_list() == [2] * 8
    assert provenance["options"]["word_rows"] == "word"


@pytest.mark.parametrize("name", ["sweep", "fast"])
def test_sweeps_and_16_bit_scores_are_compared(samples, name):
    frame = pl.read_parquet(f"0.2/{name}-whole.parquet")
    wide = frame.pivot("condition", index=["model", "item"], values="logprob")
    accuracy = compare(f"0.2/{name}-whole.parquet")["accuracy"]["accuracy"].mean()
    assert accuracy == pytest.approx((wide["good"] > wide["bad"]).mean())


IN_CSV = ("in.csv", "--region-marker", "|")
UNFINISHED = {
    "jobs/gpt2": (*IN_CSV, "-m", "gpt2", "--level", "word"),
    "jobs/chat-bos": (*IN_CSV, "-m", "chat-bos"),
    "jobs/chat-eos": (*IN_CSV, "-m", "chat-eos"),
    "0.2/sweep": (*IN_CSV, "-m", "gpt2", "-m", "chat-bos"),
    "0.2/fast-first-pass": ("0.2/pairs.csv", "-m", "gpt2", "--fast"),
    "0.2/fast-second-pass": ("0.2/pairs.csv", "-m", "gpt2", "--fast"),
}


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_job_resumes_to_a_fresh_runs_result(run, same, name):
    run("score", *UNFINISHED[name], "-o", f"{name}.parquet")
    run("score", *UNFINISHED[name], "-o", "fresh.parquet")
    chosen = ("item", "condition", "text", "logprob", "n_tokens", "status", "model")
    same(scores(f"{name}.parquet").select(chosen), scores("fresh.parquet").select(chosen))
    assert scores(f"{name}.parquet").schema == scores("fresh.parquet").schema
    assert not Path(f"{name}.parquet.unfinished").exists()


@pytest.mark.parametrize("name", ["jobs/gpt2", "0.2/sweep"])
@pytest.mark.parametrize("mistake", [("--eos",), ("-m", "./no/such/model")])
def test_another_command_leaves_an_unfinished_job_as_it_is(run, name, mistake):
    def parts():
        return sorted(Path(f"{name}.parquet.unfinished").rglob("*-*-*-*"))

    before = parts()
    run("score", *UNFINISHED[name], *mistake, "-o", f"{name}.parquet", status=2)
    assert parts() == before != []


@pytest.mark.parametrize("folder", PRESETS)
def test_a_trained_model_scores_as_it_did(run, same, folder):
    run("score", "in.csv", "-m", folder, "--region-marker", "|", "-o", "new.parquet")
    then = scores(f"{folder}.parquet")
    same(scores("new.parquet").select(then.columns).cast(then.schema), then)


@pytest.mark.parametrize("folder", PRESETS)
def test_unfinished_training_finishes_as_it_began(samples, caplog, folder):
    def train(out):
        return pairscore.train("corpus.txt", out, device="cpu", **TINY_RECIPE, **PRESETS[folder])

    then = json.loads(Path(f"{folder}/pairscore.json").read_text("utf-8"))["result"]
    assert train(folder) == then
    with caplog.at_level("INFO", "pairscore"):
        resumed = train(f"{folder}-unfinished")
    assert "Resuming after update 3" in caplog.text
    assert resumed["valid_loss"] == pytest.approx(then["valid_loss"], abs=1e-4)


def test_answers_to_a_crowd_task_are_imported(samples, same):
    reproduce("import", "crowd/task", "crowd/answers.csv", "--drop", 0, "-o", "votes.csv")
    same(scores("votes.csv"), scores("crowd/votes.csv"))


def test_instances_are_exported_as_the_same_task(samples):
    reproduce("export", "crowd/instances.tsv", "-o", "task", "--setting", "A")
    now, then = (pl.read_csv(f"{task}/questions.csv") for task in ("task", "crowd/task"))
    assert now.drop("question").equals(then.drop("question"))  # ids are each export's own


def test_reproduce_gives_the_same_tables_from_its_cache_folder(samples, same):
    """As the release's manual says, another version computes the cached scores again."""
    reproduce("-o", "reproduce", "--models", "gpt2", "--judgments", "crowd/votes.csv")
    for name in ("islands-table1-items", "topic-table7-judgments"):
        then = pl.read_csv(f"reproduce/{name}.csv")
        same(pl.read_csv(f"reproduce/tables/{name}.csv").select(then.columns), then)


def test_reproduce_resumes_the_training_of_a_full_size_preset(samples, monkeypatch):
    sizes = {"width": 8, "hidden": 8, "layers": 1, "block": 64, "batch_tokens": 128, "updates": 6}
    shrunk = dataclasses.replace(
        recipe.PRESETS["lstm"], segmenter="none", vocab_size=40, save_every=3, **sizes
    )
    monkeypatch.setitem(recipe.PRESETS, "lstm", shrunk)
    result = reproduce("-o", "paper", "--models", "lstm", "--corpus", "corpus.txt")
    assert "Resuming after update 3" in result.stderr
    assert len(list(Path("paper/models").iterdir())) == 1
