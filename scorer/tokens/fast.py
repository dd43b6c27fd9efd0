"""Finds the ids and offsets of the `tokenizers` library faster, once a probe agrees.

The ids come from gigatoken, or else from the library's call that skips offsets, and the offsets
from `Speller`. A string that its tokens do not spell goes to the library's full call.
"""

import threading
from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.tokens.base import Encode, Tokens
from pairscore.tokens.characters import flat_bytes
from pairscore.tokens.probe import PLAIN, or_none
from pairscore.tokens.spelling import Speller

# The two libraries follow different versions of Unicode, and so disagree on its newest letters.
_NEW_CHARACTER = r"\P{Age=14.0}"
# gigatoken caches every word that it meets, and in a script without spaces most clauses are new
# words. Starting afresh after so much text bounds its memory. ASCII brings few, and counts less.
_CACHE_BYTES = 64 << 20
_ASCII_WEIGHT = 1 / 16


class Gigatoken:
    """Finds ids by gigatoken. `definition` gives the tokenizer, in the form of tokenizer.json."""

    def __init__(self, definition: str) -> None:
        import gigatoken

        self._load = lambda: gigatoken.Tokenizer.from_json(definition)
        self._tokenizer, self._seen = self._load(), 0
        self._lock = threading.Lock()

    def __call__(self, text: np.ndarray, bounds: np.ndarray) -> Tokens:
        import awkward as ak

        content = ak.contents.NumpyArray(text, parameters={"__array__": "char"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(bounds), content, parameters={"__array__": "string"}
        )
        with self._lock:
            if self._seen > _CACHE_BYTES:
                self._tokenizer, self._seen = self._load(), 0
            self._seen += int(np.count_nonzero(text >= 0x80) + _ASCII_WEIGHT * len(text))
            found = self._tokenizer.encode_batch(ak.Array(strings)).layout
        return Tokens(found.content.data.view(np.int32), found.offsets.data, None)


@dataclass
class FastEncoder:
    reference: Encode
    speller: Speller
    gigatoken: Gigatoken | None

    def encode(self, texts: pl.Series, spans: bool) -> Tokens:
        if self.gigatoken is None and not spans:
            return self.reference(texts, False)
        tokens, trusted = self.attempt(texts)
        if not spans:
            tokens = Tokens(tokens.ids, tokens.bounds, None)
        if trusted.all():
            return tokens
        others = np.flatnonzero(~trusted)
        return tokens.replacing(others, self.reference(texts[others], spans))

    def attempt(self, texts: pl.Series) -> tuple[Tokens, np.ndarray]:
        """Give tokens with spans, and mark the strings for which they are the reference's."""
        text, bounds = flat_bytes(texts)
        if self.gigatoken is None:
            return self.speller.spell(self.reference(texts, False), text, bounds)
        tokens, spelled = self.speller.spell(self.gigatoken(text, bounds), text, bounds)
        if text.max(initial=0) >= 0x80:
            spelled &= ~texts.str.contains(_NEW_CHARACTER).to_numpy()
        return tokens, spelled

    def passes(self, probe: pl.Series) -> bool:
        """Tell whether it gives the reference's tokens, without handing everything over."""
        ours, theirs = self.encode(probe, True), self.reference(probe, True)
        assert ours.spans is not None and theirs.spans is not None
        pairs = ((ours.ids, theirs.ids), (ours.bounds, theirs.bounds), (ours.spans, theirs.spans))
        _, trusted = self.attempt(pl.Series(PLAIN))
        return all(np.array_equal(*pair) for pair in pairs) and trusted.mean() >= 0.5


def fastest_encoder(
    reference: Encode, speller: Speller, definition: str, probe: pl.Series
) -> FastEncoder | None:
    """Choose the fastest encoder that passes the probe."""

    def passing(gigatoken: Gigatoken | None) -> FastEncoder | None:
        encoder = FastEncoder(reference, speller, gigatoken)
        return encoder if encoder.passes(probe) else None

    return or_none(lambda: passing(Gigatoken(definition))) or or_none(lambda: passing(None))
