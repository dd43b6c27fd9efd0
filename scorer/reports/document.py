"""A whole report on stored scores."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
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
from pairscore.reports.plots import region_figures, summary_figure
from pairscore.reports.tables import Table
from pairscore.stats.analysis import analyse
from pairscore.stats.findings import Findings, as_given
from pairscore.stats.question import Question
from pairscore.stimuli.table import free_name

_MAX_PLOTS = 48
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
    results = [_results(findings), *_regions(findings), *_left_out(findings)]
    sections = [*results, *example_sections(findings, examples), _provenance(findings)]
    written = [out]
    if export is not None:
        # CSV is for programs, so it keeps the columns that a reader is spared.
        full = [Section("", tables(findings, compact=False))]
        plan = [(sections, [f for f in formats if f != "csv"]), (full, {"csv"} & set(formats))]
        names = [name for parts, forms in plan for name in page.exported_files(parts, list(forms))]
        page.check_targets([Path(export, name) for name in names], inputs, overwrite)
        for parts, forms in plan:
            written += page.export(export, parts, list(forms))
    page.write_page(out, title, sections)
    return written


def _results(findings: Findings) -> Section:
    blocks: list[str | Table | Figure] = [*findings.notices]
    for table in tables(findings):
        blocks.append(table)
        if table.name in findings.tables:
            curves = learning_curves(findings, table.name)
            blocks += curves or filter(None, [summary_figure(findings, table.name)])
    return Section("Results", blocks)


def _regions(findings: Findings) -> Iterator[Section]:
    figures = list(islice(region_figures(findings), _MAX_PLOTS + 1))
    if not figures:
        return
    about = "Each condition's mean over items"
    if findings.question.resamples:
        about += f", with its {findings.question.confidence * 100:g}% bootstrap interval"
    about += ". The tested region is shaded." if findings.question.region else "."
    if len(figures) > _MAX_PLOTS:
        about += f" Only the first {_MAX_PLOTS} groups are drawn."
    yield Section("Surprisal by region", [about, *figures[:_MAX_PLOTS]])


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
    question = findings.question
    asked = vars(question) | vars(question.dialect)
    for idle in ("dialect", "multiple_choice", *(() if question.at else ("at_base", "spill"))):
        del asked[idle]
    if question.human is not None:
        asked["human"] = (
            str(question.human) if isinstance(question.human, str | Path) else "a table"
        )
    chosen = {name: value for name, value in asked.items() if value not in (None, ())}
    return Section("Provenance", [*blocks, _facts("analysis", "Analysis", chosen)])


def _facts(name: str, title: str, facts: dict[str, Any]) -> Table:
    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ", ".join(map(text, value))
        if isinstance(value, str) and value.strip():
            return value
        return "none" if value is None else json.dumps(value, ensure_ascii=False)

    rows = [(key, text(value)) for key, value in facts.items()]
    return Table(name, title, pl.DataFrame(rows, schema=["field", "value"], orient="row"))
