"""Plot each table's estimates with their intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from pairscore.reports.figures import COLOURS, Figure, mark_level, plot_estimates, split_into_panels
from pairscore.reports.findings import measure_names
from pairscore.stats.findings import Findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROWS = 150  # more cannot be read in one figure
_MAX_PANELS = 15  # the effects of four factors


@dataclass(frozen=True)
class Axis:
    """How to plot a table: the columns that name a row, and the one that holds its estimate."""

    labels: list[str]
    value: str
    title: str
    mark: float | None  # the value by chance, or with no effect
    is_share: bool = False


def axis_of(findings: Findings, name: str) -> Axis | None:
    """Say how a table is plotted, or None if it is not."""
    question = findings.question
    frame, unit = findings.tables[name], measure_names(question).unit
    groups, who = frame.columns[: len(findings.scores.groups)], ""
    if name.endswith("versus") and frame.n_unique(["model", "against"]) == 1:
        who = f", {frame['model'][0]} − {frame['against'][0]}"
    # With more than two conditions, and in a suite, chance is not one half.
    chance = 0.5 if name != "suites" and len(question.conditions) == 2 else None
    match name:
        case "suites" | "accuracy":
            return Axis(groups, "accuracy", "accuracy", chance, is_share=True)
        case "preference":
            title = f"mean preference for {question.conditions[0]}"
            return Axis(groups, "ratio", title, chance, is_share=True)
        case "labels":
            return Axis(groups, "auc", "AUC", 0.5, is_share=True)
        case "versus":
            return Axis([*groups, "against"], "difference", f"difference in accuracy{who}", 0)
        case "delta":
            labels = frame.columns
            return Axis(labels[: labels.index("n")], "delta", "change in preference", 0)
        case "correlation":
            return Axis(groups, "rho", f"Spearman's rho with {question.ratings}", 0)
        case "contrasts" | "interaction":
            title = f"difference in surprisal ({unit})"
            return Axis([*groups, "region", "contrast"], "difference", title, 0)
        case "effects" if "difference" in frame:
            tested = question.region and not question.spill
            where = f" in {frame['region'][0]}" if tested else ""
            title = f"effect on surprisal{where} ({unit})"
            return Axis([*groups, "region", "effect"], "difference", title, 0)
        case "effects_versus" if "difference" in frame:
            title = f"difference in effect ({unit}){who}"
            return Axis([*groups, "against", "region", "effect"], "difference", title, 0)
        case "reading_times":
            return Axis(groups, "delta_ll", "gain in log-likelihood (nats a word)", 0)
        case "perplexity":
            labels = frame.columns[: frame.columns.index("n")]
            return Axis(labels, "bits_per_byte", "bits a byte", None)
    return None


def joined(columns: Sequence[str]) -> pl.Expr:
    """Join several labels into one."""
    parts = (pl.col(name).cast(pl.String).fill_null("(none)") for name in columns)
    return pl.concat_str(parts, separator=" · ")


def summary_figure(findings: Findings, name: str) -> Figure | None:
    """Plot a table's estimates with their intervals, a line each, where it has more than one."""
    frame, axis = findings.tables[name], axis_of(findings, name)
    if axis is None:
        return None
    if "effect" in axis.labels:  # an effect of more than two levels has no one difference
        frame = frame.drop_nulls("contrast")
    if not 1 < len(frame) <= _MAX_ROWS or frame[axis.value].is_null().all():
        return None
    varying = [column for column in axis.labels if frame[column].n_unique() > 1]
    lines = [column for column in varying if column != "model"] or varying
    if not lines:
        return None
    series = "model" if "model" in varying and lines != ["model"] else None
    frame = frame.with_columns(_line=joined(lines))

    def draw(axes: "Axes") -> None:
        if axis.mark is not None:
            mark_level(axes, axis.mark, vertical=True)
        plot_estimates(axes, frame, "_line", axis.value, series, label=axis.title, horizontal=True)
        if axis.is_share:
            axes.set_xlim(-0.02, 1.02)

    height = 0.9 + 0.14 * frame["_line"].n_unique() + 0.08 * len(frame)
    height += 0.2 * frame[series].n_unique() if series else 0  # for the legend
    return Figure(name, axis.title[0].upper() + axis.title[1:], draw, size=(7.5, height))


def effect_figure(findings: Findings, name: str) -> Figure | None:
    """Plot each effect along the sentence, in a panel of its own. One region needs no panels."""
    frame, axis = findings.tables[name], axis_of(findings, name)
    if axis is None:
        return None
    frame = frame.drop_nulls(axis.value)
    varying = [label for label in axis.labels[:-2] if frame[label].n_unique() > 1]
    frame = frame.with_columns(_line=joined(varying or ["model"]))
    parts = frame.partition_by("effect")
    crowded = len(parts) > _MAX_PANELS or frame["_line"].n_unique() > len(COLOURS)
    if frame["region"].n_unique() < 2 or crowded:
        return summary_figure(findings, name)
    across = min(len(parts), 2 if frame["region"].n_unique() > 4 else 3)

    def draw(axes: "Axes") -> None:
        panels = split_into_panels(axes, [part["effect"][0] for part in parts], across)
        for number, (panel, part) in enumerate(zip(panels, parts, strict=True)):
            mark_level(panel, 0)
            plot_estimates(
                *(panel, part, "region", axis.value, "_line"),
                legend=bool(varying) and number == across - 1,
                lines=not findings.question.at,  # the last place of --spill is the sum
            )
            panel.set_ylabel("" if number % across else measure_names(findings.question).unit)

    title = f"{axis.title[0].upper()}{axis.title[1:]}"
    return Figure(name, title, draw, size=(7.5, 0.8 + 1.9 * math.ceil(len(parts) / across)))
