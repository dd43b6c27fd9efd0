"""Finds Japanese morphemes by MeCab, as spans of the text."""

from typing import Any

import numpy as np
import polars as pl

from pairscore.kernels.jit import kernel
from pairscore.tokens.characters import Characters
from pairscore.tokens.mecab import LONGEST, parse
from pairscore.tokens.traced import Traced

_SENTENCE_END = r"([ぁ-ゖァ-ヺ一-鿿])。([ぁ-ゖァ-ヺ一-鿿])"  # a full stop between kana or kanji


def _parse_distinct(texts: pl.Series, dictionary: str) -> pl.Series:
    distinct = texts.unique(maintain_order=True)  # neighbours need the same dictionary entries
    return texts.replace_strict(distinct, parse(distinct, dictionary), return_dtype=pl.String)


def _parse_by_sentence(texts: pl.Series, dictionary: str) -> pl.Series:
    """Parse as `parse` does, but only once a sentence that several texts share.

    MeCab's cost of a path depends only on neighbouring morphemes. So the best path through a full
    stop is the best one up to it and then the best one from it, and each side is parsed with the
    stop. Where either side makes the stop part of a longer morpheme, the text is parsed whole.
    """
    text, parsed = pl.col("text"), pl.col("parsed")
    divided = text.str.replace_all(_SENTENCE_END, "${1}。\n。${2}")
    parts = pl.when(text.str.len_chars() <= LONGEST).then(divided).otherwise(text).str.split("\n")
    rows = texts.to_frame("text").with_row_index("row")
    sentences = rows.select("row", sentence=parts).explode("sentence")
    sentences = sentences.with_columns(
        parsed=_parse_distinct(sentences["sentence"], dictionary),
        first=pl.col("row").is_first_distinct(),
        last=pl.col("row").is_last_distinct(),
    )
    opens_well = pl.col("first") | parsed.str.starts_with("。 ")
    closes_well = pl.col("last") | parsed.str.ends_with(" 。")
    joined = (
        sentences.with_columns(
            parsed=pl.when("first").then(parsed).otherwise(parsed.str.strip_prefix("。 ")),
            divisible=opens_well & closes_well,
        )
        .group_by("row", maintain_order=True)
        .agg(parsed.str.join(" "), pl.col("divisible").all())
    )
    whole = (~joined["divisible"]).arg_true()
    return joined["parsed"].scatter(whole, _parse_distinct(texts[whole], dictionary))


def morpheme_spans(texts: pl.Series, dictionary: str) -> tuple[np.ndarray, np.ndarray]:
    """Find the morphemes: bounds int64 [texts + 1] and spans int32 [morphemes, 2].

    Every character but whitespace belongs to exactly one morpheme.
    """
    # Only the places of the cuts are used, so MeCab may read a tidied copy: it would stop at a NUL.
    tidied = texts.str.replace_all("\0", "\ufffd", literal=True)
    tidied = tidied.str.replace_all(r"[\s\x1c-\x1f]+", " ").str.strip_chars(" ")
    solid = Characters.of(_parse_by_sentence(tidied, dictionary) + " ").codes != ord(" ")
    is_first, is_last = ~np.roll(solid, 1)[solid], ~np.roll(solid, -1)[solid]

    characters = Characters.of(texts)
    places = np.flatnonzero(~characters.blank)
    starts, ends = places[is_first], places[is_last] + 1
    bounds = np.searchsorted(starts, characters.bounds).astype(np.int64)
    base = np.repeat(characters.bounds[:-1], np.diff(bounds))
    return bounds, np.stack([starts - base, ends - base], axis=1).astype(np.int32)


@kernel
def _spaced(codes: Any, text_bounds: Any, spans: Any, bounds: Any) -> tuple[Any, Any, Any]:
    most = len(codes) + len(spans)
    spaced, sources = np.empty(most, np.uint32), np.empty((most, 2), np.int32)
    spaced_bounds, size = np.zeros(len(bounds), np.int64), 0
    for row in range(len(bounds) - 1):
        for morpheme in range(bounds[row], bounds[row + 1]):
            start, end = spans[morpheme]
            if morpheme > bounds[row]:
                gap = spans[morpheme - 1, 1]
                spaced[size], sources[size, 0], sources[size, 1] = (
                    ord(" "),
                    gap,
                    max(start, gap + 1),
                )
                size += 1
            for place in range(start, end):
                spaced[size] = codes[text_bounds[row] + place]
                sources[size, 0], sources[size, 1] = place, place + 1
                size += 1
        spaced_bounds[row + 1] = size
    return spaced[:size], spaced_bounds, sources[:size]


def spaced_morphemes(texts: pl.Series, dictionary: str) -> Traced:
    """Write each text as its morphemes, joined by single spaces.

    A joining space stands for the user's own whitespace, or else for the character after it.
    """
    characters, (bounds, spans) = Characters.of(texts), morpheme_spans(texts, dictionary)
    codes, spaced_bounds, sources = _spaced(characters.codes, characters.bounds, spans, bounds)
    return Traced(Characters(codes, spaced_bounds).strings(), sources)
