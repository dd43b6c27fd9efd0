"""Run the CPU benchmarks, or the PARTS named, and write PART.json and a plot into a folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
import transformers

from bench import (
    ablation,
    architectures,
    census,
    exactness,
    kernel_times,
    lstm,
    masked,
    overheads,
    plot,
    size,
    verdicts,
    workloads,
)
from bench.throughput import CPU, PEERS, QUICK_RIVALS, RIVALS, Race, run_race
from pairscore.errors import PairscoreError
from pairscore.timing import figures, machine

MODELS = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
}
GPT2 = MODELS["gpt2"]
# The races, with the share of the workloads that each runs. The smaller ones save time.
SHARES = {"gpt2": 1.0, "smollm2": 0.32, "pythia": 0.32}
# Each takes the number of repeats.
OTHER_PARTS: dict[str, Callable[[int], list[dict[str, Any]]]] = {
    "ablation": lambda n: [ablation.ablate(GPT2, 0.32, n)],
    "architectures": lambda n: [architectures.time_architectures(n)],
    "size": lambda n: [size.measure_size(1)],  # one run takes a quarter of an hour
    "census": lambda n: [census.run()],
    "kernels": lambda n: [kernel_times.time_kernels(CPU, torch.float32, n)],
    "masked": lambda n: [masked.time_masked(n)],
    "predictors": lambda n: [overheads.time_predictors(GPT2, n)],
    "startup": lambda n: [overheads.time_startup(GPT2, n + 2)],
    "memory": lambda n: [overheads.measure_memory(GPT2)],
    "exactness": lambda n: [exactness.measure_exactness(model) for model in MODELS.values()],
    "verdicts-gpt2": lambda n: [verdicts.check_verdicts(GPT2, 100)],
    "verdicts-smollm2": lambda n: [verdicts.check_verdicts(MODELS["smollm2"], 100)],
    "verdicts-pythia": lambda n: [verdicts.check_verdicts(MODELS["pythia"], 1000)],
}
PARTS = [*SHARES, *OTHER_PARTS, "lstm"]


def _stored(path: Path) -> dict[str, Any]:
    """Read an earlier run's file, or nothing if it is absent or of a format that we do not know."""
    stored = json.loads(path.read_text("utf-8")) if path.exists() else {}
    return stored if stored.get("format_version") == figures.FORMAT_VERSION else {"reports": []}


def _earlier_batches(path: Path) -> dict[tuple[str, str], int]:
    """Read the peers' batch sizes from a search on the same hardware and versions."""
    earlier = _stored(path)
    if not machine.describe(CPU).items() <= earlier.items() or earlier["reports"][0].get("quick"):
        return {}
    rows = earlier["reports"][0]["results"]
    return {(row["workload"], row["contender"]): row["batch"] for row in rows}


def _batches(_ctx: object, _param: object, given: tuple[str, ...]) -> dict[tuple[str, str], int]:
    batches: dict[tuple[str, str], int] = {}
    for text in given:
        where, _, count = text.partition("=")
        workload, _, peer = where.rpartition(":")
        known = peer in PEERS and workload in ("", *workloads.NAMES)
        if not (known and count.isdecimal() and int(count)):
            raise click.BadParameter(f"{text!r} is not like lm-eval=16 or long:lm-eval=2")
        batches |= {
            (name, peer): int(count) for name in ([workload] if workload else workloads.NAMES)
        }
    return batches


def _show(report: dict[str, Any]) -> None:
    click.echo(json.dumps({key: value for key, value in report.items() if key != "results"}))
    if "results" in report:
        click.echo(figures.table(report["results"]))


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="out/bench", show_default=True)
@click.option(
    "--workload", multiple=True, type=click.Choice(workloads.NAMES), help="Race only on these."
)
@click.option(
    "--rival", multiple=True, type=click.Choice([*RIVALS, "none"]), help="Race only these."
)
@click.option("--share", type=click.FloatRange(0.02), help="Scale the races' workloads.")
@click.option(
    "--batch",
    multiple=True,
    callback=_batches,
    metavar="[WORKLOAD:]PEER=SIZE",
    help="A peer's batch size, in place of a search. A later one overrides an earlier.",
)
@click.option(
    "--quick",
    is_flag=True,
    help="Race only the float32 peers, at their usual batch sizes, and run slow ones only once.",
)
def main(
    parts: tuple[str, ...],
    repeats: int,
    out: Path,
    workload: tuple[str, ...],
    rival: tuple[str, ...],
    share: float | None,
    batch: dict[tuple[str, str], int],
    quick: bool,
) -> None:
    transformers.logging.disable_progress_bar()

    chosen = rival or (QUICK_RIVALS if quick else RIVALS)

    def race(part: str) -> Race:
        return Race(
            MODELS[part],
            repeats,
            share or SHARES[part],
            workload or workloads.NAMES,
            tuple(name for name in RIVALS if name in chosen),
            _earlier_batches(out / f"{part}.json") | batch,
            quick,
        )

    for part in parts or PARTS:
        click.echo(f"\n== {part}")
        if part == "lstm":
            lstm.main()
            continue
        try:
            reports = [run_race(race(part))] if part in SHARES else OTHER_PARTS[part](repeats)
        except PairscoreError as error:
            raise click.ClickException(str(error)) from error
        setting = {**machine.describe(CPU), "repeats": repeats}
        figures.save({**setting, "reports": reports}, out / f"{part}.json")
        for report in reports:
            _show(report)

    races = [report for part in SHARES for report in _stored(out / f"{part}.json")["reports"]]
    ablations = _stored(out / "ablation.json")["reports"]
    if races or ablations:
        plot.draw(races, ablations, out / "throughput.png")
        click.echo(f"\nThe figures and throughput.png are in {out}.")


if __name__ == "__main__":
    main()
