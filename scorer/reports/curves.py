"""Learning curves: a table's estimates over the revisions of a model."""

from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from pairscore.reports.figures import COLOURS, Figure, draw_legend, mark_level, plot_estimates
from pairscore.reports.plots import Axis, axis_of, joined
from pairscore.stats.analysis import ALL, MACRO
from pairscore.stats.findings import Findings
from pairscore.stats.revisions import in_training_order, step_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LINES = len(COLOURS)  # in one figure
_MAX_FIGURES = 12
_LOG_SPAN = 100  # steps that span more than this factor get a logarithmic axis


def learning_curves(findings: Findings, name: str) -> list[Figure]:
    """Draw a line for each model and group, over as many figures as keep their colours apart."""
    frame, axis = findings.tables[name], axis_of(findings, name)
    if axis is None or name.endswith("versus") or "revision" not in findings.scores.groups:
        return []
    frame = frame.drop_nulls("revision").cast({"revision": pl.String})
    if frame[axis.value].is_null().all():
        return []
    if "revision" not in axis.labels or frame["revision"].n_unique() < 2:
        return []
    labels = [label for label in axis.labels if label != "revision" and frame[label].n_unique() > 1]
    if "run" in labels and frame.n_unique(["run", "revision"]) == frame["run"].n_unique():
        labels.remove("run")  # each file holds one revision
    frame = frame.with_columns(_line=joined(labels or ["model"]))
    pooled_first = frame.sort(~pl.col("_line").str.contains_any([ALL, MACRO]), maintain_order=True)
    lines = pooled_first.partition_by("_line")[: _MAX_LINES * _MAX_FIGURES]
    starts = range(0, len(lines), _MAX_LINES)
    note = (
        "The table has more groups than are drawn."
        if frame["_line"].n_unique() > len(lines)
        else ""
    )
    return [
        Figure(
            f"{name}-curve",
            f"Learning curve: {axis.title}",
            partial(_draw, frame=pl.concat(lines[start : start + _MAX_LINES]), axis=axis),
            note if start == starts[-1] else "",
        )
        for start in starts
    ]


def _draw(axes: "Axes", frame: pl.DataFrame, axis: Axis) -> None:
    revisions = in_training_order(frame["revision"].unique(maintain_order=True))
    steps = [step_of(revision) for revision in revisions]
    if steps != sorted({step for step in steps if step is not None}):  # they do not all rise
        ordered = frame.sort(pl.col("revision").cast(pl.Enum(revisions)), maintain_order=True)
        plot_estimates(axes, ordered, "revision", axis.value, "_line", label=axis.title, lines=True)
        axes.set_xlabel("revision")
    else:
        step = pl.col("revision").replace_strict(revisions, steps, return_dtype=pl.Int64)
        _draw_over_steps(axes, frame.with_columns(_step=step), axis)
    if axis.mark is not None:
        mark_level(axes, axis.mark)


def _draw_over_steps(axes: "Axes", frame: pl.DataFrame, axis: Axis) -> None:
    lines, handles = frame.partition_by("_line"), []
    for colour, line in zip(COLOURS, lines, strict=False):
        columns = ("_step", axis.value, f"{axis.value}_low", f"{axis.value}_high")
        step, value, low, high = line.sort("_step").select(columns).to_numpy().T
        axes.fill_between(step, low, high, color=colour, alpha=0.15, linewidth=0)
        handles += axes.plot(step, value, color=colour, marker="o", markersize=3, linewidth=1.3)
    positive = frame["_step"].filter(frame["_step"] > 0).to_numpy()
    if positive.max() > _LOG_SPAN * positive.min():
        axes.set_xscale("symlog", linthresh=positive.min())  # linear below it, for step 0
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="training step", ylabel=axis.title)
    axes.grid(True)
    draw_legend(axes, handles, [line["_line"][0] for line in lines])
