"""Plot reading time against surprisal, its spillover, and the gain against perplexity."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from pairscore.reports.figures import (
    COLOURS,
    MARKERS,
    Figure,
    draw_legend,
    mark_level,
    plot_estimates,
)
from pairscore.reports.plots import joined
from pairscore.reports.tables import one_line
from pairscore.stats import estimates
from pairscore.stats.findings import Findings
from pairscore.stats.reading_times import at_lag

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 20
_WORDS_A_BIN = 10  # at least
_MAX_LINES = len(COLOURS)
_MAX_POINTS = 14  # with a name each in the legend
_LOG_SPAN = 10  # perplexities that span more than this factor get a logarithmic axis


def reading_time_figures(findings: Findings) -> Iterator[Figure]:
    """Draw the figures of the table `reading_times`, for the rows that have a slope."""
    groups, question = findings.scores.groups, findings.question
    table = findings.tables["reading_times"]
    labels = table.columns[: len(groups)]
    varying = [place for place, name in enumerate(labels) if table[name].n_unique() > 1]
    varying = varying or [groups.index("model")]
    table = table.with_columns(_line=joined([labels[p] for p in varying])).drop_nulls("slope")
    if table.is_empty():
        return
    words = findings.items["reading_times"].drop_nulls("_adjusted")
    words = words.with_columns(_line=joined([groups[p] for p in varying]))
    shown = table.head(_MAX_LINES)
    more = f" Only the first {_MAX_LINES} rows are drawn." if len(table) > _MAX_LINES else ""
    yield Figure(
        "reading-time",
        "Reading time against surprisal",
        partial(_draw_times, table=shown, words=words, findings=findings),
        "Each point is the mean of an equal share of the words, with its interval. Times are "
        f"adjusted for the other predictors, and the line is the fitted slope.{more}",
    )
    if question.spill:
        yield Figure(
            "reading-time-spillover",
            "Slope of reading time on the surprisal of each earlier word",
            partial(_draw_slopes, table=shown, spill=question.spill, time=str(question.rt)),
            more.strip(),
            size=(7.5, 3.0),
        )
    if (gains := table.drop_nulls("delta_ll")).height:
        yield Figure(
            "gain",
            "Gain in log-likelihood against perplexity",
            partial(_draw_gains, table=gains),
            "A model further left predicts the text better, and one higher up the reading times.",
        )


def _draw_times(axes: "Axes", table: pl.DataFrame, words: pl.DataFrame, findings: Findings) -> None:
    handles, question = [], findings.question
    for place, (line, slope) in enumerate(table.select("_line", "slope").iter_rows()):
        own = words.filter(_line=line).sort("_x surprisal")
        bits, times = own["_x surprisal"].to_numpy(), own["_adjusted"].to_numpy()
        bins = np.array_split(np.arange(len(own)), np.clip(len(own) // _WORDS_A_BIN, 2, _BINS))
        means = [
            estimates.mean(times[each], question.bootstrap, question.t_intervals) for each in bins
        ]
        x = np.array([bits[each].mean() for each in bins])
        y, low, high = np.array([(m.value, m.low, m.high) for m in means], dtype=float).T
        colour, marker = COLOURS[place], MARKERS[place % len(MARKERS)]
        axes.vlines(x, low, high, color=colour, linewidth=1)
        handles += axes.plot(x, y, color=colour, marker=marker, markersize=4, linestyle="none")
        axes.plot(x, times.mean() + slope * (x - bits.mean()), color=colour, linewidth=1.2)
    axes.set(xlabel="surprisal (bits)", ylabel=one_line(f"{question.rt}, adjusted"))
    axes.grid(True)
    draw_legend(axes, handles, table["_line"].to_list())


def _draw_slopes(axes: "Axes", table: pl.DataFrame, spill: int, time: str) -> None:
    slopes = pl.concat(
        table.select(
            "_line",
            _lag=pl.lit(lag),
            **{f"y{end}": at_lag("slope", lag) + end for end in ("", "_low", "_high")},
        )
        for lag in range(spill + 1)
    )
    mark_level(axes, 0)
    plot_estimates(axes, slopes, "_lag", "y", "_line", label=f"{time} for each bit", lines=True)
    axes.set_xlabel("words back")


def _draw_gains(axes: "Axes", table: pl.DataFrame) -> None:
    columns = ("perplexity", "delta_ll", "delta_ll_low", "delta_ll_high")
    points, handles = table.select(columns).to_numpy(), []
    named = len(points) <= _MAX_POINTS
    for place, (x, y, low, high) in enumerate(points):
        colour = COLOURS[place * named % len(COLOURS)]
        marker = MARKERS[place * named % len(MARKERS)]
        axes.vlines(x, low, high, color=colour, linewidth=1.1)
        handles += axes.plot(x, y, color=colour, marker=marker, linestyle="none")
    if points[:, 0].max() > _LOG_SPAN * points[:, 0].min():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    mark_level(axes, 0)
    axes.margins(x=0.15)
    axes.set(xlabel="perplexity a word", ylabel="delta_ll (nats a word)")
    axes.grid(True)
    if named:
        draw_legend(axes, handles, table["_line"].to_list())
