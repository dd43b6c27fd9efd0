"""Measures start-up, the cost of predictors, and memory under a very large vocabulary."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import psutil
import transformers

from bench import workloads
from pairscore.settings import ModelSettings
from pairscore.timing import machine
from pairscore.timing.contenders import Ours
from pairscore.timing.race import ContenderProcess, interleave

_BARE = """
import csv, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
tokenizer.pad_token = tokenizer.eos_token
rows = list(csv.DictReader(open(sys.argv[2])))
keys = ("sentence_good", "sentence_bad")
texts = [f"{tokenizer.bos_token}{row['context']} {row[key]}" for row in rows for key in keys]
batch = tokenizer(texts, padding=True, return_tensors="pt")
with torch.inference_mode():
    logprobs = model(**batch).logits[:, :-1].log_softmax(-1)
picked = logprobs.gather(2, batch.input_ids[:, 1:, None])[..., 0]
print((picked * batch.attention_mask[:, 1:]).sum(1))
"""


def _wall(command: list[str]) -> tuple[float, None]:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began, None


def _beside_ours(
    runs: Mapping[str, Callable[[], tuple[float, None]]], repeats: int
) -> list[dict[str, Any]]:
    timings = {name: timing for name, (timing, _) in interleave(runs, repeats).items()}
    ours = timings["pairscore"]["seconds"]
    return [
        {"contender": name, **t, "times_ours": t["seconds"] / ours} for name, t in timings.items()
    ]


def time_startup(model: str, repeats: int) -> dict[str, Any]:
    """Time whole commands on the ten demo pairs, after a first run of each."""
    pairs = str(resources.files("pairscore") / "data" / "demo.csv")
    commands = {
        "pairscore": [
            sys.executable,
            "-m",
            "pairscore",
            "score",
            pairs,
            "-m",
            model,
            "--device",
            "cpu",
        ],
        "bare script": [sys.executable, "-c", _BARE, model, pairs],
    }
    runs = {name: functools.partial(_wall, command) for name, command in commands.items()}
    interleave(runs, 1)
    return {"model": model, "results": _beside_ours(runs, repeats)}


def time_predictors(model: str, repeats: int) -> dict[str, Any]:
    """Time token scores of `blimp`, alone and with what the head can add to them."""
    scorer = Ours(ModelSettings(model, device="cpu")).scorer

    def run(pairs: int, options: dict[str, Any]) -> tuple[float, None]:
        table, began = workloads.as_table(workloads.blimp(pairs)), time.perf_counter()
        scorer.score(table, level="token", **options)
        return time.perf_counter() - began, None

    requests: dict[str, dict[str, Any]] = {
        "pairscore": {},
        "entropy and rank": {"predictors": ["entropy", "rank"]},
        "top 10": {"top_k": 10},
    }
    for options in requests.values():
        run(1, options)  # compiles
    runs = {name: functools.partial(run, 500, options) for name, options in requests.items()}
    return {"model": model, "results": _beside_ours(runs, repeats)}


class _Growth(Ours):
    def added_mb(self, texts: list[str]) -> float:
        """Return an upper bound, which also counts any excess of the peak while loading."""
        before = psutil.Process().memory_info().rss / 2**20
        self.score(texts)
        return machine.peak_memory_mb() - before


def measure_memory(model: str) -> dict[str, Any]:
    """Score 4,000 tokens on a tiny model with 256,000 words, and with `model`'s tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    config = transformers.GPT2Config(vocab_size=256_000, n_embd=32, n_layer=2, n_head=2)
    texts = [f"{number}" + " word" * 39 for number in range(100)]
    with tempfile.TemporaryDirectory() as folder:
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        with ContenderProcess(_Growth, ModelSettings(folder, device="cpu")) as process:
            return {
                "added_mb": process.call("added_mb", texts)[1],
                "work": process.call("work", texts)[1],
            }
