"""Plot each condition's mean surprisal: along the sentence, and in the region that is tested."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from pairscore.reports.figures import (
    COLOURS,
    LINE_STYLES,
    Figure,
    plot_estimates,
    split_into_panels,
)
from pairscore.reports.findings import measure_names
from pairscore.reports.plots import joined
from pairscore.reports.tables import one_line
from pairscore.stats import contrasts
from pairscore.stats.effects import Design, design_of
from pairscore.stats.findings import Findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_GROUPS = 48
_MAX_PANELS = 8
_MEAN = ("surprisal", "surprisal_low", "surprisal_high")


@dataclass(frozen=True)
class Plot:
    """One group's means, each with its `_x`, `_colour`, `_style` and `_panel`."""

    name: str
    title: str
    means: pl.DataFrame
    shaded: Sequence[int] = ()  # places on the x axis
    x_label: str = ""
    legend: str = ""  # its title


def region_figures(findings: Findings) -> list[Figure]:
    """Plot the means by region, or by place after the critical word, for each model and group."""
    question, plots = findings.question, []
    for suffix, group, rows in _groups(findings):
        regions = list(question.region) if question.at else contrasts.regions_in(rows)
        if len(regions) < (2 if question.at else 1):
            continue
        design = _design(rows, findings)
        names = list(design.cells) if design else contrasts.conditions_shown(rows, question)
        if not names:
            continue
        means = _means(findings, rows, names, [[region] for region in regions])
        short = {regions[0]: "critical word"} if question.at else {}
        means = _with_gaps(means, rows).with_columns(_x=pl.col("region").replace(short))
        tested = [regions.index(name) for name in question.region if name in regions]
        name, shaded = ("spillover", []) if question.at else ("regions", tested)
        plot = Plot(name + suffix, group, means.with_columns(_colour="condition"), shaded)
        if design:
            *panels, colour, style = design.varying
            plot = _by_factors(plot, design, panels, _colour=colour, _style=style)
        plots.append(plot)
    return _on_one_scale(plots, findings)


def design_figures(findings: Findings) -> list[Figure]:
    """Draw the interaction plot of the tested region, or of whole sentences, for each group."""
    question, plots = findings.question, []
    for suffix, group, rows in _groups(findings):
        design = _design(rows, findings)
        if design and (question.region or not contrasts.regions_in(rows)):
            *panels, colour, x = design.varying
            means = _means(findings, rows, list(design.cells), [question.region])
            title = f"Mean surprisal in {means['region'][0]}: {group}"
            plot = Plot(f"design{suffix}", title, means, x_label=x)
            plots.append(_by_factors(plot, design, panels, _colour=colour, _x=x))
    return _on_one_scale(plots, findings)


def _groups(findings: Findings) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Yield each group's ending for a file name, its label and its rows."""
    scores = findings.scores
    parts = scores.rows_for(findings.question.region, by_region=True).partition_by(scores.groups)
    for rows in parts[:MAX_GROUPS]:
        group = rows.head(1).select(joined(scores.groups)).item()
        yield f"-{group}" if len(parts) > 1 else "", group, rows


def _design(rows: pl.DataFrame, findings: Findings) -> Design | None:
    """Give the group's design, if it has two factors or more and a figure can tell them apart."""
    if "effects" not in findings.tables:
        return None
    design = design_of(rows, findings)
    if len(design.varying) < 2:
        return None
    *panels, colours, styles = (len(design.levels[factor]) for factor in design.varying)
    fits = math.prod(panels) <= _MAX_PANELS and colours <= len(COLOURS)
    return design if fits and styles <= len(LINE_STYLES) else None


def _means(
    findings: Findings, rows: pl.DataFrame, names: Sequence[str], places: Sequence[Sequence[str]]
) -> pl.DataFrame:
    keys, question = findings.scores.keys, findings.question
    each = (contrasts.RegionScores(rows, keys, question, place) for place in places)
    found = [row for region in each for row in contrasts.means(region, names, question)]
    schema = {"region": pl.String, "condition": pl.String, **dict.fromkeys(_MEAN, pl.Float64)}
    return pl.DataFrame(found, schema=schema).with_columns(_panel=pl.lit(""))


def _with_gaps(means: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the mean of a region that is empty throughout a condition: its 0 is no surprisal."""
    filled = (pl.col("_tokens") > 0).fill_null(pl.col("_logprob") != 0)
    having = rows.filter(filled).select(region="_label", condition="_condition", _filled=True)
    marked = means.join(
        having.unique(), on=["region", "condition"], how="left", maintain_order="left"
    )
    return marked.with_columns(pl.when("_filled").then(name).alias(name) for name in _MEAN)


def _by_factors(plot: Plot, design: Design, panels: Sequence[str], **roles: str) -> Plot:
    """Let each factor in `roles` choose that column, and the factors in `panels` the panel."""

    def level(factor: str) -> pl.Expr:
        place = list(design.levels).index(factor)
        levels = {name: cell[place] for name, cell in design.cells.items()}
        return pl.col("condition").replace_strict(levels)

    columns = {role: level(factor) for role, factor in roles.items()}
    if panels:
        titles = (pl.lit(f"{factor}: ") + level(factor) for factor in panels)
        columns["_panel"] = pl.concat_str(titles, separator=", ")
    legend = " · ".join(factor for role, factor in roles.items() if role != "_x")
    return replace(plot, means=plot.means.with_columns(**columns), legend=legend)


def _on_one_scale(plots: Sequence[Plot], findings: Findings) -> list[Figure]:
    """Make the figures, which all have the same y axis, so that they can be compared."""
    values = [v for plot in plots for name in _MEAN for v in plot.means[name].drop_nulls()]
    span = (min(values), max(values)) if values else (0.0, 1.0)
    label = f"mean surprisal ({measure_names(findings.question).unit})"
    figures = []
    for plot in plots:
        panels = plot.means["_panel"].n_unique()
        across = 1 if plot.means["_x"].n_unique() > 4 else min(panels, 4)
        height = 1.2 + 2.4 * math.ceil(panels / across)
        draw = partial(_draw, plot=plot, across=across, label=label, span=span)
        figures.append(Figure(plot.name, plot.title, draw, size=(7.5, height)))
    return figures


def _draw(axes: "Axes", plot: Plot, across: int, label: str, span: tuple[float, float]) -> None:
    parts = plot.means.partition_by("_panel")
    panels = split_into_panels(axes, [part["_panel"][0] for part in parts], across)
    style = "_style" if "_style" in plot.means.columns else None
    for number, (panel, means) in enumerate(zip(panels, parts, strict=True)):
        for place in plot.shaded:
            panel.axvspan(place - 0.5, place + 0.5, color="#f0f2f4", linewidth=0, zorder=0)
        plot_estimates(
            *(panel, means, "_x", "surprisal", "_colour"),
            label=label,
            lines=True,
            style=style,
            legend=number == across - 1,
        )
        panel.update_datalim([(0, span[0]), (0, span[1])])
        panel.autoscale(axis="y")
        panel.set_xlabel(one_line(plot.x_label))
        if legend := panel.get_legend():
            legend.set_title(one_line(plot.legend))
        if number % across:
            panel.set_ylabel("")
