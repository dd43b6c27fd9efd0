"""Divides texts into words, which come from the text and never from a model's tokenizer."""

import numpy as np
import polars as pl

from pairscore.plan.sequences import bounds_of
from pairscore.tokens.align import Units, blanks
from pairscore.tokens.morphemes import morpheme_spans

_JAPANESE = r"[\p{Hiragana}\p{Katakana}\p{Han}]"


def _at_spaces(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    blank, origins = blanks(texts)
    edge = np.zeros(len(blank) + 1, bool)
    edge[origins] = True
    starts = np.flatnonzero(~blank & (edge[:-1] | np.roll(blank, 1)))
    ends = np.flatnonzero(~blank & (edge[1:] | np.roll(blank, -1))) + 1
    rows = np.searchsorted(origins, starts, side="right") - 1
    return rows, np.stack([starts, ends], 1) - origins[rows, None]


def _locate(text: str, words: list[str | None]) -> list[tuple[int, int]]:
    """The spans of the user's words; none unless, spaces aside, they spell the text."""
    spans, end = [], 0
    for word in filter(None, (word and word.strip() for word in words)):
        start = text.find(word, end)
        if start < 0 or text[end:start].strip():
            return []
        end = start + len(word)
        spans.append((start, end))
    return [] if text[end:].strip() else spans


def split_words(texts: pl.Series, given: pl.Series | None, rule: str) -> Units:
    """Words as `given`, where a row has them, and else by `rule`."""
    supplied = np.zeros(len(texts), bool) if given is None else given.is_not_null().to_numpy()
    analysed = np.full(len(texts), rule != "whitespace")
    if rule == "auto":
        analysed = texts.str.contains(_JAPANESE).to_numpy()
    spaced = np.flatnonzero(~supplied & ~analysed)
    rows, spans = _at_spaces(texts[spaced])
    parts = [(spaced[rows], spans)]
    if len(chosen := np.flatnonzero(~supplied & analysed)):
        dictionary = "unidic-lite" if rule == "auto" else rule
        bounds, spans = morpheme_spans(texts[chosen], dictionary)
        parts.append((np.repeat(chosen, np.diff(bounds)), spans))
    if given is not None:
        chosen = np.flatnonzero(supplied)
        for row, text, words in zip(chosen, texts[chosen], given[chosen].to_list(), strict=True):
            spans = np.array(_locate(text, words), np.int64).reshape(-1, 2)
            parts.append((np.full(len(spans), row), spans))
    rows, spans = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return Units(bounds_of(np.bincount(rows, minlength=len(texts))), spans[order])
