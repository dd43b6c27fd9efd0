"""Run the CPU benchmarks, or the PARTS named, and write out/bench/PART.json and a plot."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
import transformers

from bench import ablation, exactness, kernel_times, lstm, masked, overheads, plot, throughput
from pairscore.errors import PairscoreError
from pairscore.timing import figures, machine

OUT = Path("out/bench")
MODELS = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
}
GPT2 = MODELS["gpt2"]


def _race(part: str, share: float, repeats: int) -> list[dict[str, Any]]:
    """The peers keep their batch sizes from an earlier run on the same hardware and versions."""
    known = {}
    if (path := OUT / f"{part}.json").exists():
        earlier = json.loads(path.read_text("utf-8"))
        if machine.describe(throughput.CPU).items() <= earlier.items():
            rows = earlier["reports"][0]["results"]
            known = {(row["workload"], row["contender"]): row["batch"] for row in rows}
    return [throughput.race(MODELS[part], share, repeats, known)]


# Each takes the number of repeats. Parts other than the first use smaller workloads, to save time.
PARTS: dict[str, Callable[[int], list[dict[str, Any]]]] = {
    "gpt2": lambda n: _race("gpt2", 1.0, n),
    "smollm2": lambda n: _race("smollm2", 0.4, n),
    "pythia": lambda n: _race("pythia", 0.4, n),
    "ablation": lambda n: [ablation.ablate(GPT2, 0.4, n)],
    "kernels": lambda n: [kernel_times.time_kernels(throughput.CPU, torch.float32, n)],
    "masked": lambda n: [masked.time_masked(n)],
    "startup": lambda n: [overheads.time_startup(GPT2, n + 2)],
    "memory": lambda n: [overheads.measure_memory(GPT2)],
    "exactness": lambda n: [exactness.measure_exactness(model) for model in MODELS.values()],
}


def _stored(*parts: str) -> list[dict[str, Any]]:
    paths = [path for part in parts if (path := OUT / f"{part}.json").exists()]
    return [report for path in paths for report in json.loads(path.read_text("utf-8"))["reports"]]


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "lstm"]))
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(parts: tuple[str, ...], repeats: int) -> None:
    transformers.logging.disable_progress_bar()
    for part in parts or [*PARTS, "lstm"]:
        click.echo(f"\n== {part}")
        if part == "lstm":
            lstm.main()
            continue
        try:
            reports = PARTS[part](repeats)
        except PairscoreError as error:
            raise click.ClickException(str(error)) from error
        setting = {**machine.describe(throughput.CPU), "repeats": repeats}
        figures.save({**setting, "reports": reports}, OUT / f"{part}.json")
        for report in reports:
            click.echo(
                json.dumps({key: value for key, value in report.items() if key != "results"})
            )
            if "results" in report:
                click.echo(figures.table(report["results"]))
    if any(shown := (_stored(*MODELS), _stored("ablation"))):
        plot.draw(*shown, OUT / "throughput.png")
        click.echo(f"\nThe figures and throughput.png are in {OUT}.")


if __name__ == "__main__":
    main()
