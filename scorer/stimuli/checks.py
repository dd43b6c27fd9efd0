"""Refuses a table whose other columns contradict the way in which it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.names import PLACE_NAMES, READER_NAMES, plain_name
from pairscore.stimuli.cells import Cells
from pairscore.stimuli.design import Design


def check_word_rows(cells: Cells, design: Design, place: Callable[[int], str]) -> None:
    """Refuse words that would get the wrong words before them. `place` describes a row."""
    cells.strings(design.recipes[0].text[0], "--word-rows")
    if design.item:
        labels = pl.DataFrame({name: cells.label(name) for name in design.item})
        if len(rows := labels.select(pl.all_horizontal(pl.all().is_null())).to_series().arg_true()):
            raise PairscoreError(
                f"{place(rows[0])} has no {' or '.join(design.item)}, so its word belongs to no "
                "text. Under --word-rows, every row needs its item"
            )
    if design.position or cells.verbatim:
        return
    same_text = pl.int_range(cells.frame.height, eager=True) > 0  # as the row before
    for name in filter(None, (*design.item, design.condition)):
        same_text &= ~_changes(cells.label(name))
    for name in _other_columns(cells, design):
        if plain_name(name) in PLACE_NAMES:
            contradicts = cells.whole_numbers(name).diff() != 1
            advice = f"If it gives each word's place, pass --position {name}"
        elif plain_name(name) in READER_NAMES:
            contradicts = _changes(cells.label(name))
            advice = f"Name each word's place with --position, or add {name} to --item"
        elif not design.item and _divides_into_stretches(cells.label(name)):
            contradicts = _changes(cells.label(name))
            advice = f"If it names the texts, pass --item {name}"
        else:
            continue
        if len(rows := (contradicts & same_text).arg_true()):
            raise PairscoreError(
                f"{place(rows[0])}: by the column {name!r}, this word may not follow the one "
                f"above it. {advice}. --verbatim joins an item's rows as they stand"
            )


def _other_columns(cells: Cells, design: Design) -> list[str]:
    schema = cells.frame.schema
    plain = (name for name in schema if not schema[name].is_nested() and schema[name] != pl.Binary)
    return [name for name in plain if name not in design.used and schema[name] != pl.Duration]


def _changes(labels: pl.Series) -> pl.Series:
    return labels.ne_missing(labels.shift())


def _divides_into_stretches(labels: pl.Series) -> bool:
    """Tell whether each label fills one run of rows, and the runs average two rows or more."""
    n_labels = labels.n_unique()
    return 2 * n_labels <= len(labels) and labels.rle_id().max() == n_labels - 1


@dataclass
class TurnCheck:
    """Follows an input under `--alternate`, for a column that gives the conditions otherwise."""

    n_turns: int
    # For each column that may yet have as many values as there are turns: its turns and values.
    _pairs: dict[str, pl.DataFrame] = field(default_factory=dict)
    _too_varied: set[str] = field(default_factory=set)
    _vary_in_items: set[str] = field(default_factory=set)
    _last_values: dict[str, str | None] = field(default_factory=dict)
    _rows_seen: int = 0

    def add(self, cells: Cells, design: Design) -> None:
        turns = (pl.int_range(cells.frame.height, eager=True) + self._rows_seen) % self.n_turns
        self._rows_seen += len(turns)
        for name in _other_columns(cells, design):
            if name in self._too_varied or not len(turns):
                continue
            values = cells.label(name)
            pairs = pl.DataFrame({"turn": turns, "value": values}).drop_nulls()
            self._pairs[name] = pl.concat([self._pairs.get(name, pairs.clear()), pairs]).unique()
            if self._pairs[name]["value"].n_unique() > self.n_turns:
                self._too_varied.add(name)
                del self._pairs[name]
            above = values.shift(fill_value=self._last_values.get(name))
            if ((values != above) & (turns > 0)).any():
                self._vary_in_items.add(name)
            self._last_values[name] = values[-1]

    def close(self, source: str) -> None:
        for name, pairs in self._pairs.items():
            as_many = pairs["value"].n_unique() == self.n_turns
            if as_many and name in self._vary_in_items and pairs.height > self.n_turns:
                raise PairscoreError(
                    f"{source}: the column {name!r} has {self.n_turns} values, which vary within "
                    "items but do not follow the turns of --alternate. If they are the "
                    "conditions, sort each item's rows by them, or call the column 'condition' "
                    "and add a column 'item'. If they are not, pass --verbatim"
                )
