"""Long runs: `python -m bench.scale [memory] [kills] [host]`, with JSON under out/bench/.

memory  peak memory and time of `pairscore score` at a number of pairs, and at ten times as many
kills   a job that is killed at random moments and resumed, against an uninterrupted one
host    a whole job with the model left out, against the tokenizer's own batch rate
"""

import json
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl

from pairscore import __version__
from pairscore.io.write import write_frames
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import Job, unfinished
from pairscore.settings import ModelSettings

GPT2 = "openai-community/gpt2"
STEP = 20_000  # pairs made at a time
STAGES = ("reading", "scoring", "writing")
WORDS = pl.Series([first + rest for first in "bcdfghlmnprst" for rest in ("at", "en", "ig", "ox")])


def phrases(words: pl.Series, lengths: np.ndarray, rng: np.random.Generator) -> pl.Series:
    drawn = pl.DataFrame(
        {
            "row": np.arange(len(lengths)).repeat(lengths),
            "word": words[rng.integers(len(words), size=lengths.sum())],
        }
    )
    return drawn.group_by("row", maintain_order=True).agg("word")["word"].list.join(" ")


def pairs(words: pl.Series, start: int, count: int, context: bool) -> pl.DataFrame:
    """Random words, with one that differs half-way. With a context, the shape of `topic`."""
    rng = np.random.default_rng(start)

    def draw(mean: float, spread: float) -> pl.Series:
        return phrases(words, rng.normal(mean, spread, count).round().clip(1).astype(int), rng)

    before, after = (draw(14.5, 10) if context else draw(4.5, 1.5) for _ in range(2))
    table = pl.DataFrame({"item": np.arange(start, start + count)}).with_columns(
        s_ha=before + " is " + after, s_ga=before + " of " + after
    )
    return table.with_columns(context=draw(56, 32)) if context else table


def write_far_apart(path: Path, count: int) -> None:
    """The hardest order: a long table with all TOP rows before all NOM rows."""
    frames = (
        pairs(WORDS, start, min(STEP, count - start), False).select(
            "item", condition=pl.lit(condition), text=column
        )
        for condition, column in (("TOP", "s_ha"), ("NOM", "s_ga"))
        for start in range(0, count, STEP)
    )
    write_frames(frames, path, {}, overwrite=True)


