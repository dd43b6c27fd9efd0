"""Long runs: `python -m bench.scale [memory] [kills]`, with JSON under out/bench/.

memory  peak memory and time of `pairscore score` at a number of pairs, and at ten times as many
kills   a job that is killed at random moments and resumed, against an uninterrupted one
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
from pairscore.files import atomic_write
from pairscore.io.write import write_frames
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import unfinished
from pairscore.jobs.store import parts_in

FORMAT = 1  # of the JSON files
STEP = 20_000  # pairs made at a time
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

    def scored() -> int:
        return sum(part.rows for part in parts_in(folder.path / "scores" / "0"))

    def wait(child: subprocess.Popen[bytes], reached: Callable[[], bool]) -> float:
        while child.poll() is None and not reached():
            time.sleep(0.002)
        return time.perf_counter()

    def start() -> subprocess.Popen[bytes]:
        """The job, once it has opened its folder, at which point it empties the scratch folder."""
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

    def wait_for_start(child: subprocess.Popen[bytes], stage: str) -> float:
        before = scored()
        begun = {
            "reading": lambda: True,
            "scoring": lambda: scored() > before,
            "writing": lambda: any(folder.scratch.glob("draft*")),
        }
        return wait(child, begun[stage])

    ended = {
        "reading": (folder.path / "staged.json").exists,
        "scoring": lambda: scored() == 2 * count,
        "writing": output.exists,
    }
    child, spans = start(), {}
    for stage, has_ended in ended.items():
        began = wait_for_start(child, stage)
        spans[stage] = wait(child, has_ended) - began
    reference, draw, landed = finish(child), random.Random(0), Counter[str]()
    for stage, share in [("reading", 0.6)] * 5 + [("scoring", 0.03)] * 10 + [("writing", 0.4)] * 5:
        wait_for_start(child := start(), stage)
        time.sleep(draw.uniform(0, share * spans[stage]))
        child.kill()
        child.wait()
        if output.exists():
            raise click.ClickException("the job outran a kill; try a larger --scale")
        landed[next(name for name, has_ended in ended.items() if not has_ended())] += 1
    result, scores = finish(start()), ("logprob", "mean_logprob")
    gap = np.abs((result["logprob"] - reference["logprob"]).to_numpy()).max()
    same_rows = result.drop(scores).equals(reference.drop(scores))
    return {"pairs": count, "kills": landed, "same_rows": same_rows, "largest_gap": float(gap)}


def record(part: str, result: object) -> None:
    """Print a part's figures, and keep them with the machine's description."""
    libraries = ("polars", "tokenizers", "torch", "transformers")
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "pairscore": __version__}
    machine |= {name: version(name) for name in libraries}
    (path := Path("out/bench") / f"scale-{part}.json").parent.mkdir(parents=True, exist_ok=True)
    stored = {"format": FORMAT, "machine": machine, part: result}
    with atomic_write(path) as file:
        file.write(json.dumps(stored, indent=2).encode() + b"\n")
    click.echo(f"{part}: {json.dumps(result)}")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["memory", "kills"]))
@click.option("--scale", default=1.0, help="Multiply every number of pairs by this.")
@click.option("--formats", nargs=2, default=("csv", "parquet"), help="In and out, for memory.")
def main(parts: tuple[str, ...], scale: float, formats: tuple[str, str]) -> None:
    for part in parts or ("memory", "kills"):
        with tempfile.TemporaryDirectory(prefix="pairscore-bench-") as name:
            if part == "memory":
                record(part, memory(Path(name), scale, formats))
            else:
                record(part, kills(Path(name), scale))


if __name__ == "__main__":
    main()
