"""Decide which statistics a question calls for, and compute them."""

import logging
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl
from scipy import special

from pairscore.errors import PairscoreError
from pairscore.settings import RESULT_COLUMNS
from pairscore.stats import cells, choices, contrasts
from pairscore.stats.defaults import settle
from pairscore.stats.human import with_human
from pairscore.stats.items import (
    DUPLICATED,
    OK,
    STATES,
    UNSCORED,
    Row,
    items,
    measured,
    sentences,
    tabulate,
)
from pairscore.stats.question import Question
from pairscore.stats.stored import COARSE_FIRST, Scores, load
from pairscore.stimuli.table import free_name

ALL = "(all)"
REGION_FIRST = ("region", "sentence", "word", "token")
_log = logging.getLogger("pairscore")


@dataclass
class Findings:
    """The tables, and what they were computed from. `question` has its defaults filled in."""

    scores: Scores
    question: Question
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    items: dict[str, pl.DataFrame] = field(default_factory=dict)  # by table, with `_state`
    rated: str = "item"  # or "sentence"
    notices: list[str] = field(default_factory=list)

    def per_item(self) -> pl.DataFrame:
        """Every item behind the tables, with its values and `status`."""
        keys, parts = self.scores.keys, []
        for name, table in self.items.items():
            if name == "preference":
                table = table.with_columns(_ratio=special.expit(table["_margin"].to_numpy()))
            ours = {"_table": pl.lit(name)} | {
                column: pl.col(column).fill_nan(None) if column == "_ratio" else pl.col(column)
                for column in table.columns
                if re.fullmatch("_(region|margin|ratio|delta|rating|gold|bits_.*)", column)
            }
            status = pl.col("_state").replace_strict(range(len(STATES)), STATES)
            parts.append(table.select(*(k for k in keys if k in table), **ours, _status=status))
        stacked = pl.concat(parts, how="diagonal_relaxed")
        added = [name for name in stacked.columns if name not in keys]
        ordered = stacked.select("_table", pl.exclude("_table", "_status"), "_status")
        plain = [name[1:] for name in added]
        return ordered.rename(
            {**{k: free_name(k, plain) for k in keys}, **dict(zip(added, plain, strict=True))}
        )


def compare(scores: Any, **options: Any) -> dict[str, pl.DataFrame]:
    """The statistics of stored scores: a path, a table, or a list of either.

    The options are those of `pairscore compare`, described in docs/statistics.md. The result
    holds those of `accuracy`, `preference`, `delta`, `correlation`, `f1`, `means`, `contrasts`,
    `interaction` and `suites` that apply, and `items`, with every item's values and status.
    """
    findings = analyse(scores, Question(**options))
    return {**findings.tables, "items": findings.per_item()}


def analyse(sources: Any, asked: Question) -> Findings:
    """Compute every table that the question and the scores call for."""
    scores = load(sources, asked)
    question = settle(scores, asked)
    findings = Findings(with_human(scores, question, question.conditions), question)
    if any(file.level == "suite" for file in scores.files):
        _suites(findings)
    if any(file.level != "suite" for file in scores.files):
        if {"accuracy", "preference"} & set(question.stats) or question.ratings or question.gold:
            _choices(findings)
        if "contrasts" in question.stats:
            _contrasts(findings)
    findings.tables = {name: table for name, table in findings.tables.items() if table.height}
    if not findings.tables:
        raise PairscoreError("there is nothing to compare: no group has scores in a condition")
    _explain_duplicates(findings)
    for notice in findings.notices:
        _log.warning("%s", notice)
    return findings


