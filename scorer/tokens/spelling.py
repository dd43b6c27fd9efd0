"""Finds token offsets from the tokens' own bytes.

Where a string's tokens spell it byte for byte, their lengths give their offsets. Where they do
not, as after a normaliser has changed the string, the caller must ask the tokenizer's library.
"""

from typing import Any

import numpy as np
import polars as pl

from pairscore.kernels.jit import kernel
from pairscore.tokens.base import Tokens
from pairscore.tokens.characters import Characters, binary_column, flat_bytes

UNKNOWN = "\0"  # in a text to spell, stands for a character that the vocabulary lacks
_SPACE = ord(" ")


def marked_piece_bytes(pieces: pl.Series) -> pl.Series:
    """Decode pieces as SentencePiece writes them: `▁` for a space, `<0x0A>` for a byte."""
    byte = pieces.str.extract(r"^<0x([0-9A-F]{2})>$").str.decode("hex")
    return byte.fill_null(pieces.str.replace_all("▁", " ", literal=True).cast(pl.Binary))


def byte_level_piece_bytes(pieces: pl.Series) -> pl.Series:
    """Decode pieces as GPT-2 writes them: a visible character for each byte."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = sorted(set(range(0x100)).difference(visible))  # these are written from U+0100 on
    byte_of = np.array([*range(0x100), *hidden], np.uint8)
    written = Characters.of(pieces)
    return binary_column(byte_of.take(written.codes, mode="clip"), written.bounds)


@kernel
def _spell_one(
    ids: Any, text: Any, piece_bytes: Any, piece_bounds: Any, unk_id: int, spans: Any
) -> bool:
    """Tell whether the tokens spell the text, and if so fill `spans`."""
    at = begun = 0  # the next byte, and how many characters begin before it
    for token in range(len(ids)):
        if at == len(text):
            return False
        spans[token, 0] = begun - (text[at] & 0xC0 == 0x80)  # it may begin within a character
        if ids[token] == unk_id:
            if text[at] != ord(UNKNOWN):
                return False
            while at < len(text) and text[at] == ord(UNKNOWN):
                at += 1
                begun += 1
        else:
            low, high = piece_bounds[ids[token]], piece_bounds[ids[token] + 1]
            if token == 0 and low < high and piece_bytes[low] == _SPACE and text[0] != _SPACE:
                low += 1  # the space that the tokenizer adds counts as the first character
            if high - low > len(text) - at:
                return False
            for place in range(low, high):
                if text[at] != piece_bytes[place]:
                    return False
                begun += text[at] & 0xC0 != 0x80
                at += 1
        spans[token, 1] = max(begun, 1)
    return at == len(text)


@kernel
def _spell(
    ids: Any, bounds: Any, text: Any, text_bounds: Any, pieces: Any, unk_id: int
) -> tuple[Any, Any]:
    piece_bytes, piece_bounds = pieces
    spans, spelled = np.empty((len(ids), 2), np.int32), np.empty(len(bounds) - 1, np.bool_)
    for row in range(len(spelled)):
        low, high = bounds[row], bounds[row + 1]
        own = text[text_bounds[row] : text_bounds[row + 1]]
        spelled[row] = _spell_one(
            ids[low:high], own, piece_bytes, piece_bounds, unk_id, spans[low:high]
        )
    return spans, spelled


class Speller:
    def __init__(self, piece_bytes: pl.Series, unk_id: int | None = None) -> None:
        """`piece_bytes` is Binary, by id. The token `unk_id` spells a run of `UNKNOWN`."""
        self._pieces, self._size = flat_bytes(piece_bytes), len(piece_bytes)
        self._unk_id = -1 if unk_id is None else unk_id

    def spell(
        self, tokens: Tokens, text: np.ndarray, text_bounds: np.ndarray
    ) -> tuple[Tokens, np.ndarray]:
        """Add spans to the tokens, and mark the strings where they hold. `text` is UTF-8."""
        if tokens.ids.view(np.uint32).max(initial=0) >= self._size:
            raise ValueError("a token is outside the vocabulary")
        ids, bounds = tokens.ids, tokens.bounds
        spans, spelled = _spell(ids, bounds, text, text_bounds, self._pieces, self._unk_id)
        return Tokens(ids, bounds, spans), spelled
