"""Runs a tokenizer of the `tokenizers` library."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pairscore.plan.sequences import bounds_of
from pairscore.tokens.base import Frame, Tokenizer, Tokens, pieces_by_id
from pairscore.tokens.fast import FastEncoder, fastest_encoder
from pairscore.tokens.probe import AWKWARD, PLAIN, or_none, recombined
from pairscore.tokens.spelling import Speller, byte_level_piece_bytes, marked_piece_bytes

_STEP = 512  # strings a call: the library's result objects are large
_CALLS = 3  # at once, so that the library's threads have work while Python unpacks a result
# The library tokenizes about so much text in the time that a fast encoder takes to load.
_FAST_AFTER_BYTES = 1 << 20


def frame_of(backend: Any) -> Frame:
    sample = backend.encode("a")
    own = [place for place, special in enumerate(sample.special_tokens_mask) if not special]
    return Frame(sample.ids[: own[0]], sample.ids[own[-1] + 1 :]) if own else Frame([], [])


def stop_sampling(backend: Any) -> None:
    """Turn off the random segmentation that training may have left on: BPE's and Unigram's."""
    for setting in ("dropout", "alpha"):
        if getattr(backend.model, setting, None) is not None:
            setattr(backend.model, setting, None)


def own_words(backend: Any) -> list[str]:
    """Decode some tokens from all over the vocabulary."""
    size = backend.get_vocab_size(False)
    added = backend.get_added_tokens_decoder()
    numbers = [[number] for number in range(0, size, size // 1000 + 1) if number not in added]
    return [word.strip(" ▁") for word in backend.decode_batch(numbers)]


class HubTokenizer(Tokenizer):
    def __init__(self, backend: Any, name: str) -> None:
        """Take over a `tokenizers.Tokenizer`, and change it."""
        self.name, self.backend = name, backend
        backend.no_truncation()
        backend.no_padding()
        stop_sampling(backend)
        self.frame = frame_of(backend)
        backend.post_processor = None  # it would also trim the offsets
        self._fast: FastEncoder | None = None
        self._bytes_seen = 0
        self._choosing = threading.Lock()

    def encode(self, texts: pl.Series, spans: bool) -> Tokens:
        with self._choosing:
            undecided = self._bytes_seen <= _FAST_AFTER_BYTES
            self._bytes_seen += int(texts.str.len_bytes().cast(pl.Int64).sum())
            if undecided and self._bytes_seen > _FAST_AFTER_BYTES:
                self._fast = or_none(lambda: self.fast_encoder(texts.head(200)))
            fast = self._fast
        if fast is not None:
            if (tokens := or_none(lambda: fast.encode(texts, spans))) is not None:
                return tokens
            self._fast = None
        return self.encode_by_library(texts, spans)

    def fast_encoder(self, sample: pl.Series) -> FastEncoder | None:
        """Find one that gives the library's tokens on a probe and on a sample of the input."""
        added = {n: token.content for n, token in self.backend.get_added_tokens_decoder().items()}
        pieces = pl.Series(self.pieces(), dtype=pl.String)
        is_byte_level = pieces.str.starts_with("Ġ").sum() > pieces.str.starts_with("▁").sum()
        piece_bytes = (byte_level_piece_bytes if is_byte_level else marked_piece_bytes)(pieces)
        is_added = pl.Series(np.isin(np.arange(len(pieces)), list(added)))
        speller = Speller(pieces.cast(pl.Binary).zip_with(is_added, piece_bytes))

        in_context = [f"{token}a{token} b {token} {token}" for token in added.values()]
        probe = [*PLAIN, *AWKWARD, *recombined(own_words(self.backend)), *in_context]
        probe += sample.str.head(1000).to_list()
        definition = self.backend.to_str()
        return fastest_encoder(self.encode_by_library, speller, definition, pl.Series(probe))

    def encode_by_library(self, texts: pl.Series, spans: bool) -> Tokens:
        encode = self.backend.encode_batch if spans else self.backend.encode_batch_fast

        def step(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            found = encode(texts.slice(start, _STEP).to_list(), add_special_tokens=False)
            sizes = np.fromiter(map(len, found), np.int64, len(found))
            ids = np.fromiter(chain.from_iterable(e.ids for e in found), np.int32, sizes.sum())
            if not spans:
                return sizes, ids, np.empty(0, np.int32)
            pairs = chain.from_iterable(e.offsets for e in found)
            return sizes, ids, np.fromiter(chain.from_iterable(pairs), np.int32, 2 * len(ids))

        with ThreadPoolExecutor(_CALLS) as pool:
            steps = pool.map(step, range(0, max(len(texts), 1), _STEP))
            sizes, ids, offsets = map(np.concatenate, zip(*steps, strict=True))
        return Tokens(ids, bounds_of(sizes), offsets.reshape(-1, 2) if spans else None)

    def pieces(self) -> list[str]:
        return pieces_by_id(self.backend.get_vocab())

    def word_starts(self, texts: pl.Series, tokens: Tokens) -> np.ndarray:
        found = self.backend.encode_batch(texts.to_list(), add_special_tokens=False)
        words = np.fromiter(chain.from_iterable(e.word_ids for e in found), np.int32)
        return np.diff(words, prepend=-1) != 0
