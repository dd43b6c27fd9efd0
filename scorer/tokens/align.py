"""Places tokens in the text, and in the words or regions that it is divided into."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pairscore.kernels.jit import kernel
from pairscore.plan.sequences import bounds_of, ranges
from pairscore.tokens.characters import Characters


@dataclass(frozen=True)
class Units:
    """Words or regions, flat. Row i has the spans `bounds[i]:bounds[i + 1]`, in order."""

    bounds: np.ndarray  # int64 [rows + 1]
    spans: np.ndarray  # [units, 2], code points of the row's text

    def rows(self) -> np.ndarray:
        """Give each unit's row."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    def select(self, rows: np.ndarray) -> "Units":
        counts = np.diff(self.bounds)[rows]
        return Units(bounds_of(counts), self.spans[ranges(self.bounds[rows], counts)])


class Assignment(NamedTuple):
    unit_of: np.ndarray  # [tokens]; -1 in a row without units
    straddles: np.ndarray  # bool [tokens]: it reaches into a later unit
    straddled: np.ndarray  # bool [units]: such a token lies partly in it


def trim(spans: np.ndarray, bounds: np.ndarray, texts: pl.Series) -> np.ndarray:
    """Take the outer spaces from token spans. A blank token gets an empty span at its start."""
    characters = Characters.of(texts)
    return _trim(spans, bounds, characters.blank, characters.bounds)


@kernel
def _trim(spans: Any, bounds: Any, blank: Any, origins: Any) -> Any:
    cores = np.empty_like(spans)
    for row in range(len(bounds) - 1):
        size = origins[row + 1] - origins[row]
        for token in range(bounds[row], bounds[row + 1]):
            start, end = spans[token, 0], min(spans[token, 1], size)
            while start < end and blank[origins[row] + start]:
                start += 1
            while start < end and blank[origins[row] + end - 1]:
                end -= 1
            cores[token, 0] = start if start < end else spans[token, 0]
            cores[token, 1] = end if start < end else spans[token, 0]
    return cores


@kernel
def context_tokens(spans: Any, bounds: Any, context_end: Any, text_start: Any) -> Any:
    """Count each row's tokens of context, and find where the next one begins.

    A token that reaches into the text is not context.
    """
    counts, begins = np.zeros(len(context_end), np.int64), text_start.copy()
    for row in range(len(counts)):
        for token in range(bounds[row], bounds[row + 1]):
            if spans[token, 0] >= context_end[row] or spans[token, 1] > text_start[row]:
                begins[row] = spans[token, 0]
                break
            counts[row] += 1
    return counts, begins


@kernel
def _assign(cores: Any, bounds: Any, spans: Any, unit_bounds: Any) -> tuple[Any, Any, Any]:
    unit_of = np.full(len(cores), -1, np.int64)
    straddles, straddled = np.zeros(len(cores), np.bool_), np.zeros(len(spans), np.bool_)
    for row in range(len(bounds) - 1):
        unit, last = unit_bounds[row], unit_bounds[row + 1] - 1
        if last < unit:
            continue
        while last > unit and spans[last, 0] == spans[last, 1]:
            last -= 1
        for token in range(bounds[row], bounds[row + 1]):
            while unit < last and spans[unit, 1] <= max(cores[token, 0], spans[unit, 0]):
                unit += 1
            unit_of[token] = unit
            for later in range(unit + 1, last + 1):
                if spans[later, 0] >= cores[token, 1]:
                    break
                if spans[later, 0] < spans[later, 1]:
                    straddles[token] = straddled[unit] = straddled[later] = True
    return unit_of, straddles, straddled


def assign(cores: np.ndarray, bounds: np.ndarray, units: Units) -> Assignment:
    """Give each token to the unit that holds its first non-space character, or else the next one.

    A token past a row's last character goes to its last unit that is not empty.
    """
    spans = units.spans.astype(np.int64)
    return Assignment(*_assign(cores.astype(np.int64), bounds, spans, units.bounds))
