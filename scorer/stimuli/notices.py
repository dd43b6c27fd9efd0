"""Notices about stimuli that are scored as written, but were probably meant otherwise."""

import logging
from collections import Counter
from collections.abc import Callable

import polars as pl

# What a user cannot see in a sentence, and a tokenizer can.
_HIDDEN = r"[\x00-\x08\x0b-\x1f\xa0\u200b\ufeff\u0300-\u036f\u3099\u309a]"
_LIST = r"""^\s*\[\s*["'].*\]\s*$"""
_TEXT, _CONTEXT = pl.col("_text").str, pl.col("_context").str
_DOUBTS = {
    "have a space at either end, a no-break or zero-width space, a control character or a "
    "separate accent": _TEXT.contains(rf"^\s|\s$|{_HIDDEN}") | _CONTEXT.contains(_HIDDEN),
    "have a context such as NA, which is text and not a missing value": _CONTEXT.contains(
        r"^(?:NA|#?N/A|NaN|nan|None|null|NULL)$"
    ),
    "have a text or context that looks like a list, but was not read as one": (
        _TEXT.contains(_LIST) | _CONTEXT.contains(_LIST)
    ),
}
_log = logging.getLogger("pairscore")


class Notices:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, stimuli: pl.DataFrame, place: Callable[[int], str]) -> None:
        """`place` says where in the input a row of these stimuli lies."""
        for column in stimuli.select(**_DOUBTS):
            if len(rows := column.arg_true()):
                self._counts[column.name] += len(rows)
                self._first.setdefault(column.name, place(rows[0]))

    def report(self) -> None:
        for doubt, count in self._counts.items():
            message = "%d sentence(s), the first at %s, %s; they are scored as written"
            _log.warning(message, count, self._first[doubt], doubt)
