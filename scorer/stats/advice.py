"""Says what was left out, with one fixed hint for each reason."""

import polars as pl

from pairscore.stats import cells
from pairscore.stats.findings import Findings

# For each reason to leave an item out: the flags for a table's `note`, and a notice.
HINTS = {
    "unpaired": (
        "--item COL or --conditions A,B",
        "Unpaired items lack a condition, region or word that a row needs. Name the column that an "
        "item's sentences share with --item COL, or choose the conditions with --conditions A,B. "
        "For sentences that are labelled but not paired, use --labels COL.",
    ),
    "duplicated": (
        "--by COL or --item COL,item",
        "Duplicated items have a condition twice. Name the column that tells the copies apart: "
        "--by COL reports them apart, and --item COL,item pools them.",
    ),
    "unscored": (
        "`score --truncate`, `--stride` or `--bos`, or --measure sum",
        "Unscored items lack a score, and the column `status` says why. A text past the model's "
        "limit needs `score --truncate` or `--stride`, and a first token needs `score --bos`. An "
        "empty region has no mean, so it needs --measure sum.",
    ),
}
# For these reasons, one item is enough for the notice.
DOUBTS = {
    "unknown": (
        "--keep unknown",
        "Items that unknown tokens could decide are left out as `unknown`. Use a model whose "
        "vocabulary has their words, or count them with --keep unknown.",
    ),
    "truncated": (
        "--keep truncated",
        "Items whose contexts differ where they were cut are left out as `truncated`. Use a model "
        "with a longer limit, or count them with --keep truncated.",
    ),
    "crossed": (
        "a wider --region, or `score --method cloze`",
        "Items with a token across the edge of what is tested are left out as `crossed`. Test the "
        "neighbouring regions together with --region A,B, move the context's end, or score with "
        "--method cloze on a masked LM. --keep crossed counts those that have a score.",
    ),
    "close": (
        "scoring without --fast",
        "Verdicts that lie within the margin of --fast are counted apart as `close`. Score "
        "without --fast to decide them, or count them as they are with --keep close.",
    ),
}


def advise(findings: Findings) -> None:
    """Add the notices, and name flags in the note of each row that has no item to go on."""
    _count_strays(findings)
    if findings.question.at:
        _show_critical_words(findings)
    for reason, (flags, notice) in (HINTS | DOUBTS).items():
        emptied = (pl.col("n") == 0) & (pl.col(reason) > 0)
        hinted = pl.concat_str("note", pl.lit(f"try {flags}"), separator="; ", ignore_nulls=True)
        for name, table in findings.tables.items():
            if reason not in table.columns or not table.schema[reason].is_integer():
                continue
            if table.filter(emptied).height or (reason in DOUBTS and table[reason].sum()):
                note = pl.when(emptied).then(hinted).otherwise("note")
                findings.tables[name] = table.with_columns(note=note)
                findings.notify(notice)


def _count_strays(findings: Findings) -> None:
    strays = findings.stray_rows()["_condition"]
    if unnamed := strays.null_count():
        findings.notices.append(f"{unnamed:,} rows have no condition, and are left out.")
    if named := strays.count():
        conditions = cells.listing(strays.drop_nulls().unique(maintain_order=True))
        findings.notices.append(f"{named:,} rows of other conditions are left out: {conditions}.")


def _show_critical_words(findings: Findings) -> None:
    question, rows = findings.question, findings.scores.pick(["word"]).drop_nulls("_index")
    chosen = rows.filter(_label=question.critical_places[0]).sort("_id", "_index")
    words = chosen.group_by("_id", "_condition", maintain_order=True).agg(
        pl.col("_unit").str.join(" ")
    )
    notice = f"--at {question.at} chose: "
    notice += cells.listing(words["_unit"].unique(maintain_order=True).head(5)) + "."
    if lacking := rows.n_unique(["_id", "_condition"]) - len(words):
        notice += f" {lacking:,} sentences lack that word or have it twice, and are left out."
    findings.notices.append(notice)
