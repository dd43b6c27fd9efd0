"""Decides which item each row of an input belongs to, and which items `--limit` keeps."""

from dataclasses import dataclass, field

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.settings import Layout
from pairscore.stimuli.cells import Cells, nulls, trimmed, where
from pairscore.stimuli.design import Design


@dataclass(frozen=True)
class Items:
    """The items of a block's rows."""

    keys: pl.Series  # equal for the rows of an item, and for no others in any input
    labels: pl.Series  # for the result's column `item`
    named: pl.Series  # the label is the user's own, and no number of ours
    conditions: pl.Series | None  # under `--alternate`
    whole: bool  # each item's rows are adjacent, and none of them is in another block

    def filter(self, kept: pl.Series) -> "Items":
        conditions = None if self.conditions is None else self.conditions.filter(kept)
        keys, labels, named = (each.filter(kept) for each in (self.keys, self.labels, self.named))
        return Items(keys, labels, named, conditions, self.whole)


@dataclass
class ItemCounter:
    """Follows one input from block to block."""

    layout: Layout
    input_number: int  # the same label in another input is another item
    first_number: int  # of the items that we number ourselves, through all inputs
    _rows_seen: int = 0
    _rows_to_last_kept: int = 0
    _kept_keys: pl.Series = field(default_factory=lambda: nulls(0))
    _labelled: bool = False  # whether an item so far may go on in any later row
    _one_text: bool = False

    def identify(self, cells: Cells, design: Design) -> Items:
        """Find the items of the next block."""
        count, turn = cells.frame.height, self._turn
        places = pl.int_range(count, dtype=pl.Int64, eager=True) + self._rows_seen
        numbers = places // turn + self.first_number
        cut_turn = bool(self._rows_seen % turn or count % turn)
        self._rows_seen += count
        unnamed = pl.repeat(False, count, eager=True)
        if self.layout.alternate:
            conditions = pl.Series(self.layout.alternate).gather(places % turn)
            return Items(numbers.cast(pl.String), numbers, unnamed, conditions, whole=not cut_turn)
        if design.cell == "word" and not design.item:  # the whole input is one text
            self._labelled = self._one_text = True
            numbers = pl.repeat(self.first_number, count, dtype=pl.Int64, eager=True)
            return Items(numbers.cast(pl.String), numbers, unnamed, None, whole=False)
        if not design.item:
            return Items(numbers.cast(pl.String), numbers, unnamed, None, whole=True)

        labels = trimmed(cells.frame[design.item[0]])
        if len(design.item) > 1:
            labels = _compound_labels(cells, design.item)
        names = labels if len(design.item) > 1 else cells.label(design.item[0])
        if design.is_wide:
            return Items(numbers.cast(pl.String), labels, names.is_not_null(), None, whole=True)
        labelled = names.null_count() < count
        self._labelled |= labelled
        # A row without a label is an item of its own. No number has a colon.
        keys = (f"{self.input_number}:" + names).fill_null(numbers.cast(pl.String))
        return Items(keys, labels, names.is_not_null(), None, whole=not labelled)

    def within_limit(self, items: Items) -> pl.Series:
        """Mark the last identified block's rows that belong to the first `--limit` items."""
        if (room := (self.layout.limit or 0) - len(self._kept_keys)) > 0:
            new = items.keys.filter(~items.keys.is_in(self._kept_keys.implode()))
            self._kept_keys = pl.concat([self._kept_keys, new.unique(maintain_order=True)[:room]])
        kept = items.keys.is_in(self._kept_keys.implode())
        if kept.any():
            self._rows_to_last_kept = self._rows_seen - len(kept) + kept.arg_true()[-1] + 1
        return kept

    @property
    def limit_reached(self) -> bool:
        """Tell whether no later row can be kept."""
        full = len(self._kept_keys) == self.layout.limit
        return full and not self._labelled and not self._rows_to_last_kept % self._turn

    def close(self, source: str) -> int:
        """End the input, and give the `first_number` of the next input."""
        rows = self._rows_to_last_kept if self.layout.limit else self._rows_seen
        if rows % self._turn:
            raise PairscoreError(
                f"{source} has {rows:,} rows, which do not divide into turns of {self._turn} for "
                "--alternate. Is a row missing, or is a header read as a row?"
            )
        return self.first_number + (1 if self._one_text else rows // self._turn)

    @property
    def _turn(self) -> int:
        return len(self.layout.alternate) or 1


def _compound_labels(cells: Cells, names: tuple[str, ...]) -> pl.Series:
    """Join several columns' labels by slashes, with a backslash before their own slashes."""
    parts = pl.DataFrame({name: cells.label(name) for name in names})
    escaped = pl.all().fill_null("").str.replace_all(r"[\\/]", r"\${0}")
    joined = parts.select(pl.concat_str(escaped, separator="/")).to_series()
    return where(parts.select(pl.any_horizontal(pl.all().is_not_null())).to_series(), joined)
