"""Divides texts into words, which come from the text and never from a model's tokenizer."""

from typing import Any

import numpy as np
import polars as pl

from pairscore.kernels.jit import kernel
from pairscore.plan.sequences import bounds_of
from pairscore.tokens.align import Units
from pairscore.tokens.characters import Characters
from pairscore.tokens.morphemes import morpheme_spans

UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_KANA = r"[\p{Hiragana}\p{Katakana}]"
# A space beside such a letter, or its brackets. One after the end of a sentence does not count.
_DIVIDING_SPACE = (
    rf"""{UNSPACED_LETTER}[\p{{Pe}}\p{{Pf}}"']*\s+\S"""
    rf"""|[^\s。、！？!?]\s+[\p{{Ps}}\p{{Pi}}"']*{UNSPACED_LETTER}"""
)


def split_words(
    texts: pl.Series, given: pl.Series | None, rule: str, contexts: pl.Series | None = None
) -> Units:
    """Take each row's words as `given`, if it has them, and else find them by `rule`.

    A text whose words cannot be told has none.
    """
    supplied = np.zeros(len(texts), bool) if given is None else given.is_not_null().to_numpy()
    analysed, unknown = np.full(len(texts), rule != "whitespace"), np.zeros(len(texts), bool)
    if rule == "auto":
        analysed, unknown = _by_script(texts, contexts)

    spaced = np.flatnonzero(~supplied & ~analysed & ~unknown)
    parts = [(spaced, _at_spaces(texts[spaced]))]
    if len(chosen := np.flatnonzero(~supplied & analysed)):
        dictionary = "unidic-lite" if rule == "auto" else rule
        parts.append((chosen, Units(*morpheme_spans(texts[chosen], dictionary))))
    if given is not None and len(chosen := np.flatnonzero(supplied)):
        parts.append((chosen, _located(texts[chosen], given[chosen])))

    rows = np.concatenate([chosen[units.rows()] for chosen, units in parts])
    spans = np.concatenate([units.spans for _, units in parts])
    order = np.argsort(rows, kind="stable")
    return Units(bounds_of(np.bincount(rows, minlength=len(texts))), spans.take(order, axis=0))


def _by_script(texts: pl.Series, contexts: pl.Series | None) -> tuple[np.ndarray, np.ndarray]:
    """Mark the texts that no spaces divide: those that are Japanese, and the others."""
    undivided = texts.str.contains(UNSPACED_LETTER)
    if not undivided.any():
        return undivided.to_numpy(), undivided.to_numpy()
    undivided &= ~texts.str.contains(_DIVIDING_SPACE)
    japanese = texts.str.contains(_KANA)
    if contexts is not None:
        japanese |= contexts.str.contains(_KANA).fill_null(False)
    may_be_several = texts.str.contains(UNSPACED_LETTER + "{2}")
    return (undivided & japanese).to_numpy(), (undivided & ~japanese & may_be_several).to_numpy()


def _at_spaces(texts: pl.Series) -> Units:
    characters = Characters.of(texts)
    blank, origins = characters.blank, characters.bounds
    edge = np.zeros(len(blank) + 1, bool)
    edge[origins] = True
    starts = np.flatnonzero(~blank & (edge[:-1] | np.roll(blank, 1)))
    ends = np.flatnonzero(~blank & (edge[1:] | np.roll(blank, -1))) + 1
    bounds = np.searchsorted(starts, origins)
    return Units(
        bounds, np.stack([starts, ends], 1) - origins[:-1].repeat(np.diff(bounds))[:, None]
    )


def _located(texts: pl.Series, given: pl.Series) -> Units:
    """Find the user's words but the blank ones. A text has none unless they spell it."""
    flat = pl.DataFrame({"word": given}).with_row_index("row").explode("word")
    flat = flat.with_columns(pl.col("word").str.replace_all(r"^[\s\x1c-\x1f]+|[\s\x1c-\x1f]+$", ""))
    flat = flat.filter(pl.col("word") != "")
    rows = flat["row"].to_numpy()
    bounds = bounds_of(np.bincount(rows, minlength=len(texts)))
    text, words = Characters.of(texts), Characters.of(flat["word"])
    spans, spelled = _locate(text.codes, text.blank, text.bounds, words.codes, words.bounds, bounds)
    return Units(bounds_of(np.diff(bounds) * spelled), spans[spelled[rows]])


@kernel
def _locate(
    text: Any, blank: Any, text_bounds: Any, words: Any, word_bounds: Any, bounds: Any
) -> tuple[Any, Any]:
    spans, spelled = np.empty((bounds[-1], 2), np.int64), np.ones(len(bounds) - 1, np.bool_)
    for row in range(len(spelled)):
        at, stop = text_bounds[row], text_bounds[row + 1]
        for word in range(bounds[row], bounds[row + 1]):
            while at < stop and blank[at]:
                at += 1
            spans[word, 0] = at - text_bounds[row]
            for place in range(word_bounds[word], word_bounds[word + 1]):
                if at >= stop or text[at] != words[place]:
                    spelled[row] = False
                at += 1
            spans[word, 1] = at - text_bounds[row]
        for place in range(at, stop):
            spelled[row] &= blank[place]
    return spans, spelled
