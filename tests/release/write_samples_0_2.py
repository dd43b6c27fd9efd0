"""Wrote `samples/0.2/`, with the formats that changed after 0.1. It runs against commit 790c49c:

    cd CHECKOUT_OF_THE_RELEASE && .venv/bin/python PATH/TO/write_samples_0_2.py

It reaches into that commit's internals to stop jobs midway, so it does not run against later ones.
The sentences are model-written, and the models are the random ones of the earlier samples.
"""

import contextlib
import itertools
import os
import shutil
from pathlib import Path
from unittest import mock

import polars as pl
from click.testing import CliRunner

from pairscore.cli import main
from pairscore.engine import chunks
from pairscore.engine.engine import Engine
from pairscore.engine.work import Rescoring
from pairscore.training.trainer import Trainer

FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "xlsx")
TRAIN = (
    *("train", "corpus.txt", "--preset", "lstm-small", "--segmenter", "none", "--vocab-size", 40),
    *("--updates", 6, "--set", "width=8", "--set", "layers=1", "--set", "block=64"),
    *("--set", "batch_tokens=128", "--set", "save_every=3", "--set", "warmup=2"),
    *("--set", "dropout=0.1", "--set", "hidden=8"),
)


def run(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output


@contextlib.contextmanager
def interrupted(owner, method, after):
    calls, real = itertools.count(), getattr(owner, method)

    def counted(*given):
        if next(calls) == after:
            raise KeyboardInterrupt
        return real(*given)

    with mock.patch.object(owner, method, counted):
        yield


def write_inputs():
    nouns = ["cat", "owl", "kite", "mat", "dog", "hen", "fox", "bee", "elk", "ram"]
    verbs = ["sleep", "hunt", "wait", "sing", "run"]
    stems = itertools.product(nouns, verbs, ["here", "alone", "at night"])
    pairs = [(f"The {n} {v}s {p}.", f"The {n} {v} {p}.") for n, v, p in stems]
    ties = [(f"The {noun} ran.",) * 2 for noun in nouns]  # these are always scored again
    frame = pl.DataFrame(pairs + ties, ["sentence_good", "sentence_bad"], orient="row")
    frame.write_csv("0.2/pairs.csv")
    stories = {"a": "The owl hunts at night.", "b": "Cats sleep here."}
    rows = [(item, word, 300 + 7 * len(word)) for item in stories for word in stories[item].split()]
    pl.DataFrame(rows, ["item", "word", "rt"], orient="row").write_csv("0.2/words.csv")
    Path("0.2/counts.csv").write_text("word,count\nthe,50\nowl,3\nhere,9\ncats,4\n")


def write_jobs():
    sweep = ("score", "in.csv", "-m", "gpt2", "-m", "chat-bos", "--region-marker", "|", "-o")
    run(*sweep, "0.2/sweep-whole.parquet")
    with mock.patch.object(chunks, "MAX_ROWS", 4), interrupted(Engine, "run", after=6):
        run(*sweep, "0.2/sweep.parquet", status=130)
    fast = ("score", "0.2/pairs.csv", "-m", "gpt2", "--fast", "-o")
    run(*fast, "0.2/fast-whole.parquet")
    with mock.patch.object(chunks, "MAX_ROWS", 160):
        with interrupted(Engine, "run", after=2):
            run(*fast, "0.2/fast-first-pass.parquet", status=130)
        with interrupted(Rescoring, "commit", after=0):
            run(*fast, "0.2/fast-second-pass.parquet", status=130)
    for index in range(2):
        run(*sweep, f"0.2/shard-{index}.csv", "--shard", f"{index}/2")


def write_word_rows():
    options = ("--word-rows", "word", "--predictors", "entropy,rank", "--top-k", 2)
    for form in FORMATS:
        output = ("--frequencies", "0.2/counts.csv", "-o", f"0.2/word-rows.{form}")
        run("score", "0.2/words.csv", "-m", "gpt2", *options, *output)


def write_training():
    run(*TRAIN, "-o", "0.2/lstm")
    run("score", "in.csv", "-m", "0.2/lstm", "--region-marker", "|", "-o", "0.2/lstm.parquet")
    with interrupted(Trainer, "update", after=4):
        run(*TRAIN, "-o", "0.2/lstm-unfinished", status=130)
    for path in Path("0.2").glob("*/sentencepiece.model"):  # the tests put the earlier copy back
        assert path.read_bytes() == Path("trained/sentencepiece.model").read_bytes()
        path.unlink()


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent / "samples")
    shutil.rmtree("0.2", ignore_errors=True)
    Path("0.2").mkdir()
    write_inputs()
    write_jobs()
    write_word_rows()
    write_training()
    for lock in [*Path().rglob("lock"), *Path().rglob(".lock")]:
        lock.unlink()
