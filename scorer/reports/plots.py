"""The figures of a report: each table's estimates, and surprisal by region."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from pairscore.reports.figures import Figure, plot_estimates
from pairscore.reports.findings import measure_names
from pairscore.stats import contrasts
from pairscore.stats.findings import Findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROWS = 150  # more cannot be read in one figure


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
    groups = findings.tables[name].columns[: len(findings.scores.groups)]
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
            pairs = findings.tables[name].select("model", "against").unique().rows()
            who = ", {} − {}".format(*pairs[0]) if len(pairs) == 1 else ""
            return Axis([*groups, "against"], "difference", f"difference in accuracy{who}", 0)
        case "delta":
            labels = findings.tables[name].columns
            return Axis(labels[: labels.index("n")], "delta", "change in preference", 0)
        case "correlation":
            return Axis(groups, "rho", f"Spearman's rho with {question.ratings}", 0)
        case "contrasts" | "interaction":
            title = f"difference in surprisal ({measure_names(question, 'sum').unit})"
            return Axis([*groups, "region", "contrast"], "difference", title, 0)
    return None


def joined(columns: Sequence[str]) -> pl.Expr:
    """Join several labels into one."""
    parts = (pl.col(name).cast(pl.String).fill_null("(none)") for name in columns)
    return pl.concat_str(parts, separator=" · ")


def summary_figure(findings: Findings, name: str) -> Figure | None:
    """Plot a table's estimates with their intervals, a line each, where it has more than one."""
    frame, axis = findings.tables[name], axis_of(findings, name)
    if axis is None or not 1 < len(frame) <= _MAX_ROWS or frame[axis.value].is_null().all():
        return None
    varying = [column for column in axis.labels if frame[column].n_unique() > 1]
    lines = [column for column in varying if column != "model"] or varying
    if not lines:
        return None
    series = "model" if "model" in varying and lines != ["model"] else None
    frame = frame.with_columns(_line=joined(lines))

    def draw(axes: "Axes") -> None:
        if axis.mark is not None:
            axes.axvline(axis.mark, color="#888888", linewidth=0.8, linestyle="--")
        plot_estimates(axes, frame, "_line", axis.value, series, label=axis.title, horizontal=True)
        if axis.is_share:
            axes.set_xlim(-0.02, 1.02)

    height = 0.9 + 0.14 * frame["_line"].n_unique() + 0.08 * len(frame)
    height += 0.2 * frame[series].n_unique() if series else 0  # for the legend
    return Figure(name, axis.title[0].upper() + axis.title[1:], draw, size=(7.5, height))


def region_figures(findings: Findings) -> Iterator[Figure]:
    """Plot every condition's mean surprisal by region, for each model and group."""
    scores, question = findings.scores, findings.question
    by_word = question.region and not question.at  # words may have regions too
    rows = scores.rows_for(question.region) if by_word else scores.pick(["region"])
    parts = rows.partition_by(scores.groups)
    for part in parts:
        names, regions = contrasts.conditions_shown(part, question), contrasts.regions_in(part)
        if not names or not regions:
            continue
        each = (contrasts.RegionScores(part, scores.keys, question, [name]) for name in regions)
        found = [row for region in each for row in contrasts.means(region, names, question)]
        group = part.head(1).select(joined(scores.groups)).item()
        yield Figure(
            f"regions-{group}" if len(parts) > 1 else "regions",
            group,
            partial(
                _draw_regions,
                means=_with_gaps(pl.DataFrame(found, infer_schema_length=None), part),
                marked=[regions.index(name) for name in question.region if name in regions],
                label=f"mean surprisal ({measure_names(question, 'sum').unit})",
            ),
        )


def _with_gaps(means: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the mean of a region that is empty throughout a condition: its 0 is no surprisal."""
    filled = (pl.col("_tokens") > 0).fill_null(pl.col("_logprob") != 0)
    having = rows.filter(filled).select(region="_label", condition="_condition", _filled=True)
    marked = means.join(
        having.unique(), on=["region", "condition"], how="left", maintain_order="left"
    )
    columns = ("surprisal", "surprisal_low", "surprisal_high")
    return marked.with_columns(pl.when("_filled").then(name).alias(name) for name in columns)


def _draw_regions(axes: "Axes", means: pl.DataFrame, marked: list[int], label: str) -> None:
    for place in marked:
        axes.axvspan(place - 0.5, place + 0.5, color="#f0f2f4", linewidth=0, zorder=0)
    plot_estimates(axes, means, "region", "surprisal", "condition", label=label, lines=True)
