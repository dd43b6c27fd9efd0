"""The change in an item's preference from one setting to another."""

from collections.abc import Iterator

import polars as pl
from scipy import special

from pairscore.errors import PairscoreError
from pairscore.stats import cells, estimates, ranks
from pairscore.stats.bootstrap import Bootstrap
from pairscore.stats.findings import Findings
from pairscore.stats.items import OK, Row, tabulate, usable
from pairscore.stats.pairing import Sides, item_wordings, only_row_numbers_link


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
    wordings = item_wordings(scores.rows_for(question.region), question.conditions, context=False)
    items = items.with_columns(_ratio=special.expit(items["_margin"].to_numpy()))
    items = items.join(wordings, on="_id", how="left", maintain_order="left")
    first, second = (items.filter(values == level) for level in levels)
    # A setting may be one run, or one revision, which must not keep the settings apart.
    implied = [
        name
        for name in ("run", "revision")
        if name in scores.groups and first[name].n_unique() == second[name].n_unique() == 1
    ]
    groups = [name for name in scores.groups if name not in (setting, *implied)]
    sides = Sides(first, second, groups, [key for key in scores.identity if key != setting])

    rated = ["_rating"] if "_rating" in items.columns else []
    changed = sides.joined(_links(sides, findings), ["_ratio", *rated]).with_columns(
        # Rounded, so that 5/6 - 4/6 and 2/6 - 1/6 share a rank.
        *[(pl.col("_rating0") - pl.col("_rating1")).round(12).alias(name) for name in rated],
        _delta=pl.when(pl.col("_state") == OK).then(pl.col("_ratio0") - pl.col("_ratio1")),
    )
    findings.items["delta"] = changed
    if not groups:  # the settings are two models
        changed, groups = changed.with_columns(model=pl.lit(" − ".join(levels))), ["model"]
    findings.tables["delta"] = tabulate(changed, groups, lambda t: _row(t, question.bootstrap))


def _links(sides: Sides, findings: Findings) -> pl.DataFrame:
    """Which item of the second setting each of the first is.

    A setting may reword an item, as the argument alone does. So names decide, unless they are
    mere row numbers, or most items that they pair wrongly have their sentences under other names.
    """
    question, named = findings.question, sides.by_name()
    if question.item:
        return named
    settings = " and ".join(question.delta)
    # A file that holds both settings has numbered them alike.
    one, other = map(findings.scores.files_of, (sides.first, sides.second))
    same_files = [file.name for file in one] == [file.name for file in other]
    by_row = not same_files and only_row_numbers_link(one + other)
    if sides.first["_wording"].is_null().all() or sides.second["_wording"].is_null().all():
        if by_row:
            findings.notices.append(
                f"{settings} have no column text, so they are taken to list the same items in "
                "the same order."
            )
        return named
    worded = sides.by_wording()
    differing = named["_differ"].sum()
    moved = len(worded) - (len(named) - differing)
    if by_row and worded.is_empty():
        raise PairscoreError(
            f"{settings} have no sentences in common, and their items are only row numbers. If "
            "each row is the same item in both, add --item item"
        )
    if by_row or 2 * moved > differing:
        if moved:
            findings.notices.append(
                f"{moved:,} items are numbered differently in {settings}, and were matched by "
                "their sentences."
            )
        return worded
    reworded = named.filter("_differ", pl.max_horizontal("_state0", "_state1") == OK)
    if reworded.height and "A" not in question.delta:
        findings.notices.append(
            f"{reworded.height:,} items have different sentences in {settings}. They were matched "
            f"by {cells.listing(sides.identity)}."
        )
    return named


def _row(changed: pl.DataFrame, bootstrap: Bootstrap) -> Iterator[Row]:
    """The mean change, and its rank correlation with the change in ratings."""
    good, counts = usable(changed)
    change = estimates.mean(good["_delta"], bootstrap)
    row = {"n": len(good), **change.columns("delta")}
    note = change.note
    if "_rating" in good.columns:
        rated = good.drop_nulls("_rating")
        rho = ranks.spearman(rated["_delta"].round(12), rated["_rating"], bootstrap)
        row |= {**rho.columns("rho"), "unrated": len(good) - len(rated)}
        note = estimates.notes(note, rho.note)
    yield {**row, **counts, "note": note}
