"""Write a whole report on stored scores."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.reports import page
from pairscore.reports.curves import learning_curves
from pairscore.reports.figures import FIGURE_FORMATS, Figure
from pairscore.reports.findings import tables
from pairscore.reports.heatmaps import example_sections
from pairscore.reports.page import TABLE_FORMATS, Section
from pairscore.reports.plots import effect_figure, summary_figure
from pairscore.reports.reading_times import reading_time_figures
from pairscore.reports.regions import MAX_GROUPS, design_figures, region_figures
from pairscore.reports.tables import Table
from pairscore.stats.analysis import analyse
from pairscore.stats.findings import Findings, as_given
from pairscore.stats.question import Question
from pairscore.stimuli.table import free_name

_MAX_LISTED = 50


def report(
    scores: Any,
    out: str | Path,
    *,
    title: str = "pairscore report",
    examples: int = 3,
    export: str | Path | None = None,
    formats: Sequence[str] = TABLE_FORMATS + FIGURE_FORMATS,
    overwrite: bool = False,
    plain_csv: bool = False,
    **options: Any,
) -> list[Path]:
    """Write one self-contained HTML file, and return the paths written.

    `scores` and `options` are as for `pairscore.stats.compare`. With `export`, every table and
    figure also goes into that folder, in each of the `formats` that suits it.
    """
    out, question = Path(out), Question.of(options)
    if out.suffix.lower() not in (".html", ".htm"):
        raise PairscoreError(
            f"{out}: a report's name ends in .html; for other formats see --export"
        )
    formats = [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))
    if unknown := [form for form in formats if form not in TABLE_FORMATS + FIGURE_FORMATS]:
        raise PairscoreError(
            f"the formats are {', '.join(TABLE_FORMATS + FIGURE_FORMATS)}, not {unknown[0]!r}"
        )
    if examples < 0:
        raise PairscoreError(f"examples cannot be negative: {examples}")
    inputs = [*(scores if isinstance(scores, list | tuple) else [scores]), question.human]
    page.check_targets([out], inputs, overwrite)

    findings = analyse(scores, question)
    sections = [_results(findings)]
    if not question.rt:  # which compares no conditions, and counts its words in its own table
        sections += [*_regions(findings), *_left_out(findings)]
        sections += example_sections(findings, examples)
    sections.append(_provenance(findings))
    written = [out]
    if export is not None:
        # CSV is for programs, so it keeps the columns that a reader is spared.
        full = [Section("", tables(findings, compact=False))]
        plan = [(sections, [f for f in formats if f != "csv"]), (full, {"csv"} & set(formats))]
        names = [name for parts, forms in plan for name in page.exported_files(parts, list(forms))]
        page.check_targets([Path(export, name) for name in names], inputs, overwrite)
        for parts, forms in plan:
            written += page.export(export, parts, list(forms), plain_csv=plain_csv)
    page.write_page(out, title, sections)
    return written


def _results(findings: Findings) -> Section:
    blocks: list[str | Table | Figure] = [*findings.notices]
    for table in tables(findings):
        blocks.append(table)
        if table.name in findings.tables:
            blocks += _figures(findings, table.name)
    return Section("Results", blocks)


def _figures(findings: Findings, name: str) -> list[Figure]:
    """Draw the figures that go below one table."""
    curves = learning_curves(findings, name)
    if name == "reading_times":
        return [*reading_time_figures(findings), *curves]
    plot = effect_figure if name.startswith("effects") else summary_figure
    figures = curves or list(filter(None, [plot(findings, name)]))
    return figures + (design_figures(findings) if name == "effects" else [])


def _regions(findings: Findings) -> Iterator[Section]:
    question = findings.question
    if not (figures := region_figures(findings)):
        return
    about = "Each condition's mean over items"
    if question.t_intervals or question.resamples:
        kind = "t" if question.t_intervals else "bootstrap"
        about += f", with its {question.confidence * 100:g}% {kind} interval"
    about += ". The tested region is shaded." if question.region and not question.at else "."
    if findings.scores.frame.n_unique(findings.scores.groups) > MAX_GROUPS:
        about += f" Only the first {MAX_GROUPS} groups are drawn."
    yield Section("Spillover" if question.at else "Surprisal by region", [about, *figures])


def _left_out(findings: Findings) -> Iterator[Section]:
    problems = findings.per_item().filter(pl.col("status") != "ok")
    keys = [key for key in findings.scores.keys if key in problems.columns]
    listed = problems.group_by(*dict.fromkeys([*keys, "status"]), maintain_order=True).agg(
        pl.col("table").unique(maintain_order=True).str.join(", ").alias(free_name("tables", keys))
    )
    blocks, rows = [], findings.per_row()
    if (rows["status"] != "used").any():
        note = "A row is used if it enters at least one estimate."
        blocks.append(Table("rows", "What became of each file's rows", rows, note))
    if len(listed):
        note = f"{len(listed):,} in all. The option --items of pairscore compare lists every item."
        title = "Items missing from a table, or from some of its rows"
        blocks.append(Table("left-out", title, as_given(listed.head(_MAX_LISTED)), note))
    if blocks:
        yield Section("Left out", blocks)


def _provenance(findings: Findings) -> Section:
    """Make a table for each distinct way that the files were scored, and one for the analysis."""
    alike: dict[str, list[str]] = {}
    for file in findings.scores.files:
        entry = f"{Path(file.where).name} ({file.level} level, {len(file.frame):,} rows)"
        alike.setdefault(json.dumps(file.provenance, default=str), []).append(entry)
    blocks = []
    for record, files in alike.items():
        facts = json.loads(record) or {"provenance": "not recorded"}
        blocks.append(_facts("provenance", "Scores", {"files": files, **facts}))
    asked = findings.question.recorded_options()
    return Section("Provenance", [*blocks, _facts("analysis", "Analysis", asked)])


def _facts(name: str, title: str, facts: dict[str, Any]) -> Table:
    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ", ".join(map(text, value))
        if isinstance(value, str) and value.strip():
            return value
        return "none" if value is None else json.dumps(value, ensure_ascii=False)

    rows = [(key, text(value)) for key, value in facts.items()]
    return Table(name, title, pl.DataFrame(rows, schema=["field", "value"], orient="row"))
