"""Decides which statistics a question calls for, and computes them."""

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, Literal

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells, choices, contrasts, doubts, versus
from pairscore.stats.advice import advise
from pairscore.stats.defaults import settle
from pairscore.stats.delta import add_delta
from pairscore.stats.effects import add_effects
from pairscore.stats.findings import Findings, as_given
from pairscore.stats.human import with_human, without_readers
from pairscore.stats.items import (
    BITS,
    Row,
    in_conditions,
    in_region,
    leads,
    sentences,
    tabulate,
    verdicts,
)
from pairscore.stats.perplexity import add_perplexity
from pairscore.stats.question import DOUBTS, Question
from pairscore.stats.reading_times import add_reading_times, regression_table
from pairscore.stats.shared_tokens import with_shared_tokens
from pairscore.stats.states import DUPLICATED, OK, UNSCORED
from pairscore.stats.stored import SCORER_GROUPS, load

ALL, MACRO = "(all)", "(macro)"
_log = logging.getLogger("pairscore")
Sentences = Callable[[str], pl.DataFrame]  # from a measure to the table of `sentences`


def compare(scores: Any, **options: Any) -> dict[str, pl.DataFrame]:
    """Compute the statistics of stored scores: a path, a table, or a list of either.

    The options are those of `pairscore compare`, described in docs/statistics.md. The result
    holds the tables that apply, by name, and `items`, with every item's values and status. Where
    rows are in none of the compared conditions, `rows` counts them.
    """
    findings = analyse(scores, Question.of(options))
    found = {**findings.tables, "items": item_table(findings)}
    if findings.stray_rows().height:
        found["rows"] = findings.per_row()
    return {name: as_given(table) for name, table in found.items()}


def item_table(findings: Findings) -> pl.DataFrame:
    """Give every item's values and status; with `--rt`, every reader's words for a mixed model."""
    return regression_table(findings) if findings.question.rt else findings.per_item()


def analyse(sources: Any, asked: Question) -> Findings:
    """Compute every table that the question and the scores call for."""
    scores = load(sources, asked)
    question = settle(scores, asked)
    scores = with_human(scores, question)
    scores = scores if question.rt else without_readers(scores)
    if question.measure == "shared":
        scores = with_shared_tokens(scores, question.conditions)
    findings = Findings(scores, question, notices=list(scores.notices))
    if any(file.level == "suite" for file in scores.files):
        _suites(findings)
    if question.rt:
        add_reading_times(findings)
    elif any(file.level != "suite" for file in scores.files):
        if "effects" in question.stats:
            add_effects(findings)
        _choices(findings)
        if {"contrasts", "effects"} & set(question.stats):
            _contrasts(findings)
        if "perplexity" in question.stats:
            add_perplexity(findings)
    findings.tables = {name: table for name, table in findings.tables.items() if table.height}
    if not findings.tables:
        raise PairscoreError("there is nothing to compare: no group has scores in a condition")
    advise(findings)
    for notice in findings.notices:
        _log.warning("%s", notice)
    return findings


def _with_totals(
    table: pl.DataFrame, findings: Findings, rows_of: Callable[..., Iterable[Row]]
) -> pl.DataFrame:
    """Tabulate each group, then all of a model's groups pooled, and then their macro average."""
    groups, question = findings.scores.groups, findings.question
    each = tabulate(table, groups, lambda part: rows_of(part, question))
    # The settings hold the same items, so they are not pooled.
    setting = cells.match(question.setting or "setting", groups)
    pooled = [name for name in groups if name not in (*SCORER_GROUPS, "setting", setting)]
    if not pooled or table.n_unique(pooled) == 1:
        return each
    table, totals = table.with_columns(_group=pl.struct(pooled)), []
    for label in (ALL, MACRO):
        together = table.with_columns(pl.lit(label).alias(name) for name in pooled)
        total_of = partial(rows_of, question=question, macro=label == MACRO)
        totals.append(tabulate(together, groups, total_of))
    return pl.concat([each.cast(totals[0].schema), *totals])


