"""What the release stored opens whole. `write_samples.py` wrote the samples; never rewrite them.

`samples/bench.json` is checked with `pairscore bench`, in `tests/scorer/timing`.
"""

import dataclasses
import json
from pathlib import Path

import polars as pl
import pytest

import pairscore
from pairscore.io import read_results, write_results
from pairscore.io.read import Input
from pairscore.jobs.merge import merge_shards
from pairscore.settings import Dialect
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
    "lstm": {"preset": "lstm-small", "hidden": 8},
    "transformer": {"preset": "trans-s-small", "ffn": 8, "heads": 2},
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
    run("score", "in.csv", "-m", "gpt2", "--region-marker", "|", "--level", level, "-o", "new.csv")
    (then, old), (now, new) = read_results(f"results/{level}.parquet"), read_results("new.csv")
    same(now.select(then.columns), then)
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


def test_a_missing_shard_is_scored_now_and_merges_with_the_other(run, same):
    options = ("--region-marker", "|", "--level", "word", "--shard", "1/2")
    run("score", "in.csv", "-m", "gpt2", *options, "-o", "new.parquet")
    run("merge", "shards/0.parquet", "new.parquet", "-o", "merged.parquet")
    then = scores("results/word.parquet")
    same(scores("merged.parquet").select(then.columns), then)


@pytest.mark.parametrize(
    ("model", "level"), [("gpt2", "word"), ("chat-bos", "sentence"), ("chat-eos", "sentence")]
)
def test_an_unfinished_job_finishes_as_it_began(samples, same, model, level):
    """The release began a chat model's texts with a turn marker, and its jobs keep to that."""
    output = f"jobs/{model}.parquet"
    summary = pairscore.score_files("in.csv", output, model, level=level, region_marker="|")
    assert (summary.resumed, summary.sentences) == (8, 16)
    (then, old), (now, new) = read_results(f"jobs/{model}-whole.parquet"), read_results(output)
    same(now.select(then.columns), then)
    assert new["start_token"] == old["start_token"]
    assert not Path(f"{output}.unfinished").exists()


def edit_job(name, options=(), model=()):
    """Make a sample job one that the release began otherwise."""
    path = Path(f"jobs/{name}.parquet.unfinished/job.json")
    job = json.loads(path.read_text("utf-8"))
    job["options"].update(options)
    job["model"].update(model)
    path.write_text(json.dumps(job), "utf-8")


def test_partial_sums_of_words_are_not_mixed_with_nulls_on_resuming(run, same):
    edit_job("gpt2", {"bos": "none"}, {"start_token": None})
    command = ("score", "in.csv", "-m", "gpt2", "--region-marker=|", "--level=word", "--bos=none")
    assert "all scored again" in run(*command, "-o", "jobs/gpt2.parquet").stderr
    run(*command, "-o", "fresh.parquet")
    assert scores("fresh.parquet")["logprob"].has_nulls()
    same(scores("jobs/gpt2.parquet"), scores("fresh.parquet"))


def test_nor_on_merging(run):
    frame, provenance = read_results("shards/0.parquet")
    write_results(frame, "old.parquet", provenance | {"start_token": None})
    options = ("--region-marker=|", "--level=word", "--bos=none", "--shard=1/2")
    run("score", "in.csv", "-m", "gpt2", *options, "-o", "new.parquet")
    with pytest.raises(pairscore.PairscoreError, match=r"again: old\.parquet$"):
        merge_shards(["old.parquet", "new.parquet"], Path("merged.csv"), False, Dialect())


def test_a_shard_merges_with_one_that_names_its_start_token(run):
    options = ("--region-marker=|", "--level=word", "--bos=<s>", "--shard=1/2")
    run("score", "in.csv", "-m", "gpt2", *options, "-o", "new.parquet")
    run("merge", "shards/0.parquet", "new.parquet", "-o", "merged.parquet")


def test_a_job_whose_model_now_loads_otherwise_is_refused(samples):
    edit_job("gpt2", model={"tokenizer": "T5Tokenizer"})
    with pytest.raises(pairscore.PairscoreError, match=r"begun by pairscore 0\.1\.0.*T5Tokenizer"):
        pairscore.score_files(
            "in.csv", "jobs/gpt2.parquet", "gpt2", level="word", region_marker="|"
        )


@pytest.mark.parametrize("lost", ["stimuli", "work"])
def test_damaged_staging_keeps_the_scores_only_if_the_contexts_are_read_alike(
    samples, same, monkeypatch, lost
):
    def resume():
        return pairscore.score_files("in.csv", output, "gpt2", level="word", region_marker="|")

    def misread(source):
        for block in blocks(source):
            shouted = block.frame.with_columns(pl.col("context").str.to_uppercase())
            yield dataclasses.replace(block, frame=shouted)

    output, blocks = "jobs/gpt2.parquet", Input.blocks
    Path(f"{output}.unfinished", lost).unlink()
    with monkeypatch.context() as patch, pytest.raises(pairscore.PairscoreError, match="--restart"):
        patch.setattr(Input, "blocks", misread)
        resume()
    assert resume().resumed == 8
    then = scores("jobs/gpt2-whole.parquet")
    same(scores(output).select(then.columns), then)


def test_a_resumed_job_equals_a_fresh_one(run, same):
    command = ("score", "in.csv", "-m", "gpt2", "--region-marker", "|", "--level", "word")
    assert "8 from an earlier run" in run(*command, "-o", "jobs/gpt2.parquet").stderr
    run(*command, "-o", "fresh.parquet")
    same(scores("jobs/gpt2.parquet"), scores("fresh.parquet"))


@pytest.mark.parametrize("name", PRESETS)
def test_a_trained_model_scores_as_it_did(run, same, name):
    run("score", "in.csv", "-m", f"trained/{name}", "--region-marker", "|", "-o", "new.parquet")
    then = scores(f"trained/{name}.parquet")
    same(scores("new.parquet").select(then.columns), then)


@pytest.mark.parametrize("name", PRESETS)
def test_unfinished_training_finishes_as_it_began(samples, caplog, name):
    def train(folder):
        return pairscore.train("corpus.txt", folder, device="cpu", **TINY_RECIPE, **PRESETS[name])

    then = json.loads(Path(f"trained/{name}/pairscore.json").read_text("utf-8"))["result"]
    assert train(f"trained/{name}") == then
    with caplog.at_level("INFO", "pairscore"):
        resumed = train(f"trained/{name}-unfinished")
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
