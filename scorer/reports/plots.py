"""The figures of a report."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from pairscore.reports.figures import Figure, plot_estimates
from pairscore.reports.findings import headline
from pairscore.stats import contrasts
from pairscore.stats.analysis import Findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROWS = 150  # more cannot be read in one figure


def _joined(columns: Sequence[str]) -> pl.Expr:
    parts = (pl.col(name).cast(pl.String).fill_null("(none)") for name in columns)
    return pl.concat_str(parts, separator=" · ")


def summary_figure(findings: Findings, name: str) -> Figure | None:
    """A table's estimates with their intervals, one line each, where it has more than one."""
    frame = findings.tables[name]
    unit = "bits per token" if findings.question.measure == "mean" else "bits"
    if name in ("contrasts", "interaction"):
        value, label, mark, own = "difference", f"difference in surprisal ({unit})", 0.0, 2
    elif (column := headline(name)) is not None:
        value, mark, own = column, 0.5, 0
        label = (
            f"mean preference for {findings.question.conditions[0]}"
            if name == "preference"
            else column
        )
    else:
        return None
    labels = frame.columns[: len(findings.scores.groups) + own]
    varying = [column for column in labels if frame[column].n_unique() > 1]
    lines = [column for column in varying if column != "model"] or varying
    if not 1 < len(frame) <= _MAX_ROWS or not lines or frame[value].is_null().all():
        return None
    series = "model" if "model" in varying and lines != ["model"] else None
    frame = frame.with_columns(_line=_joined(lines))

    def draw(axes: "Axes") -> None:
        if name != "suites":  # a suite's chance level depends on its predictions
            axes.axvline(mark, color="#888888", linewidth=0.8, linestyle="--")
        plot_estimates(axes, frame, "_line", value, series, label=label, horizontal=True)
        if not own:
            axes.set_xlim(-0.02, 1.02)

    height = 0.9 + 0.14 * frame["_line"].n_unique() + 0.08 * len(frame)
    return Figure(name, label[0].upper() + label[1:], draw, size=(7.5, height))


def region_figures(findings: Findings) -> Iterator[Figure]:
    """For each model and group scored by region, every condition's mean surprisal."""
    scores, question = findings.scores, findings.question
    parts = scores.pick(["region"]).partition_by(scores.groups)
    unit = "bits per token" if question.measure == "mean" else "bits"
    for rows in parts:
        names, regions = contrasts.conditions_in(rows, question), contrasts.regions_in(rows)
        if not names or not regions:
            continue
        each = (contrasts.region_scores(rows, scores.keys, question, [name]) for name in regions)
        found = [row for region in each for row in contrasts.means(region, names, question)]
        group = rows.head(1).select(_joined(scores.groups)).item()
        yield Figure(
            f"regions-{group}" if len(parts) > 1 else "regions",
            group,
            partial(
                _draw_regions,
                means=pl.DataFrame(found, infer_schema_length=None),
                marked=[regions.index(name) for name in question.region if name in regions],
                label=f"mean surprisal ({unit})",
            ),
        )


def _draw_regions(axes: "Axes", means: pl.DataFrame, marked: list[int], label: str) -> None:
    for place in marked:
        axes.axvspan(place - 0.5, place + 0.5, color="#f0f2f4", linewidth=0, zorder=0)
    plot_estimates(axes, means, "region", "surprisal", "condition", label=label, lines=True)