def _versus(findings: Findings, items: pl.DataFrame, rows: pl.DataFrame) -> None:
    if (paired := versus.paired_items(findings, items, rows)).height:
        findings.tables["versus"] = _with_totals(paired, findings, versus.rows)


def _suites(findings: Findings) -> None:
    rows = findings.scores.pick(["suite"])
    table = rows.group_by("_id", maintain_order=True).agg(
        pl.col(*findings.scores.keys).first(),
        _margin=pl.col("correct").first().cast(pl.Float64) * 2 - 1,
        _rows=pl.len(),
    )
    unscored = pl.when(pl.col("_margin").is_null()).then(UNSCORED).otherwise(OK)
    table = table.with_columns(
        _state=pl.when(pl.col("_rows") > 1).then(DUPLICATED).otherwise(unscored)
    )
    findings.items["suites"] = table.drop("_margin")
    findings.record(rows, table)
    shares = _with_totals(table, findings, choices.accuracy)
    findings.tables["suites"] = shares.drop("ties", "unpaired", "unlabelled", *DOUBTS, strict=False)
    if "accuracy" not in findings.question.stats:
        _versus(findings, table, rows)


def _choices(findings: Findings) -> None:
    """Add every table that compares whole sentences, or one region of them."""
    scores, question = findings.scores, findings.question
    rows = scores.rows_for(question.region)

    @cache
    def measured(measure: str) -> pl.DataFrame:
        return sentences(rows, scores.keys, measure, question)

    if "accuracy" in question.stats:
        by_gold, summed = question.multiple_choice, measured(question.measure or "sum")
        leader: Literal["gold", "first"] = "gold" if by_gold else "first"
        items = verdicts(leads(summed, scores.keys, question.conditions, leader, ragged=by_gold))
        findings.items["accuracy"] = items
        findings.record(in_conditions(summed, question), items, "_gold" if by_gold else None)
        findings.tables["accuracy"] = _with_totals(items, findings, choices.accuracy)
        _versus(findings, items, rows)
    if question.labels:
        _labels(findings, in_conditions(measured(question.preference_measure), question))
    if question.ratings:
        _ratings_within_items(findings, in_conditions(rows, question), measured)
    by_item = question.ratings and findings.rated == "item"
    if "preference" in question.stats or question.gold or by_item:
        _preferences(findings, measured(question.preference_measure))


def _labels(findings: Findings, table: pl.DataFrame) -> None:
    groups, question = findings.scores.groups, findings.question
    if table.is_empty():
        return
    parts = (choices.with_predictions(part, question.seed) for part in table.partition_by(groups))
    table = pl.concat(parts).with_columns(_score="_value")
    findings.items["labels"] = table
    findings.record(table, needs="_acceptable")
    findings.tables["labels"] = tabulate(
        table, groups, lambda t: choices.labels(t, question.bootstrap)
    )


def _ratings_within_items(findings: Findings, rows: pl.DataFrame, measured: Sentences) -> None:
    """Add `correlation` if the ratings are of words or of sentences, and not of pairs."""
    question = findings.question
    if _rated_by_unit(rows):
        findings.rated, table = rows["_level"][0], _units(findings, rows)
    else:
        table = in_conditions(measured(question.preference_measure), question)
        if len(question.conditions) == 2 and not _rated_by_sentence(table):
            return
        findings.rated = "sentence"
    if question.delta:
        findings.notices.append(
            f"The ratings are of {findings.rated}s, not pairs, so Δ has no rho."
        )
    findings.items["correlation"] = table
    findings.record(table, needs="_rating")
    rows_of = partial(choices.correlation, score="_value", bootstrap=question.bootstrap)
    findings.tables["correlation"] = tabulate(table, findings.scores.groups, rows_of)


