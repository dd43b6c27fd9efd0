"""Rewrites text, and remembers which of the user's characters each new one came from."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.plan.sequences import bounds_of, ranges
from pairscore.tokens.characters import CharacterMap, Characters, lengths_of

_IRREGULAR = "\uffff"  # stands for a character that is not rewritten to one, by itself


@dataclass(frozen=True)
class Traced:
    """Rewritten strings, and for each of their characters the span it stands for."""

    texts: pl.Series
    # int [characters, 2], code points of the string before this rewrite. None if nothing moved.
    sources: np.ndarray | None

    def trace(self, bounds: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Map non-empty spans of `texts` to the original. String i has those in `bounds`."""
        if self.sources is None:
            return spans
        base = np.repeat(bounds_of(lengths_of(self.texts))[:-1], np.diff(bounds))
        first, last = base + spans[:, 0], base + spans[:, 1] - 1
        return np.stack([self.sources[first, 0], self.sources[last, 1]], axis=1).astype(np.int32)


class Rewriter:
    """Applies a rewrite that acts on characters and their marks, such as NFKC or lower-casing.

    Most strings are rewritten by a table. Only those with an irregular character visit Python.
    """

    def __init__(self, rewrite: Callable[[str], str]) -> None:
        self._rewrite, self._by_table = rewrite, CharacterMap(self._alone)

    def _alone(self, character: str) -> str:
        result = self._rewrite(character)
        if len(result) != 1 or character == "Σ":  # its small form depends on what follows
            return _IRREGULAR
        is_mark = unicodedata.category(result).startswith("M")
        is_jamo = "\u1160" <= result <= "\u11ff"  # these join the Hangul letter before them
        return _IRREGULAR if is_mark or is_jamo else result

    def __call__(self, texts: pl.Series) -> Traced:
        mapped = self._by_table(Characters.of(texts))
        results, bounds = mapped.strings(), mapped.bounds
        irregular = results.str.contains(_IRREGULAR, literal=True).arg_true()
        if irregular.is_empty():
            return Traced(results, None)
        originals, lengths = texts[irregular].to_list(), np.diff(bounds)
        results = results.scatter(irregular, [self._rewrite(text) for text in originals])
        starts = ranges(np.zeros_like(lengths), lengths).astype(np.int32)
        ends, widths = starts + 1, np.ones(len(starts), np.int64)
        for row, text in zip(irregular, originals, strict=True):
            here = slice(bounds[row], bounds[row + 1])
            ends[here], widths[here] = _clusters(text, self._rewrite)
        return Traced(results, np.repeat(np.stack([starts, ends], axis=1), widths, axis=0))


def _is_mark(text: str) -> bool:
    return bool(text) and unicodedata.combining(text[0]) != 0


def _clusters(text: str, rewrite: Callable[[str], str]) -> tuple[np.ndarray, np.ndarray]:
    """Give the end and new width of each run that is rewritten as one, at its first character."""
    ends, widths = np.zeros((2, len(text)), np.int64)
    start = 0
    for i, character in enumerate(text):
        alone, width = rewrite(character), len(rewrite(text[start : i + 1]))
        if not _is_mark(alone) and width == widths[start] + len(alone):
            start, width = i, len(alone)
        ends[start], widths[start] = i + 1, width
    return ends, widths
