"""Declares what the engine and the models need of a tokenizer.

It imports polars only where it is used, so that models can be tested and timed without it.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pairscore.plan.sequences import bounds_of, ranges
from pairscore.tokens.chat import ChatTemplate

if TYPE_CHECKING:
    import polars as pl

SPACE_MARKS = ("▁", "Ġ")  # how vocabularies write the space that begins a piece


def pieces_by_id(vocabulary: dict[str, int]) -> list[str]:
    """List the pieces by id. An id that no piece has gets an empty one."""
    numbered = {number: piece for piece, number in vocabulary.items()}
    return [numbered.get(number, "") for number in range(max(numbered) + 1)]


@dataclass(frozen=True)
class Tokens:
    """The tokens of several strings, flat. String i has tokens `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray  # int32 [tokens]
    bounds: np.ndarray  # int64 [strings + 1]
    # int32 [tokens, 2]: start and end in code points of the original string, before any
    # normalisation. Starts never decrease. The tokens of one character all span that character.
    spans: np.ndarray | None
    # bool [strings]: those whose spans could not be found, and mean nothing. None if all were.
    unplaced: np.ndarray | None = None

    def replacing(self, strings: np.ndarray, others: Tokens) -> Tokens:
        """Put `others` in place of the tokens of the strings with these indices."""
        starts, counts = self.bounds[:-1].copy(), np.diff(self.bounds)
        starts[strings] = len(self.ids) + others.bounds[:-1]
        counts[strings] = np.diff(others.bounds)
        sources = ranges(starts, counts)
        ids, spans = np.concatenate([self.ids, others.ids])[sources], None
        if self.spans is not None and others.spans is not None:
            spans = np.concatenate([self.spans, others.spans]).take(sources, axis=0)
        return Tokens(ids, bounds_of(counts), spans)


Encode = Callable[["pl.Series", bool], Tokens]  # as `Tokenizer.encode`


class Frame(NamedTuple):
    """The special tokens that a tokenizer puts around a sentence."""

    opening: list[int]
    closing: list[int]


class Tokenizer(ABC):
    """Its methods may be called from several threads at once."""

    name: str  # for the provenance: it changes whenever the same files would give other ids
    segmenter: str | None = None  # what splits text into morphemes first, if it can have one
    start_id: int | None = None  # what `--bos auto` puts in front
    bos_id: int | None = None  # what the tokenizer's files call BOS, which may be a turn marker
    eos_id: int | None = None
    unk_id: int | None = None
    chat_template: ChatTemplate | None = None
    translates: bool = False  # it encodes a decoder's texts otherwise than an encoder's
    # For masked LMs.
    mask_id: int | None = None
    frame = Frame([], [])

    @abstractmethod
    def encode(self, texts: pl.Series, spans: bool) -> Tokens:
        """Tokenize, adding no special token. Spans are left out unless asked for."""

    @abstractmethod
    def pieces(self) -> list[str]:
        """List the vocabulary by id. A piece that begins with a space starts with `▁` or `Ġ`."""

    def for_chat(self) -> Tokenizer:
        """Give this tokenizer in a form that reads the special tokens of a chat template."""
        return self

    def word_starts(self, texts: pl.Series, tokens: Tokens) -> np.ndarray:
        """Mark the tokens that begin one of the tokenizer's own words: bool [tokens]."""
        import polars as pl

        pieces = pl.Series(self.pieces(), dtype=pl.String)
        continues = pieces.str.starts_with("##")
        begins = ~continues if continues.any() else pieces.str.slice(0, 1).is_in(SPACE_MARKS)
        return begins.to_numpy()[tokens.ids]

    @functools.cached_property
    def barrier(self) -> str:
        """Find text that keeps a fragment after it from gaining a space, and merges with none."""
        import polars as pl

        pieces = self.pieces()

        def pieces_of(text: str) -> list[str]:
            return [pieces[number] for number in self.encode(pl.Series([text]), spans=False).ids]

        if not "".join(pieces_of("a")).startswith(SPACE_MARKS):
            return ""
        # A symbol that is a piece, and part of no other piece.
        uses = Counter("".join(pieces))
        symbols = (p for p in pieces if len(p) == 1 and uses[p] == 1 and p > "\u2600")
        return next((symbol for symbol in symbols if pieces_of(symbol)[-1:] == [symbol]), "\n")
