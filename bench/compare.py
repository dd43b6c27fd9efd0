"""Time `pairscore compare` on random scores, with no model.

\b
pairs       the whole command on a Parquet file of a million pairs
conditions  one contrast among 200 conditions, and among 2,000
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import polars as pl

from pairscore.stats import compare

OPTIONS = (
    "",
    "--stat accuracy --conditions TOP,NOM",
    "--by paradigm --stat accuracy,preference,contrasts --ratings rating --gold gold",
)


def random_scores(items: int, conditions: list[str]) -> pl.DataFrame:
    rng, item = np.random.default_rng(0), np.arange(items).repeat(len(conditions))
    columns = {
        "item": item,
        "condition": pl.Series(conditions).gather(np.tile(np.arange(len(conditions)), items)),
        "paradigm": item % 67,
        "rating": rng.random(items)[item],
        "gold": pl.Series(conditions).gather(rng.integers(len(conditions), size=items)[item]),
        "logprob": rng.normal(-30, 3, len(item)),
    }
    return pl.DataFrame(columns).with_columns(n_tokens=8, status=pl.lit("ok"), model=pl.lit("m"))


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return round(median(times), 3)


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(["pairs", "conditions"]))
@click.option("--repeats", default=3, show_default=True)
def main(kind: str, repeats: int) -> None:
    if kind == "conditions":
        for count in (200, 2000):
            scores = random_scores(24, [f"c{number}" for number in range(count)])
            seconds = median_seconds(partial(compare, scores, contrasts=["c0", "c1"]), repeats)
            click.echo(json.dumps({"conditions": count, "seconds": seconds}))
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scores.parquet")
        random_scores(10**6, ["TOP", "NOM"]).write_parquet(path)
        for options in OPTIONS:
            command = [sys.executable, "-m", "pairscore", "compare", str(path), *options.split()]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            click.echo(json.dumps({"options": options, "seconds": median_seconds(run, repeats)}))


if __name__ == "__main__":
    main()
