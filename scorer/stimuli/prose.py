"""Telling columns of text from labels and identifiers, by a sample of their cells.

Only notices and advice rest on these guesses. No score does.
"""

from dataclasses import dataclass

import polars as pl

from pairscore.io.lists import STRINGS, as_lists
from pairscore.stimuli.contexts import as_one_text
from pairscore.stimuli.join import UNSPACED

_UNSPACED_WORD = 3  # characters that count as one word, in a script without spaces
_MOST_LABELS = 4  # in a small table, so few different phrases may name its conditions
_IDENTIFIER = r"^\s*(?:[!-~]*(?:[\d_]|\w[./]\w)[!-~]*|(?i:true|false|nan?)|\P{L}*)\s*$"
_ENDS_SENTENCE = r"""[.!?。！？…।؟]["'”’」』)\s]*$"""


def word_counts(texts: pl.Series) -> pl.Series:
    """About how many words each text has."""
    spaced = texts.str.count_matches(r"\S*\p{L}\S*")
    unspaced = texts.str.count_matches(UNSPACED) // _UNSPACED_WORD
    return spaced.zip_with(spaced > unspaced, unspaced)


@dataclass(frozen=True)
class Profile:
    """What most of a column's filled cells are like."""

    name: str
    cells: pl.Series  # as text, with lists joined, and null where blank
    first_list: list[str]  # empty unless the column holds lists
    words: float  # the median
    capital: bool  # begins with a capital letter
    closed: bool  # ends as a sentence does
    variety: float  # distinct cells for each filled one

    @property
    def running(self) -> bool:
        """Whether this is running text. A short phrase that repeats often is a label."""
        if self.words >= 6:
            return True
        if self.words >= 2 and self.variety > 0.5 and self.cells.n_unique() > _MOST_LABELS:
            return True
        unspaced = self.cells.str.contains(UNSPACED).any()
        phrase = self.words >= 4 or (self.words >= 2 and (self.capital or self.closed or unspaced))
        return phrase and self.variety > 0.1


def profile(column: pl.Series) -> Profile | None:
    """None for a column that holds no words, such as numbers or identifiers."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum, STRINGS):
        return None
    column = column if column.dtype == STRINGS else column.cast(pl.String)
    cells = as_one_text(column, None).str.strip_chars()
    filled = cells.drop_nulls()

    def mostly(pattern: str) -> bool:
        return 2 * filled.str.contains(pattern).sum() > len(filled)

    if filled.is_empty() or mostly(_IDENTIFIER):
        return None
    lists = as_lists(column)
    holds_lists = 2 * lists.count() > len(filled)
    first_list = lists.drop_nulls()[0].drop_nulls().to_list() if holds_lists else []
    return Profile(
        name=column.name,
        cells=cells,
        first_list=first_list,
        words=float(word_counts(filled).sort()[len(filled) // 2]),
        capital=mostly(r"^\W*\p{Lu}"),
        closed=mostly(_ENDS_SENTENCE),
        variety=filled.n_unique() / len(filled),
    )
