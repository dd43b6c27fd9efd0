"""Measures the change in an item's preference from one setting to another."""

from collections.abc import Iterator

import polars as pl
from scipy import special

from pairscore.errors import PairscoreError
from pairscore.settings import SETTINGS
from pairscore.stats import cells, estimates, pairing, ranks
from pairscore.stats.findings import Findings
from pairscore.stats.items import Row, tabulate, usable
from pairscore.stats.question import Question
from pairscore.stats.states import DUPLICATED, OK


def add_delta(findings: Findings, items: pl.DataFrame) -> None:
    """Add the table `delta`, from the items of `preference`."""
    scores, question = findings.scores, findings.question
    setting = cells.match(question.setting or "setting", scores.groups) or "run"
    if setting not in scores.groups:
        raise PairscoreError(
            "--delta needs each item scored in two settings: in two files, or told apart by a "
            "column `setting` or the one that --setting names"
        )
    values = items[setting].cast(pl.String)
    present = values.drop_nulls().unique(maintain_order=True)
    levels = [cells.require(name, present, setting, "the scores") for name in question.delta]
    items = items.with_columns(_ratio=special.expit(items["_margin"].to_numpy()))
    rows = scores.rows_for(question.region)
    items = pairing.with_wordings(items, rows, question.conditions, context=False)
    one_file = pl.col(setting).n_unique().over("_file") > 1
    if set(levels) <= set(SETTINGS):  # `score --settings` makes them of one row, which it numbers
        items = items.with_columns(_named=pl.col("_named") | one_file)
    first, second = (items.filter(values == level) for level in levels)
    # A setting may be one run, or one revision, which must not keep the settings apart.
    implied = [
        name
        for name in ("run", "revision")
        if name in scores.groups and first[name].n_unique() == second[name].n_unique() == 1
    ]
    groups = [name for name in scores.groups if name not in (setting, *implied)]
    identity = [key for key in scores.identity if key != setting]
    rated = ["_rating"] if "_rating" in items.columns else []
    both = pairing.paired(first, second, groups, identity, ["_ratio", *rated])
    if not (items["_named"].all() or pairing.any_in_common(both)):
        raise PairscoreError(
            f"{' and '.join(levels)} have no sentences in common, and their items are only row "
            "numbers. If each row is the same item in both, add --item item"
        )
    # Their contexts may differ, so copies of the same sentences cannot stand in for each other.
    both = both.with_columns(_state=pl.when("_copied").then(DUPLICATED).otherwise("_state"))
    changed = both.with_columns(
        # Rounded, so that 5/6 - 4/6 and 2/6 - 1/6 share a rank.
        *[(pl.col("_rating0") - pl.col("_rating1")).round(12).alias(name) for name in rated],
        _delta=pl.when(pl.col("_state") == OK).then(pl.col("_ratio0") - pl.col("_ratio1")),
    )
    findings.items["delta"] = changed
    if not groups:  # the settings are two models
        changed, groups = changed.with_columns(model=pl.lit(" − ".join(levels))), ["model"]
    findings.tables["delta"] = tabulate(changed, groups, lambda t: _row(t, question))


def _row(changed: pl.DataFrame, question: Question) -> Iterator[Row]:
    """Give the mean change, and its rank correlation with the change in ratings."""
    good, counts = usable(changed)
    change = estimates.mean(good["_delta"], question.bootstrap, question.t_intervals)
    change = change.transformed(lambda bound: min(max(bound, -1), 1))
    row = {"n": len(good), **change.columns("delta")}
    note = change.note
    if "_rating" in good.columns:
        rated = good.drop_nulls("_rating")
        rho = ranks.spearman(rated["_delta"].round(12), rated["_rating"], question.bootstrap)
        row |= {**rho.columns("rho"), "unrated": len(good) - len(rated)}
        note = estimates.notes(note, rho.note)
    yield {**row, **counts, "note": note}