def save_tiny_model(folder: Path) -> None:
    """One random layer of width 16, over a vocabulary of whole words."""
    import tokenizers
    import torch
    import transformers

    vocabulary = {word: n for n, word in enumerate(["<s>", "<unk>", "is", "of", *WORDS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 1, "vocab_size": len(vocabulary)}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", "pairscore", "score", "--quiet", *map(str, words)]


def measured(*words: object) -> dict[str, float]:
    """Seconds and peak memory of one command."""
    # A child's peak starts from its parent's size, so a small process does the starting.
    report = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    began = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", report, *command(*words)]))
    megabytes = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return {"seconds": round(time.perf_counter() - began, 1), "peak_mb": round(megabytes)}


def memory(scratch: Path, scale: float, formats: tuple[str, str]) -> dict[str, Any]:
    save_tiny_model(model := scratch / "tiny")
    source, output = scratch / f"in.{formats[0]}", scratch / f"out.{formats[1]}"
    runs = []
    for count in (10, int(200_000 * scale), int(2_000_000 * scale)):  # the first warms the caches
        write_far_apart(source, count)
        runs.append({"pairs": count} | measured(source, "-m", model, "-o", output, "--overwrite"))
    ratios = {key: round(runs[2][key] / runs[1][key], 2) for key in ("seconds", "peak_mb")}
    return {"formats": formats, "runs": runs[1:], "ratios": ratios}


def kills(scratch: Path, scale: float) -> dict[str, Any]:
    """Twenty kills, each at a random moment of a given stage, so that no stage is missed."""
    save_tiny_model(model := scratch / "tiny")
    write_far_apart(source := scratch / "in.csv", count := int(40_000 * scale))
    output = scratch / "out.parquet"
    folder = Folder(unfinished(output))

    def stage() -> int:
        if output.exists():
            return len(STAGES)
        scored = sum(part.stop - part.start for part in folder.parts())
        return 0 if folder.note("staged") is None else 1 if scored < 2 * count else 2

    def wait(child: subprocess.Popen[bytes], reached: Callable[[], bool]) -> float:
        while child.poll() is None and not reached():
            time.sleep(0.002)
        return time.perf_counter()

    def start() -> subprocess.Popen[bytes]:
        """The job, once it has loaded its model, at which point it empties its scratch folder."""
        folder.scratch.mkdir(parents=True, exist_ok=True)
        (mark := folder.scratch / "mark").touch()
        child = subprocess.Popen(command(source, "-m", model, "-o", output, "--commit-every", 0.3))
        wait(child, lambda: not mark.exists())
        return child

    def finish(child: subprocess.Popen[bytes]) -> pl.DataFrame:
        if child.wait():
            raise click.ClickException("the job failed")
        result = pl.read_parquet(output)
        output.unlink()
        return result

    def wait_for_stage(child: subprocess.Popen[bytes], wanted: int) -> float:
        return wait(child, lambda: stage() >= wanted)

    child = start()
    spans = np.diff([wait_for_stage(child, wanted) for wanted in range(len(STAGES) + 1)])
    reference, draw, landed = finish(child), random.Random(0), Counter[str]()
    for wanted, share in [(0, 0.6)] * 5 + [(1, 0.15)] * 10 + [(2, 0.6)] * 5:
        wait_for_stage(child := start(), wanted)
        time.sleep(draw.uniform(0, share * spans[wanted]))
        child.kill()
        child.wait()
        if output.exists():
            raise click.ClickException("the job outran a kill; try a larger --scale")
        landed[STAGES[stage()]] += 1
    result, scores = finish(start()), ("logprob", "mean_logprob")
    gap = np.abs((result["logprob"] - reference["logprob"]).to_numpy()).max()
    same_rows = result.drop(scores).equals(reference.drop(scores))
    return {"pairs": count, "kills": landed, "same_rows": same_rows, "largest_gap": float(gap)}


class NoModel:
    """Plans the real tree, and scores it with zeros."""

    def __init__(self, tokenizer: Any) -> None:
        from pairscore.models.base import ModelInfo

        self.tokenizer = tokenizer
        self.info = ModelInfo(name="none", revision="none", parameters=1, max_length=1024)

    def plan(self, sequences: Any, subsets: Any) -> Any:
        from pairscore.models.tree import TreePlan
        from pairscore.plan.tree import build_tree

        return TreePlan(build_tree(sequences), subsets)

    def run(self, plan: Any, progress: Any) -> Any:
        from pairscore.models.base import Scores

        return Scores(np.zeros(len(plan.tree.edge_of), np.float32))


def tokenizer_rate(encode: Any, table: pl.DataFrame) -> float:
    """Pairs a second through the library's batch call alone, with its results left unread."""
    context = table["context"] + " " if "context" in table else ""
    texts = table.select(pl.concat_list(context + table["s_ha"], context + table["s_ga"]))
    strings = texts.to_series().explode().to_list()
    began = time.perf_counter()
    for start in range(0, len(strings), 2048):
        encode(strings[start : start + 2048], add_special_tokens=False)
    return table.height / (time.perf_counter() - began)


def host(scratch: Path, scale: float, shapes: tuple[str, ...]) -> list[dict[str, Any]]:
    import transformers

    from pairscore.engine.engine import Engine
    from pairscore.jobs.local import Local
    from pairscore.jobs.run import run_job
    from pairscore.tokens.hub import HubTokenizer

    backend = transformers.AutoTokenizer.from_pretrained(GPT2).backend_tokenizer
    tokenizer = HubTokenizer(transformers.AutoTokenizer.from_pretrained(GPT2), GPT2)
    words = pl.Series(tokenizer.pieces()).str.extract("^Ġ([a-z]{2,})$").drop_nulls()[:5000]
    source, settings = scratch / "in.jsonl", ModelSettings(GPT2, device="cpu")
    job = Job((str(source),), scratch / "out.parquet", settings, overwrite=True)
    engine, rows = Engine(settings, NoModel(tokenizer)), []
    for shape in shapes:
        for count in (1_000, int(100_000 * scale), int(1_000_000 * scale)):
            starts = range(0, count, STEP)
            frames = (pairs(words, n, min(STEP, count - n), shape == "topic") for n in starts)
            write_frames(frames, source, {}, overwrite=True)
            sample = pl.read_ndjson(source, n_rows=50_000)
            before = tokenizer_rate(backend.encode_batch, sample)
            summary = run_job(job, Local(job, engine))
            own = (before + tokenizer_rate(backend.encode_batch, sample)) / 2
            rate = count / summary.seconds
            row = {"shape": shape, "pairs": count, "tokens": summary.tokens}
            row |= {"pairs_per_s": round(rate), "tokenizer_pairs_per_s": round(own)}
            rows += [row | {"share": round(rate / own, 2)}] * (count > 1_000)  # else a warm-up
    return rows


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["memory", "kills", "host"]))
@click.option("--scale", default=1.0, help="Multiply every number of pairs by this.")
@click.option("--formats", nargs=2, default=("csv", "parquet"), help="In and out, for memory.")
@click.option("--shape", "shapes", type=click.Choice(["short", "topic"]), multiple=True)
def main(parts: tuple[str, ...], scale: float, formats: tuple[str, str], shapes: Any) -> None:
    libraries = ("polars", "tokenizers", "torch", "transformers")
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "pairscore": __version__}
    machine |= {name: version(name) for name in libraries}
    for part in parts or ("memory", "kills", "host"):
        with tempfile.TemporaryDirectory(prefix="pairscore-bench-") as name:
            result: Any
            if part == "host":
                result = host(Path(name), scale, shapes or ("short", "topic"))
            else:
                result = (
                    memory(Path(name), scale, formats)
                    if part == "memory"
                    else kills(Path(name), scale)
                )
        (path := Path("out/bench") / f"scale-{part}.json").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"machine": machine, part: result}, indent=2) + "\n")
        click.echo(f"{part}: {json.dumps(result)}")


if __name__ == "__main__":
    main()
