"""Compute each benchmark's statistic from its stored scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.benchmarks.definition import Benchmark
from pairscore.benchmarks.inputs import Inputs
from pairscore.io import read_results
from pairscore.names import SOURCE_COLUMN
from pairscore.stats import compare, holm
from pairscore.stats.analysis import ALL, MACRO
from pairscore.stats.states import STATES
from pairscore.suites.running import judge

_ESTIMATE = {"value": pl.Float64, "value_low": pl.Float64, "value_high": pl.Float64, "n": pl.Int64}
_WHOSE = dict.fromkeys(("benchmark", "model", "revision"), pl.String)
SCHEMAS: dict[str, Any] = {
    "summary": _WHOSE | {"statistic": pl.String} | _ESTIMATE,
    "breakdown": _WHOSE | {"group": pl.String, "statistic": pl.String} | _ESTIMATE,
    "versus": dict.fromkeys(("benchmark", "model", "against"), pl.String)
    | dict.fromkeys(("difference", "difference_low", "difference_high"), pl.Float64)
    | dict.fromkeys(("wins", "losses", "n"), pl.Int64)
    | dict.fromkeys(("p", "p_holm"), pl.Float64),
}
Row = dict[str, Any]


@dataclass(frozen=True)
class Scored:
    """Where one model's scores on one benchmark are stored."""

    model: str
    revision: str | None
    path: Path

    @property
    def label(self) -> str:
        return f"{self.model} at {self.revision}" if self.revision else self.model


def compare_options(benchmark: Benchmark) -> dict[str, Any]:
    """Give the options of `compare`. A published statistic leaves no scored item out."""
    if benchmark.shape == "suites":
        return dict(benchmark.compare)
    return {"stats": "accuracy", "keep": "unknown,truncated,crossed"} | benchmark.compare


def measure(
    benchmark: Benchmark, inputs: Inputs, runs: Sequence[Scored]
) -> tuple[dict[str, pl.DataFrame], dict[Path, dict[str, int]]]:
    """Make the benchmark's rows of each table, and count by cause what each run leaves out."""
    rows: dict[str, list[Row]] = {name: [] for name in SCHEMAS}
    left_out = {}
    for run in runs:
        whose = {"benchmark": benchmark.name, "model": run.model, "revision": run.revision}
        overall, groups, left_out[run.path] = _estimates(benchmark, _scores(inputs, run))
        rows["summary"].append(whose | overall)
        rows["breakdown"] += [whose | group for group in groups]
    for pair in combinations(_entrants(runs), 2):
        test = _paired_test(benchmark, [_scores(inputs, run) for run in pair])
        rows["versus"] += [row | {"benchmark": benchmark.name} for row in test]
    tables = {name: pl.DataFrame(rows[name], schema) for name, schema in SCHEMAS.items()}
    adjusted = holm(tables["versus"]["p"].to_list())
    tables["versus"] = tables["versus"].with_columns(p_holm=pl.Series(adjusted, dtype=pl.Float64))
    return tables, {path: causes for path, causes in left_out.items() if causes}


def _entrants(runs: Sequence[Scored]) -> list[Scored]:
    """Choose each model's last checkpoint, or the first and the last of a single model."""
    last = list({run.model: run for run in runs}.values())
    return last if len(last) > 1 else list(dict.fromkeys([runs[-1], runs[0]]))


def _scores(inputs: Inputs, run: Scored) -> pl.DataFrame:
    scores, _ = read_results(run.path)
    if inputs.suites:
        scores = judge(inputs.suites, scores)
    if SOURCE_COLUMN in scores.columns:
        files = scores[SOURCE_COLUMN].unique().to_list()
        scores = scores.with_columns(pl.col(SOURCE_COLUMN).replace(files, _short_names(files)))
    return scores.with_columns(model=pl.lit(run.label))


def _short_names(files: list[str]) -> list[str]:
    """Name files by what tells them apart: `eng` for `data/eng/data.tsv`."""
    parts = [re.split(r"[/\\]|(?=\.\w+$)", file) for file in files]
    start = _shared_length(parts)
    end = _shared_length([each[start:][::-1] for each in parts])
    return ["/".join(each[start : len(each) - end]) or "".join(each[-2:]) for each in parts]


def _shared_length(lists: list[list[str]]) -> int:
    places = zip(*lists, strict=False)
    return len(list(takewhile(lambda entries: len(set(entries)) == 1, places)))


def _estimates(benchmark: Benchmark, scores: pl.DataFrame) -> tuple[Row, list[Row], Row]:
    """Give one model's statistic, its breakdown, and the counts of the items that it leaves out."""
    # A copy of part of the benchmark may lack the column, as one file lacks `source_file`.
    by = benchmark.by if benchmark.by in scores.columns else None
    if by and benchmark.merge:
        scores = scores.with_columns(pl.col(by).cast(pl.String).replace(benchmark.merge))
    tables = compare(scores, **compare_options(benchmark), by=by)
    if "perplexity" in tables:
        table, column, more = tables["perplexity"], "greedy", ["word_perplexity"]
    else:
        table, column, more = tables["suites" if "suites" in tables else "accuracy"], "accuracy", []
    groups = {row[by] if by else ALL: row for row in table.iter_rows(named=True)}
    total = groups.get(ALL) or next(iter(groups.values()))
    overall = groups.get(MACRO, total) if benchmark.average == "macro" else total
    breakdown = [
        {"group": str(group), **_estimate(row, column, benchmark.statistic)}
        for group, row in groups.items()
        if group not in (ALL, MACRO)
    ]
    breakdown += [{"group": ALL, **_estimate(total, name, "perplexity")} for name in more]
    left_out = {cause: total[cause] for cause in (*STATES[1:], "unlabelled") if total.get(cause)}
    return _estimate(overall, column, benchmark.statistic) | {"n": total["n"]}, breakdown, left_out


def _estimate(row: Row, column: str, statistic: str) -> Row:
    ends = {f"value{end}": row[column + end] for end in ("", "_low", "_high")}
    return {"statistic": statistic, **ends, "n": row["n"]}


def _paired_test(benchmark: Benchmark, pair: list[pl.DataFrame]) -> list[Row]:
    """Test the difference between two models' statistics, averaged as the benchmark averages."""
    macro = benchmark.average == "macro" and benchmark.by in pair[0].columns
    if compare_options(benchmark).get("stats") == "perplexity":
        tables = compare(list(map(_greedy_verdicts, pair)))
    else:
        tables = compare(pair, **compare_options(benchmark), by=benchmark.by if macro else None)
    if (tests := tables.get("versus")) is None:
        return []
    # `compare` also groups unasked, as it does suites. With one group, there is only its row.
    total = tests.filter(pl.any_horizontal(pl.col(pl.String) == (MACRO if macro else ALL)))
    return [(total if total.height else tests).row(0, named=True)]


def _greedy_verdicts(tokens: pl.DataFrame) -> pl.DataFrame:
    """Judge each text by whether its every token was the likeliest, as a suite's item is judged."""
    correct = (pl.col("rank") == 1).all(ignore_nulls=False)
    verdicts = tokens.group_by("model", "item", maintain_order=True).agg(correct=correct)
    return verdicts.with_columns(suite=pl.lit("greedy"), status=pl.lit("ok"))
