"""Refuses a table whose other columns contradict the way in which it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.names import PLACE_NAMES, READER_NAMES, plain_name
from pairscore.stimuli.cells import Cells, nulls
from pairscore.stimuli.design import Design


@dataclass
class WordOrderCheck:
    """Follows an input's rows of words, for any that would get the wrong words before them."""

    describe: Callable[[str], str]  # a row's place, for a message
    _keys: tuple[str, ...] = ()  # the columns that the rows of one text share
    # The labels and places of the rows that wait for the end of their text.
    _labels: pl.DataFrame = field(default_factory=pl.DataFrame)
    _places: pl.Series = field(default_factory=lambda: nulls(0))

    def add(self, cells: Cells, design: Design, places: pl.Series) -> None:
        if design.item:
            items = pl.DataFrame({name: cells.label(name) for name in design.item})
            unnamed = items.select(pl.all_horizontal(pl.all().is_null())).to_series()
            if len(rows := unnamed.arg_true()):
                raise PairscoreError(
                    f"{self.describe(places[rows[0]])} has no {' or '.join(design.item)}, so its "
                    "word belongs to no text. Under --word-rows, every row needs its item"
                )
        if design.position or cells.verbatim or not len(places):
            return
        self._keys = tuple(filter(None, (*design.item, design.condition)))
        others = _other_columns(cells, design)
        if design.item:  # else any column may be what names the texts
            others = [name for name in others if plain_name(name) in PLACE_NAMES | READER_NAMES]
        if others:
            labels = pl.DataFrame({name: cells.label(name) for name in (*self._keys, *others)})
            self._labels = pl.concat([self._labels, labels], how="diagonal")
            self._places = pl.concat([self._places, places])
        if others and design.item:
            self._check(self._text_starts().arg_true()[-1])

    def close(self) -> None:
        if self._labels.height:
            self._check(self._labels.height)

    def _text_starts(self) -> pl.Series:
        starts = pl.int_range(self._labels.height, eager=True) == 0
        for name in self._keys:
            starts |= _changes(self._labels[name])
        return starts

    def _check(self, count: int) -> None:
        """Check and forget the first `count` rows, which hold whole texts."""
        starts, labels, places = self._text_starts()[:count], self._labels[:count], self._places
        self._labels, self._places = self._labels[count:], places[count:]
        for column in labels.drop(self._keys):
            name, changes = column.name, _changes(column) & ~starts
            if plain_name(name) in PLACE_NAMES:
                # A number that stays the same through a text is the text's own, and no place.
                texts = starts.cum_sum()
                varies = texts.is_in(texts.filter(changes).implode())
                steps = Cells(labels, "").whole_numbers(name).diff()
                contradicts = (steps != 1) & varies & ~starts
                advice = f"If it gives each word's place, pass --position {name}"
            elif plain_name(name) in READER_NAMES:
                contradicts = changes
                advice = f"Name each word's place with --position, or add {name} to --item"
            elif _divides_into_stretches(column):
                contradicts = changes
                advice = f"If it names the texts, pass --item {name}"
            else:
                continue
            if len(rows := contradicts.arg_true()):
                raise PairscoreError(
                    f"{self.describe(places[rows[0]])}: by the column {name!r}, this word may not "
                    f"follow the one above it. {advice}. --verbatim joins an item's rows as they "
                    "stand"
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