def _rated_by_unit(rows: pl.DataFrame) -> bool:
    """Say whether a sentence's words or regions differ in their ratings, as reading times do."""
    rating, places = pl.col("_rating"), pl.col("_index")
    parts = rows.filter(pl.col("_level") != "sentence").group_by("_id", "_condition")
    return parts.agg(differ=(rating.min() < rating.max()) & (places.n_unique() == pl.len()))[
        "differ"
    ].any()


def _units(findings: Findings, rows: pl.DataFrame) -> pl.DataFrame:
    """Make a table like that of `sentences`, with a row for each unit and its surprisal."""
    question = findings.question
    units = rows.filter(in_region(question.region)).with_columns(
        _item="_id",
        _doubt=doubts.of_each_unit(),
        _id=pl.struct("_id", "_index").rank("dense"),
        _text=pl.when(pl.col("_level") == "sentence").then("_text"),
    )
    table = sentences(
        units, [*findings.scores.keys, "_item"], question.measure or "sum", question, ()
    )
    return table.with_columns(pl.col("_value") * BITS, _id="_item").drop("_item")


def _rated_by_sentence(table: pl.DataFrame) -> bool:
    """Say whether the two sentences of some pair differ in their rating, or in having one."""
    once = table.filter(pl.col("_state") != DUPLICATED)
    return once.n_unique(["_id", "_rating"]) > once["_id"].n_unique()


def _preferences(findings: Findings, table: pl.DataFrame) -> None:
    """Add the tables that rest on the preference ratio, and F1."""
    scores, question, tables = findings.scores, findings.question, findings.tables
    groups, conditions, bootstrap = scores.groups, question.conditions, question.bootstrap
    if len(conditions) < 2:
        raise PairscoreError("--gold needs at least two conditions to choose from")
    by_item = question.ratings and findings.rated == "item"
    items = leads(table, scores.keys, conditions, ragged=question.multiple_choice)
    items = items if by_item else items.drop("_rating", strict=False)
    if question.gold:
        best = leads(table, scores.keys, conditions, "best", ragged=question.multiple_choice)
        chosen = choices.with_choices(verdicts(best), question)
        items = items.with_columns(chosen["_choice"])
    findings.items["preference" if len(conditions) == 2 else "f1"] = items
    compared = in_conditions(table, question)
    if "preference" in question.stats:
        findings.record(compared, items)
        tables["preference"] = tabulate(items, groups, lambda t: choices.preference(t, question))
    if question.delta:
        add_delta(findings, items)
    if by_item:  # the margin ranks as the ratio does, but never rounds to 0 or 1
        findings.record(compared, items, "_rating")
        rows_of = partial(choices.correlation, score="_margin", bootstrap=bootstrap)
        tables["correlation"] = tabulate(items, groups, rows_of)
    if question.gold:
        findings.record(compared, chosen, "_gold")
        tables["f1"] = tabulate(chosen, groups, lambda t: choices.f1(t, question))


def _contrasts(findings: Findings) -> None:
    scores, question = findings.scores, findings.question
    rows = scores.rows_for(question.region, by_region=True)
    parts = rows.partition_by(scores.groups, as_dict=True)
    done = {group: contrasts.analyse(part, scores.keys, question) for group, part in parts.items()}
    labels = rows.select(scores.groups).unique(maintain_order=True)

    def rows_of(label: pl.DataFrame, name: str) -> list[Row]:
        return done[label.row(0)].tables[name]

    for name in contrasts.TABLES:
        findings.tables[name] = tabulate(labels, scores.groups, partial(rows_of, name=name))
    if tested := [table for group in done.values() for table in group.items]:
        if "contrasts" in question.stats or "effects" not in findings.items:
            findings.items["contrasts"] = pl.concat(tested, how="diagonal_relaxed")
        findings.record(pl.concat(table for group in done.values() for table in group.sentences))
