"""How fast the host feeds a device: `python -m bench.host`, with JSON under out/bench/.

A whole job on pairs of the `topic` shape, with GPT-2's tokenizer and the real planner. In place
of the model is a stand-in that does no work, or with --device-rate only waits as a GPU would.
"""

import contextlib
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl
import psutil
import transformers

from bench.scale import STEP, pairs, record
from pairscore.engine.engine import Engine
from pairscore.io.write import write_frames
from pairscore.jobs.backends import Backends
from pairscore.jobs.job import Job, Summary
from pairscore.jobs.run import run_job
from pairscore.loaders.tokenizer import tokenizer_of
from pairscore.models.base import ModelInfo, Plan, Progress, Scores, Wanted
from pairscore.models.tree import TreePlan
from pairscore.plan.sequences import Sequences
from pairscore.plan.tree import build_tree
from pairscore.tokens.base import Tokenizer

GPT2 = "openai-community/gpt2"
NODES_A_PAIR = 100
_BARE_PAIRS = 20_000


@dataclass
class StandIn:
    """Plans the real tree, waits, and scores it with zeros."""

    tokenizer: Tokenizer
    seconds_a_node: float
    info = ModelInfo(name="none", revision="none", parameters=1, max_length=1024)
    arithmetic = "float32"

    def plan(self, sequences: Sequences, wanted: Wanted) -> TreePlan:
        return TreePlan(build_tree(sequences), wanted)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        time.sleep(plan.n_forward * self.seconds_a_node)
        return Scores(np.zeros(plan.n_tokens, np.float32))


def run_without_model(source: Path, model: StandIn) -> Summary:
    output = source.with_name("out.parquet")
    job = Job.of((str(source),), output, model=GPT2, device="cpu", overwrite=True)
    engine = Engine(job.models[0], model)
    if model.seconds_a_node:
        engine.provenance["device"] = "stand-in"  # so that chunks have a GPU's size
    return run_job(job, Backends(engine))


def bare_rate(loaded: Any, table: pl.DataFrame) -> float:
    """Pairs a second through the `tokenizers` library's batch call, with its results unread."""
    texts = pl.concat_list(pl.col("context") + " " + pl.col(side) for side in ("s_ha", "s_ga"))
    strings = table.select(texts).to_series().explode().to_list()
    began = time.perf_counter()
    for start in range(0, len(strings), 2048):
        loaded.backend_tokenizer.encode_batch(
            strings[start : start + 2048], add_special_tokens=False
        )
    return table.height / (time.perf_counter() - began)


@contextlib.contextmanager
def watching_memory() -> Iterator[list[int]]:
    """Samples of this process's resident bytes, ten a second."""
    samples: list[int] = []
    stop = threading.Event()

    def watch() -> None:
        while not stop.wait(0.1):
            samples.append(psutil.Process().memory_info().rss)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


@click.command(help=__doc__)
@click.option("--pairs", "counts", type=int, multiple=True, default=(100_000, 1_000_000))
@click.option("--format", "kind", default="parquet", help="The input's format.")
@click.option(
    "--device-rate",
    "rates",
    type=float,
    multiple=True,
    default=(0, 22_000),
    help="Pairs a second of the stand-in; 0 takes no time.",
)
def main(counts: tuple[int, ...], kind: str, rates: tuple[float, ...]) -> None:
    loaded = transformers.AutoTokenizer.from_pretrained(GPT2)
    tokenizer = tokenizer_of(loaded, transformers.AutoConfig.from_pretrained(GPT2), False)
    words = pl.Series(tokenizer.pieces()).str.extract("^Ġ([a-z]{2,})$").drop_nulls()[:5000]
    bare = bare_rate(loaded, pairs(words, 0, _BARE_PAIRS, context=True))
    rows = []
    with tempfile.TemporaryDirectory(prefix="pairscore-bench-") as scratch:
        source = Path(scratch, f"in.{kind}")

        def write_input(count: int) -> None:
            frames = (pairs(words, n, min(STEP, count - n), True) for n in range(0, count, STEP))
            write_frames(frames, source, {}, overwrite=True)

        write_input(3_000)
        run_without_model(source, StandIn(tokenizer, 0))  # loads the kernels
        for count in counts:
            write_input(count)
            for rate in rates:
                model = StandIn(tokenizer, 1 / (rate * NODES_A_PAIR) if rate else 0)
                with watching_memory() as resident:
                    summary = run_without_model(source, model)
                row = {"pairs": count, "format": kind, "device_rate": rate}
                rows.append(row | _figures(summary, count, bare, max(resident, default=0)))
    record("host", rows)


def _figures(summary: Summary, count: int, bare: float, peak_bytes: int) -> dict[str, Any]:
    rate = count / summary.seconds
    return {
        "seconds": round(summary.seconds, 1),
        "pairs_per_s": round(rate),
        "tokenizer_pairs_per_s": round(bare),
        "times_the_tokenizer": round(rate / bare, 1),
        "peak_mb": peak_bytes >> 20,
        "phases": {name: round(seconds, 1) for name, seconds in summary.phases.items()},
        "idle": {name: round(seconds, 1) for name, seconds in summary.waited.items()},
        "idle_share": round(sum(summary.waited.values()) / summary.seconds, 2),
    }


if __name__ == "__main__":
    main()
