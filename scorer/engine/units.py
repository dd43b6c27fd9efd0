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
        """How many of the tokens that a mask selects each unit has."""
        return np.bincount(self.unit_of[tokens], minlength=len(self))

    def token_bounds(self) -> np.ndarray:
        """[units + 1]: each unit's share of the tokens."""
        return np.searchsorted(self.unit_of, np.arange(len(self) + 1))


def regions_of(rows: pl.DataFrame) -> Units:
    counts = rows["_region_starts"].list.len().fill_null(0).to_numpy()
    starts, ends = (
        rows[name].explode().drop_nulls().to_numpy() for name in ("_region_starts", "_region_ends")
    )
    return Units(bounds_of(counts), np.stack([starts, ends], 1))


def divide(encoded: Encoded, level: str) -> Division:
    """A unit is flagged if it has a token that begins in the context, or that spans two regions.

    At word level that is two words. Both such regions or words are flagged.
    """
    text, n_rows = encoded.text, len(encoded.rows)
    units, unit_of = Units(np.arange(n_rows + 1), np.empty((0, 2))), text.rows()
    flagged_tokens, flagged = text.from_context, np.zeros(n_rows, bool)
    if text.cores is not None and text.spans is not None:
        parts = encoded.words if level == "word" else regions_of(encoded.rows)
        assert parts is not None
        assigned = assign(text.cores, text.bounds, parts)
        flagged_tokens = flagged_tokens | assigned.straddles
        if level == "token":
            units, unit_of = Units(text.bounds, text.spans), np.arange(len(text.ids))
            flagged = np.zeros(len(text.ids), bool)
        elif level != "sentence":
            units, unit_of, flagged = parts, assigned.unit_of, assigned.straddled
    flagged[unit_of[flagged_tokens]] = True
    return Division(units, units.rows(), unit_of, flagged)


def describe(encoded: Encoded, division: Division, level: str, rules: Rules) -> pl.DataFrame:
    """The columns that say which word, region or token a row of results is."""
    rows, row_of, spans = encoded.rows, division.row_of, division.units.spans.astype(np.int64)
    frame = pl.DataFrame(
        {
            "index": np.arange(len(division)) - division.units.bounds[row_of],
            "start": spans[:, 0],
            "end": spans[:, 1],
            level: Characters.of(rows["_text"]).slices(row_of, spans),
        }
    )
    if level == "region":
        names = rows["_region_names"][row_of]
        return frame.with_columns(region_name=pl.lit(names).list.get("index", null_on_oob=True))
    if level == "token":
        ids = encoded.text.ids.astype(np.int64)
        return frame.with_columns(token_id=ids, piece=rules.pieces[ids])
    return frame
