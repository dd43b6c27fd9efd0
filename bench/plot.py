"""Draws one picture of the throughput and ablation results."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.workloads import NAMES


def _bars(axes: Any, rows: list[dict[str, Any]], title: str, ours: str) -> None:
    rates = [row["pairs_per_s"] for row in rows]
    errors = [
        [
            abs(rate * row["seconds"] / row[end] - rate)
            for rate, row in zip(rates, rows, strict=True)
        ]
        for end in ("most", "least")
    ]
    names = [row["contender"] for row in rows]
    axes.barh(
        names,
        rates,
        xerr=errors,
        color=["#0072b2" if name.startswith(ours) else "#b0b0b0" for name in names],
    )
    axes.invert_yaxis()
    axes.set(title=title, xlabel="pairs a second")
    axes.spines[["top", "right"]].set_visible(False)


def draw(races: list[dict[str, Any]], ablations: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(12, 2.6 * (len(races) + len(ablations))), layout="constrained")
    grid = figure.add_gridspec(len(races) + len(ablations), len(NAMES))
    for line, race in enumerate(races):
        for column, name in enumerate(race["work"]):
            rows = [row for row in race["results"] if row["workload"] == name]
            title = f"{race['model'].split('/')[-1]}, {name}"
            _bars(figure.add_subplot(grid[line, column]), rows, title, "pairscore")
    for line, ablation in enumerate(ablations, len(races)):
        rows, title = (
            ablation["results"],
            f"{ablation['model'].split('/')[-1]}, topic: one idea at a time",
        )
        _bars(figure.add_subplot(grid[line, :]), rows, title, rows[-1]["contender"])
    figure.savefig(path, dpi=120)
