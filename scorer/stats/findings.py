"""Holds what an analysis found, and what became of every item and every row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
from scipy import special

from pairscore.stats import cells
from pairscore.stats.items import in_region
from pairscore.stats.question import Question
from pairscore.stats.states import OK, STATES
from pairscore.stats.stored import StoredScores
from pairscore.stimuli.table import free_name

_ITEM_VALUES = re.compile(
    "_(region|margin|ratio|delta|rating|gold|choice|score|acceptable|fold|predicted|greedy|bits_.*)"
)
_SENTENCE = ["_id", "_condition", "_level"]
# What may become of a row. Of several, as in several tables, the first counts.
_FATES = pl.Enum(
    [
        *("used", "unrated", "unlabelled", *STATES[1:], "outside the region"),
        *("also at another level", "other condition", "no condition"),
    ]
)


@dataclass
class Findings:
    """The tables, and what they were computed from. `question` has its defaults filled in."""

    scores: StoredScores
    question: Question
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    items: dict[str, pl.DataFrame] = field(default_factory=dict)  # by table, with `_state`
    rated: str = "item"  # or "sentence", "region", "word" or "token"
    notices: list[str] = field(default_factory=list)
    _fates: list[pl.LazyFrame] = field(default_factory=list)  # of sentences, in each table

    def notify(self, notice: str) -> None:
        """Add a notice, unless it has been given."""
        if notice not in self.notices:
            self.notices.append(notice)

    def record(
        self, sentences: pl.DataFrame, items: pl.DataFrame | None = None, needs: str | None = None
    ) -> None:
        """Note that a table counts these sentences: by their own `_state`, or by their items'.

        `needs` is a column of human judgments without which an item is of no use to that table.
        """
        judged = sentences.lazy()
        if items is not None:
            judged = judged.select(_SENTENCE).join(items.lazy(), on="_id")
        fate = pl.col("_state").replace_strict(range(len(STATES)), ["used", *STATES[1:]])
        if needs:
            lacking = pl.lit("unrated" if needs == "_rating" else "unlabelled")
            fate = (
                pl.when(pl.col("_state") == OK, pl.col(needs).is_null())
                .then(lacking)
                .otherwise(fate)
            )
        self._fates.append(judged.select(*_SENTENCE, _fate=fate.cast(_FATES)))

    def stray_rows(self) -> pl.DataFrame:
        """Find the rows in none of the compared conditions, which no table's counts mention."""
        frame, compared = self.scores.frame, self.question.compared
        if not compared:
            return frame.clear()
        known = pl.col("_condition").is_in(compared).fill_null(False)
        return frame.filter(~known, pl.col("_level") != "suite")

    def per_row(self) -> pl.DataFrame:
        """Count each `file`'s rows by `status`: "used", or why they are in no table."""
        fates = pl.concat(self._fates).group_by(_SENTENCE).agg(pl.col("_fate").min())
        rows = self.scores.frame.lazy().join(fates, on=_SENTENCE, how="left", nulls_equal=True)
        fate, condition = pl.col("_fate").cast(pl.String), pl.col("_condition")
        outside = (
            (fate == "used") & ~in_region(self.question.region) & (pl.col("_level") != "suite")
        )
        status = pl.coalesce(
            pl.when(outside).then(pl.lit("outside the region")),
            fate,
            pl.when(fate.count().over("_id", "_condition") > 0).then(
                pl.lit("also at another level")
            ),
            pl.when(condition.is_null()).then(pl.lit("no condition")),
            pl.lit("other condition"),
        )
        counts = (
            rows.select(file="_file", status=status.cast(_FATES)).group_by(pl.all()).len("rows")
        )
        return counts.sort("file", "status").cast({"status": pl.String, "rows": pl.Int64}).collect()

    def per_item(self) -> pl.DataFrame:
        """List every item behind the tables, with its values and `status`."""
        keys, parts = self.scores.keys, []
        for name, table in self.items.items():
            if name == "preference":
                ratio = pl.Series(special.expit(table["_margin"].to_numpy()), nan_to_null=True)
                table = table.with_columns(_ratio=ratio)
            values = [column for column in table.columns if _ITEM_VALUES.fullmatch(column)]
            if "_score" in values:  # a table of sentences
                values.insert(0, "_condition")
            status = pl.col("_state").replace_strict(range(len(STATES)), STATES)
            own_keys = [key for key in keys if key in table]
            parts.append(table.select(*own_keys, *values, _table=pl.lit(name), _status=status))
        stacked = pl.concat(parts, how="diagonal_relaxed")
        ordered = stacked.select("_table", pl.exclude("_table", "_status"), "_status")
        return _with_plain_names(ordered, keys)


def _with_plain_names(frame: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    ours = {name: name[1:] for name in frame.columns if name not in keys}
    users = {key: free_name(key, ours.values()) for key in keys if key in frame.columns}
    return frame.rename(users | ours)


def as_given(frame: pl.DataFrame) -> pl.DataFrame:
    """Give the user's columns their own names again, for output."""
    return pl.DataFrame([column.alias(cells.unshielded(column.name)) for column in frame])
