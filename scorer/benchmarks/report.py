"""Lay out an evaluation's tables and figures, for the terminal and for its report."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from pairscore.benchmarks.definition import Benchmark
from pairscore.reports import Figure, Section, Table, plot_estimates
from pairscore.stats.analysis import ALL

Tables = dict[str, pl.DataFrame]
_ENDS = ("", "_low", "_high")
_MOST_COLUMNS = 4  # of estimates, side by side
_MOST_DRAWN = 40  # groups in a figure
_LABEL = pl.concat_str("model", "revision", separator=" at ", ignore_nulls=True)


def overview(tables: Tables) -> list[Table]:
    """Make the tables of models by benchmarks, of perplexities and of paired tests."""
    rows = tables["summary"].with_columns(model=_LABEL)
    named = pl.format("{} ({})", "benchmark", "statistic")
    rows = rows.with_columns(
        benchmark=pl.when(statistic="accuracy").then("benchmark").otherwise(named)
    )
    few = rows["model"].n_unique() <= max(_MOST_COLUMNS, rows["benchmark"].n_unique())
    wide = _wide(rows, "benchmark", "model") if few else _wide(rows, "model", "benchmark")
    note = "Accuracy unless named otherwise, with 95% intervals over the items."
    found = [Table("summary", "Each benchmark's statistic", wide, note)]
    if (perplexity := tables["breakdown"].filter(group=ALL)).height:
        wide = _wide(perplexity.with_columns(model=_LABEL), "model", "benchmark")
        found.append(Table("perplexity", "Perplexity by word", wide, digits=2))
    if tables["versus"].height:
        note = (
            "The difference between two models' statistics, paired by item. p_holm allows for the "
            "other tests on that benchmark."
        )
        found.append(Table("versus", "Paired tests", tables["versus"], note))
    return found


def _wide(rows: pl.DataFrame, down: str, across: str) -> pl.DataFrame:
    """Give each value of `across` a column of estimates."""
    wide = rows.group_by(down, maintain_order=True).agg(pl.max("n"))
    wide = wide if across == "model" else wide.drop("n")
    for (name,), part in rows.group_by(across, maintain_order=True):
        title = f"{name} " if name in (down, "n") else name
        columns = (pl.col(f"value{end}").alias(f"{title}{end}") for end in _ENDS)
        wide = wide.join(part.select(down, *columns), down, "left", maintain_order="left")
    return wide


def sections(benchmarks: Sequence[Benchmark], tables: Tables, limit: int | None) -> list[Section]:
    limited = [f"Only the first {limit:,} items of each file were scored."] if limit else []
    found = [Section("Summary", [*limited, *overview(tables)])]
    for benchmark in benchmarks:
        summary = tables["summary"].filter(benchmark=benchmark.name)
        breakdown = tables["breakdown"].filter(pl.col("group") != ALL, benchmark=benchmark.name)
        blocks: list[str | Table | Figure] = [describe(benchmark), *_curves(benchmark, summary)]
        found.append(Section(benchmark.name, [*blocks, *_breakdown(benchmark, breakdown)]))
    return found


def describe(benchmark: Benchmark) -> str:
    """Say what a benchmark is, where it comes from, and what to know of its statistic."""
    facts = {
        "Paper": benchmark.paper,
        "Licence": benchmark.licence,
        "Source": benchmark.origin,
        "Published items": benchmark.items and f"{benchmark.items:,}",
    }
    sentences = [benchmark.about, *(f"{key}: {fact}." for key, fact in facts.items() if fact)]
    unchecked = "" if benchmark.checked else "Not checked against its real files."
    return " ".join(filter(None, [*sentences, benchmark.note, unchecked]))


def _curves(benchmark: Benchmark, summary: pl.DataFrame) -> list[Figure]:
    runs = summary.filter(pl.len().over("model") > 1)
    if runs.is_empty():
        return []
    # Several runs share one axis, so it follows the numbers in their checkpoints' names.
    step = runs["revision"].str.extract(r"^\D*(\d{1,18})$").cast(pl.Int64)
    runs = runs if step.has_nulls() else runs.sort(step, maintain_order=True)
    draw = partial(plot_estimates, frame=runs, x="revision", y="value", series="model", lines=True)
    title = f"{benchmark.name}: learning curve"
    return [Figure(f"{benchmark.name}-curve", title, partial(draw, label=benchmark.statistic))]


def _breakdown(benchmark: Benchmark, rows: pl.DataFrame) -> list[Table | Figure]:
    """Show each group under each model's last checkpoint."""
    if rows.is_empty():
        return []
    last = rows.filter(pl.col("revision").eq_missing(pl.last("revision").over("model")))
    last = last.with_columns(model=_LABEL)
    name, title = f"{benchmark.name}-breakdown", f"{benchmark.name}: {benchmark.statistic} by group"
    table = Table(name, title, _wide(last, "group", "model"))
    groups, models = last["group"].n_unique(), last["model"].n_unique()
    if not 1 < groups <= _MOST_DRAWN:
        return [table]
    draw = partial(
        plot_estimates, frame=last, x="group", y="value", series="model", horizontal=True
    )
    size = (7.5, 1.2 + groups * (0.16 + 0.07 * models))
    return [Figure(name, title, partial(draw, label=benchmark.statistic), size=size), table]
