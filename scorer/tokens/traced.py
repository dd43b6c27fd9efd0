"""Rewriting text while remembering which of the user's characters each new one came from."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pairscore.plan.sequences import bounds_of, ranges


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def lengths_of(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts))


@dataclass(frozen=True)
class Traced:
    """Rewritten strings, and for each of their characters the span it stands for."""

    texts: list[str]
    sources: np.ndarray  # int [characters, 2], code points of the string before this rewrite

    def trace(self, bounds: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Non-empty spans of `texts` (string i has `bounds[i]:bounds[i + 1]`), one step back."""
        base = np.repeat(bounds_of(lengths_of(self.texts))[:-1], np.diff(bounds))
        first, last = base + spans[:, 0], base + spans[:, 1] - 1
        return np.stack([self.sources[first, 0], self.sources[last, 1]], axis=1).astype(np.int32)


def rewritten(texts: list[str], rewrite: Callable[[str], str]) -> Traced:
    """Apply a rewrite that acts on characters and their marks, such as NFKC or lower-casing."""
    results = list(map(rewrite, texts))
    lengths = lengths_of(texts)
    bounds = bounds_of(lengths)
    alphabet, letters = np.unique(code_points("".join(texts)), return_inverse=True)
    singles = [rewrite(chr(code)) for code in alphabet.tolist()]
    widths = lengths_of(singles)[letters]
    marks = np.fromiter(map(_is_mark, singles), bool, len(singles))[letters]
    starts = ranges(np.zeros_like(lengths), lengths)
    ends = starts + 1
    # Marks may be reordered or composed; and where widths do not add up, something else composed.
    has_marks = np.diff(bounds_of(marks)[bounds]) > 0
    for i in np.flatnonzero(
        has_marks | (np.diff(bounds_of(widths)[bounds]) != lengths_of(results))
    ):
        here = slice(bounds[i], bounds[i + 1])
        ends[here], widths[here] = _clusters(texts[i], rewrite)
    return Traced(results, np.repeat(np.stack([starts, ends], axis=1), widths, axis=0))


def _is_mark(text: str) -> bool:
    return bool(text) and unicodedata.combining(text[0]) != 0


def _clusters(text: str, rewrite: Callable[[str], str]) -> tuple[np.ndarray, np.ndarray]:
    """At the first character of each run that is rewritten as one: its end and its new width."""
    ends, widths = np.zeros((2, len(text)), np.int64)
    start = 0
    for i, character in enumerate(text):
        alone, width = rewrite(character), len(rewrite(text[start : i + 1]))
        if not _is_mark(alone) and width == widths[start] + len(alone):
            start, width = i, len(alone)
        ends[start], widths[start] = i + 1, width
    return ends, widths
