"""Wrote `samples/`, but for `0.2/`. It runs against the release that they pin, commit 3ab1454:

    cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. .venv/bin/python PATH/TO/write_samples_0_1.py

It reaches into that commit's internals to stop jobs midway, so it does not run against later ones.
The sentences are model-written, and the models are random.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import polars as pl
import transformers
from click.testing import CliRunner

from pairscore.cli import main
from pairscore.engine import Engine
from pairscore.jobs import feed
from pairscore.training import recipe
from pairscore.training.loop import Trainer
from tests import tiny
from tests.experiments import made_up

HERE = Path(__file__).resolve().parent
FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "xlsx")
TINY = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TRAIN = (
    *("corpus.txt", "--segmenter", "none", "--vocab-size", "40", "--updates", "6"),
    *("--set", "width=8", "--set", "layers=1", "--set", "block=64", "--set", "batch_tokens=128"),
    *("--set", "save_every=3", "--set", "warmup=2", "--set", "dropout=0.1"),
)
PRESETS = {
    "lstm": ("--preset", "lstm-small", "--set", "hidden=8"),
    "transformer": ("--preset", "trans-s-small", "--set", "ffn=8", "--set", "heads=2"),
}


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
    contexts = ["It was late.", None, "The rain fell."]
    nouns = ["cat", "owl", "猫", "kite", "mat", "dog", "hen", "fox"]
    pl.DataFrame(
        {"item": f"{n:03}", "condition": condition, "length": len(noun)}
        | {"context": contexts[n % 3], "text": f"The {noun}| {verb}| here."}
        for condition, verb in (("good", "sleeps"), ("bad", "sleep"))
        for n, noun in enumerate(nouns)
    ).write_csv("in.csv")
    lines = itertools.product(nouns, ["sleeps", "hunts", "waits"], ["here", "at night", "alone"])
    Path("corpus.txt").write_text("".join(f"the {n} {v} {p}.\n" for n, v, p in lines), "utf-8")


def write_models():
    tiny.save_model("gpt2", "gpt2", max_position_embeddings=192, **TINY)
    for name, bos in (("chat-bos", "<|im_start|>"), ("chat-eos", None)):
        backend = tiny.byte_tokenizer().backend_tokenizer
        backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend,
            bos_token=bos,
            eos_token="<|im_end|>",
            pad_token="<|endoftext|>",
            chat_template=CHAT_TEMPLATE,
        )
        ids = {f"{r}_token_id": getattr(tokenizer, f"{r}_token_id") for r in ("bos", "eos", "pad")}
        tiny.save_model("llama", name, tokenizer, tie_word_embeddings=True, **TINY | ids)


def score(model, output, *more, status=0):
    run("score", "in.csv", "-m", model, "--region-marker", "|", "-o", output, *more, status=status)


def write_scores():
    for folder in ("results", "shards", "jobs"):
        Path(folder).mkdir()
    for level, form in itertools.product(("sentence", "word"), FORMATS):
        score("gpt2", f"results/{level}.{form}", "--level", level)
    for level in ("region", "token"):
        score("gpt2", f"results/{level}.parquet", "--level", level)
    for index, form in itertools.product(range(2), ("parquet", "csv")):
        score("gpt2", f"shards/{index}.{form}", "--level", "word", "--shard", f"{index}/2")
    for model, level in (("gpt2", "word"), ("chat-bos", "sentence"), ("chat-eos", "sentence")):
        score(model, f"jobs/{model}-whole.parquet", "--level", level)
        with mock.patch.object(feed, "MAX_ROWS", 4), interrupted(Engine, "run", after=2):
            score(model, f"jobs/{model}.parquet", "--level", level, status=130)


def write_training():
    for name, preset in PRESETS.items():
        run("train", *TRAIN, *preset, "-o", f"trained/{name}")
        score(f"trained/{name}", f"trained/{name}.parquet")
        with interrupted(Trainer, "update", after=4):
            run("train", *TRAIN, *preset, "-o", f"trained/{name}-unfinished", status=1)
    # The four vocabularies are the same 240 KB, so one is kept, and the tests put it back.
    copies = list(Path("trained").glob("*/sentencepiece.model"))
    (content,) = {path.read_bytes() for path in copies}
    Path("trained/sentencepiece.model").write_bytes(content)
    for path in copies:
        path.unlink()


def write_crowd_task():
    Path("crowd").mkdir()
    made_up.reproduce("instances", "ntc", "-o", "crowd/instances.tsv")
    made_up.reproduce("export", "crowd/instances.tsv", "-o", "crowd/task", "--setting", "A")
    questions = json.loads(Path("crowd/task/key.json").read_text("utf-8"))["questions"]
    rows = [
        (worker, q["question"], q["expected"] or "がは"[worker < int(q["item"][7:11]) % 5])
        for worker in range(4)
        for q in questions
    ]
    answers = made_up.write_answers(Path("crowd/answers.csv"), rows)
    made_up.reproduce("import", "crowd/task", answers, "--drop", 0, "-o", "crowd/votes.csv")


def write_reproduction():
    """Only the cache is kept, and the tables that it gave."""
    made_up.reproduce("-o", "whole", "--models", "gpt2", "--judgments", "crowd/votes.csv")
    shutil.copytree("whole/cache", "reproduce/cache")
    for name in ("islands-table1-items", "topic-table7-judgments"):
        shutil.copy(f"whole/tables/{name}.csv", "reproduce")
    shutil.rmtree("whole")


def write_unfinished_reproduction():
    """A full-size preset, shrunk, and stopped midway. Only its model folder is kept."""
    sizes = {"width": 8, "hidden": 8, "layers": 1, "block": 64, "batch_tokens": 128, "updates": 6}
    shrunk = dataclasses.replace(
        recipe.PRESETS["lstm"], segmenter="none", vocab_size=40, save_every=3, **sizes
    )
    with mock.patch.dict(recipe.PRESETS, lstm=shrunk), interrupted(Trainer, "update", after=4):
        made_up.reproduce("-o", "paper", "--models", "lstm", "--corpus", "corpus.txt", status=1)
    shutil.rmtree("paper/cache")
    (pieces,) = Path("paper").rglob("sentencepiece.model")
    assert pieces.read_bytes() == Path("trained/sentencepiece.model").read_bytes()
    pieces.unlink()


if __name__ == "__main__":
    shutil.rmtree(HERE / "samples", ignore_errors=True)
    (HERE / "samples").mkdir()
    os.chdir(HERE / "samples")
    write_inputs()
    write_models()
    write_scores()
    write_training()
    made_up.write_corpus(Path("ntc"), "knp")
    write_crowd_task()
    shutil.rmtree("ntc")
    write_reproduction()
    write_unfinished_reproduction()
    run("bench", "in.csv", "-m", "gpt2", "--repeats", 1, "-o", "bench.json")
    for lock in [*Path().rglob("lock"), *Path().rglob(".lock")]:
        lock.unlink()