def _with_total(table: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    """Accuracy for each group, and then for all of a model's groups together."""
    groups, rows_of = findings.scores.groups, partial(choices.accuracy, question=findings.question)
    each = tabulate(table, groups, rows_of)
    # The settings hold the same items, so they are not pooled.
    pooled = [g for g in groups if g not in ("model", "run", "setting", findings.question.setting)]
    if not pooled or table.n_unique(pooled) == 1:
        return each
    total = tabulate(table.with_columns(pl.lit(ALL).alias(g) for g in pooled), groups, rows_of)
    return pl.concat([each.cast(total.schema), total])


def _suites(findings: Findings) -> None:
    rows = findings.scores.pick(["suite"]).group_by(findings.scores.keys, maintain_order=True)
    table = rows.agg(_margin=pl.col("correct").first().cast(pl.Float64) * 2 - 1, _rows=pl.len())
    unscored = pl.when(pl.col("_margin").is_null()).then(UNSCORED).otherwise(OK)
    state = pl.when(pl.col("_rows") > 1).then(DUPLICATED).otherwise(unscored)
    table = table.with_columns(_state=state)
    findings.items["suites"] = table.drop("_margin")
    findings.tables["suites"] = _with_total(table, findings).drop("ties", "unpaired")


def _choices(findings: Findings) -> None:
    scores, question, tables = findings.scores, findings.question, findings.tables
    keys, groups, conditions = scores.keys, scores.groups, question.conditions
    bootstrap = question.bootstrap
    levels = REGION_FIRST if question.region else COARSE_FIRST
    summed = sentences(scores.pick(levels), keys, question.region)

    def paired(measure: str) -> pl.DataFrame:
        table = items(measured(summed, measure), keys, conditions)
        return choices.with_margin(table, len(conditions))

    if "accuracy" in question.stats:
        findings.items["accuracy"] = paired(question.measure or "sum")
        tables["accuracy"] = _with_total(findings.items["accuracy"], findings)
    kept = summed
    if question.ratings and conditions and not summed["_condition"].is_in(conditions).all():
        kept = summed.filter(pl.col("_condition").is_in(conditions))
    if question.ratings and (len(conditions) != 2 or _rated_by_sentence(kept)):
        findings.rated = "sentence"
        if question.delta:
            findings.notices.append("The ratings are of sentences, not pairs, so Δ has no rho.")
        table = findings.items["correlation"] = measured(kept, question.measure or "mean")
        rows_of = partial(choices.correlation, score="_value", bootstrap=bootstrap)
        tables["correlation"] = tabulate(table, groups, rows_of)
    by_item = question.ratings and findings.rated == "item"
    if not ("preference" in question.stats or question.gold or by_item):
        return
    if len(conditions) < 2:
        raise PairscoreError("--gold needs at least two conditions to choose from")
    table = paired(question.measure or "mean")
    table = table if by_item else table.drop("_rating", strict=False)
    findings.items["preference" if len(conditions) == 2 else "f1"] = table
    if "preference" in question.stats:
        tables["preference"] = tabulate(table, groups, lambda t: choices.preference(t, bootstrap))
    if question.delta:
        _delta(findings, table)
    if by_item:  # the margin ranks as the ratio does, but never rounds to 0 or 1
        rows_of = partial(choices.correlation, score="_margin", bootstrap=bootstrap)
        tables["correlation"] = tabulate(table, groups, rows_of)
    if question.gold:
        tables["f1"] = tabulate(table, groups, lambda t: choices.f1(t, conditions, bootstrap))


def _rated_by_sentence(summed: pl.DataFrame) -> bool:
    """Whether some pair's ratings differ, or most rated pairs have only one sentence rated."""
    rating = pl.col("_rating")
    pairs = summed.filter(pl.col("_state") != DUPLICATED).group_by("_id")
    each = pairs.agg(differ=rating.min() < rating.max(), rated=rating.count(), rows=pl.len())
    whole = each.filter(pl.col("rated") > 0, rows=2)
    return each["differ"].any() or 2 * (whole["rated"] == 1).sum() > whole.height


def _delta(findings: Findings, table: pl.DataFrame) -> None:
    scores, question = findings.scores, findings.question
    setting = cells.match(question.setting or "setting", scores.groups) or "run"
    if setting not in scores.groups:
        raise PairscoreError(
            "--delta needs each item scored in two settings: in two files, or told apart by a "
            "column `setting` or the one that --setting names"
        )
    present = table[setting].cast(pl.String).drop_nulls().unique(maintain_order=True)
    levels = [cells.require(name, present, setting, "the scores") for name in question.delta]
    keys, groups = ([k for k in names if k != setting] for names in (scores.keys, scores.groups))
    changed = findings.items["delta"] = choices.changes(table, keys, setting, levels)
    if not groups:  # the settings are two models
        changed, groups = changed.with_columns(model=pl.lit(" − ".join(levels))), ["model"]
    findings.tables["delta"] = tabulate(
        changed, groups, lambda t: choices.delta(t, question.bootstrap)
    )


def _contrasts(findings: Findings) -> None:
    scores, question = findings.scores, findings.question
    rows = scores.pick(REGION_FIRST)
    parts = rows.partition_by(scores.groups, as_dict=True)
    done = {group: contrasts.analyse(part, scores.keys, question) for group, part in parts.items()}
    labels = rows.select(scores.groups).unique(maintain_order=True)

    def rows_of(label: pl.DataFrame, name: str) -> list[Row]:
        return done[label.row(0)][0].get(name, [])

    for name in ("means", "contrasts", "interaction"):
        findings.tables[name] = tabulate(labels, scores.groups, partial(rows_of, name=name))
    if tested := [table for _, tables in done.values() for table in tables]:
        findings.items["contrasts"] = pl.concat(tested, how="diagonal_relaxed")
    if "crosses_boundary" in rows.columns and (rows["_level"] == "region").any():
        if question.region:
            rows = rows.filter(pl.col("_label").is_in(list(question.region)))
        if crossing := cells.truths(rows["crosses_boundary"], "the scores").sum():
            findings.notices.append(
                f"{crossing} regions share a token with a neighbour; see crosses_boundary."
            )


def _explain_duplicates(findings: Findings) -> None:
    """Name the columns that would tell duplicated items apart."""
    scores = findings.scores
    if not any((table["_state"] == DUPLICATED).any() for table in findings.items.values()):
        return
    unit = ["_id", "_level", "_condition", "_index"]
    rows = scores.frame.filter(scores.frame.select(unit).is_duplicated()).head(20_000)
    ours = {*unit, *scores.keys, "text", "condition", "_file", *RESULT_COLUMNS}
    apart = [
        name
        for name, dtype in rows.schema.items()
        if name not in ours and not name.startswith("_") and not dtype.is_nested()
        if rows.n_unique([*unit, name]) == len(rows)
    ]
    advice = ""
    if apart and len(rows):
        best = min(apart, key=lambda name: rows[name].n_unique())
        advice = (
            f" The column {best!r} tells them apart: add --by {best}, or pool them with "
            f"--item {','.join([best, *scores.identity])}"
        )
    findings.notices.append(f"Items that have a condition twice are left out.{advice}")
