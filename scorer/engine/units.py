"""Divides the texts' tokens among the units of a level: sentences, regions, words or tokens."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.engine.encode import Encoded
from pairscore.engine.rules import Rules
from pairscore.plan.sequences import bounds_of
from pairscore.tokens.align import Units, assign
from pairscore.tokens.characters import Characters


@dataclass(frozen=True)
class Division:
    units: Units  # a sentence has no span
    row_of: np.ndarray  # [units]
    unit_of: np.ndarray  # [tokens], never decreasing
    crosses_boundary: np.ndarray  # bool [units]

    def __len__(self) -> int:
        return len(self.row_of)

    def count(self, tokens: np.ndarray) -> np.ndarray:
        """Count each unit's tokens among those that a mask selects."""
        return np.bincount(self.unit_of[tokens], minlength=len(self))

    def token_bounds(self) -> np.ndarray:
        """Give the bounds of each unit's tokens: [units + 1]."""
        return np.searchsorted(self.unit_of, np.arange(len(self) + 1))


def regions_of(rows: pl.DataFrame) -> Units:
    counts = rows["_region_starts"].list.len().fill_null(0).to_numpy()
    starts, ends = (
        rows[name].explode().drop_nulls().to_numpy() for name in ("_region_starts", "_region_ends")
    )
    return Units(bounds_of(counts), np.stack([starts, ends], 1))


def divide(encoded: Encoded, level: str) -> Division:
    """Give each token to a unit, and flag the units whose tokens cross a boundary.

    Such a token begins in the context. Below sentence level it may also span two regions, or at
    word level two words.
    """
    text, n_rows = encoded.text, len(encoded.rows)
    units, unit_of = Units(np.arange(n_rows + 1), np.empty((0, 2))), text.rows()
    flagged_tokens, flagged = text.from_context, np.zeros(n_rows, bool)
    if level != "sentence":
        assert text.cores is not None and text.spans is not None
        parts = encoded.words if level == "word" else regions_of(encoded.rows)
        assert parts is not None
        assigned = assign(text.cores, text.bounds, parts)
        flagged_tokens = flagged_tokens | assigned.straddles
        if level == "token":
            units, unit_of = Units(text.bounds, text.spans), np.arange(len(text.ids))
            flagged = np.zeros(len(text.ids), bool)
        else:
            units, unit_of, flagged = parts, assigned.unit_of, assigned.straddled
    flagged[unit_of[flagged_tokens]] = True
    return Division(units, units.rows(), unit_of, flagged)


def describe(encoded: Encoded, division: Division, level: str, rules: Rules) -> pl.DataFrame:
    """Make the columns that say which word, region or token a row of results is."""
    rows, row_of, spans = encoded.rows, division.row_of, division.units.spans.astype(np.int64)
    characters = Characters.of(rows["_text"])
    frame = pl.DataFrame(
        {
            "index": np.arange(len(division)) - division.units.bounds[row_of],
            "start": spans[:, 0],
            "end": spans[:, 1],
            level: characters.slices(row_of, spans),
        }
    )
    if level == "region":
        return frame.with_columns(region_name=_region_names(rows, row_of, frame["index"]))
    if level == "token":
        assert encoded.text.cores is not None
        ids, spans = encoded.text.ids.astype(np.int64), encoded.text.cores
        frame = frame.with_columns(token_id=ids, piece=rules.pieces[ids])
    return frame.hstack(_regions_around(Units(division.units.bounds, spans), rows, characters))


def _regions_around(units: Units, rows: pl.DataFrame, characters: Characters) -> pl.DataFrame:
    """Say in which region each word or token begins. A text without regions gives nulls."""
    regions = regions_of(rows)
    region_rows = regions.rows()
    index = pl.Series(np.arange(len(region_rows)) - regions.bounds[region_rows])
    described = pl.DataFrame(
        {
            "region_index": index,
            "region": characters.slices(region_rows, regions.spans.astype(np.int64)),
            "region_name": _region_names(rows, region_rows, index),
        }
    )
    if described.is_empty():
        return described.clear(len(units.spans))
    region_of = pl.Series(assign(units.spans, units.bounds, regions).unit_of)
    return described.select(pl.all().gather(region_of.set(region_of < 0, None)))


def _region_names(rows: pl.DataFrame, row_of: np.ndarray, index: pl.Series) -> pl.Series:
    return rows["_region_names"][row_of].list.get(index, null_on_oob=True)
