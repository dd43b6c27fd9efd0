"""Runs SentencePiece directly, with offsets that survive whatever rewrites the text before it."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.plan.sequences import bounds_of
from pairscore.tokens.added import encode_with_added
from pairscore.tokens.base import Tokenizer, Tokens
from pairscore.tokens.characters import CharacterMap, Characters
from pairscore.tokens.mecab import tagger
from pairscore.tokens.morphemes import spaced_morphemes
from pairscore.tokens.spelling import UNKNOWN, Speller, marked_piece_bytes
from pairscore.tokens.traced import Rewriter, Traced

_STEP = 4096  # strings a call, so that unpacking a result holds the interpreter lock only briefly
_UNSPELLABLE = "\uffff"  # no piece has it


def read_processor(path: Path) -> Any:
    from sentencepiece import SentencePieceProcessor

    try:
        processor = SentencePieceProcessor(model_proto=path.read_bytes())
        if len(processor):
            return processor
    except (OSError, RuntimeError, ValueError):
        pass
    raise PairscoreError(f"{path} is not a readable SentencePiece model")


def without_dummy_prefix(processor: Any) -> Any:
    """Copy the model so that it puts no space in front of a text."""
    from sentencepiece import SentencePieceProcessor
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model = ModelProto.FromString(processor.serialized_model_proto())
    model.normalizer_spec.add_dummy_prefix = False
    return SentencePieceProcessor(model_proto=model.SerializeToString())


class PieceEncoder:
    """Finds a SentencePiece model's own ids, and their spans."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        numbers = list(range(len(processor)))
        self.pieces: list[str] = processor.id_to_piece(numbers)
        self._is_byte = np.array(processor.is_byte(numbers))
        self._has_bytes = bool(self._is_byte.any())
        self._normalised = CharacterMap(self._normalise)

    def encode(self, texts: pl.Series, spans: bool) -> Tokens:
        tokens = self._ids(texts)
        if not spans:
            return tokens
        tokens, spelled = self._speller.spell(
            tokens, *self._normalised(Characters.of(texts)).utf8()
        )
        # SentencePiece drops a leading space and adds its own, which only looks the same.
        spelled &= ~texts.str.contains(r"^[\s\x00-\x1f\u200b-\u200f▁\ufeff\ufffd]").to_numpy()
        if spelled.all():
            return tokens
        others = np.flatnonzero(~spelled)
        return tokens.replacing(others, self.encode_by_library(texts[others]))

    def encode_by_library(self, texts: pl.Series) -> Tokens:
        """Tokenize with the library's own offsets, which cost several times as much as its ids."""
        sizes, ids, offsets = [], [], []
        for step in _steps(texts):
            found = self._processor.encode(step.to_list(), out_type="offset_mapping")
            pairs = chain.from_iterable(row["offsets"] for row in found)
            sizes.append(np.array([len(row["ids"]) for row in found], np.int64))
            ids.append(np.fromiter(chain.from_iterable(row["ids"] for row in found), np.int32))
            offsets.append(np.fromiter(chain.from_iterable(pairs), np.int32).reshape(-1, 2))
        flat, spans = np.concatenate(ids), np.concatenate(offsets)
        _widen(spans, self._is_byte[flat])
        return Tokens(flat, bounds_of(np.concatenate(sizes)), spans)

    def _ids(self, texts: pl.Series) -> Tokens:
        sizes, ids = [], []
        for step in _steps(texts.cast(pl.Binary)):  # as bytes, they need no decoding
            rows = self._processor.encode(step.to_list(), out_type="numpy")
            sizes.append(np.fromiter(map(len, rows), np.int64, len(rows)))
            ids.append(np.concatenate([np.empty(0, np.int32), *rows]))
        return Tokens(np.concatenate(ids), bounds_of(np.concatenate(sizes)), None)

    @functools.cached_property
    def _speller(self) -> Speller:
        pieces = pl.Series(self.pieces, dtype=pl.String)
        return Speller(marked_piece_bytes(pieces), self._processor.unk_id())

    def _normalise(self, character: str) -> str:
        """Find the one character that the tokens will spell in this one's place."""
        processor = self._processor
        # Between two digits, so that it is neither stripped nor given the dummy prefix.
        result = processor.normalize(f"0{character}0").strip("▁")[1:-1]
        if len(result) != 1:
            return _UNSPELLABLE
        if not self._has_bytes and processor.piece_to_id(result) == processor.unk_id():
            return UNKNOWN
        return str(result).replace("▁", " ")


def _steps(texts: pl.Series) -> Iterator[pl.Series]:
    return (texts.slice(start, _STEP) for start in range(0, max(len(texts), 1), _STEP))


def _widen(offsets: np.ndarray, is_byte: np.ndarray) -> None:
    """SentencePiece gives a character to the last of its tokens only. Give it to all of them."""
    is_empty = offsets[:, 0] == offsets[:, 1]
    empty, full = np.flatnonzero(is_empty), np.flatnonzero(~is_empty)
    offsets[empty, 1] += 1
    if len(full):
        # A last byte ends where its character does, which may be two code points on (ｶﾞ).
        last = full[np.minimum(np.searchsorted(full, empty), len(full) - 1)]
        shared = is_byte[last] & (offsets[last, 0] == offsets[empty, 0])
        offsets[empty[shared], 1] = offsets[last[shared], 1]


class PieceTokenizer(Tokenizer):
    """Applies `rewrite`, then splits into morphemes by `segmenter`, then runs SentencePiece.

    With `symbols`, a piece's id is its place in that list, and a piece not in it is unknown.
    """

    def __init__(
        self,
        processor: Any,
        name: str,
        *,
        rewrite: Callable[[str], str] | None = None,
        segmenter: str = "none",
        symbols: Sequence[str] | None = None,
    ) -> None:
        self.name = name if segmenter == "none" else f"{name}, after {segmenter} morphemes"
        self.segmenter = segmenter
        self._processor, self._encoder = processor, PieceEncoder(processor)
        self._steps: list[Callable[[pl.Series], Traced]] = []
        if rewrite is not None:
            self._steps.append(Rewriter(rewrite))
        if segmenter != "none":
            tagger(segmenter)  # a missing dictionary fails now, not after the model has loaded
            self._steps.append(functools.partial(spaced_morphemes, dictionary=segmenter))
        # SentencePiece takes a special token's name for plain text. These are read as one token:
        self.added: dict[str, int] = {}  # always
        self.chat_markers: dict[str, int] = {}  # under a chat template
        self.prefix_after_added = True  # whether the text after one gets the dummy prefix again

        own = self._encoder.pieces
        self._pieces = own if symbols is None else list(symbols)
        self._index = {piece: i for i, piece in enumerate(self._pieces)}
        self._renumbered = None
        if symbols is None:
            specials = (processor.unk_id(), processor.bos_id(), processor.eos_id())
        else:
            unk = self._index.get("<unk>", self._index.get(own[processor.unk_id()], -1))
            specials = (unk, self._index.get("<s>", -1), self._index.get("</s>", -1))
            self._renumbered = np.array([self._index.get(piece, unk) for piece in own], np.int32)
        self.unk_id, self.bos_id, self.eos_id = (None if id_ < 0 else id_ for id_ in specials)
        self.start_id = self.eos_id if self.bos_id is None else self.bos_id

    def pieces(self) -> list[str]:
        return self._pieces

    def id_of(self, piece: str) -> int | None:
        return self._index.get(piece)

    def name_ids(self, ids: dict[str, int]) -> None:
        """Make tokens known that are not among the pieces. Text is tokenized as before."""
        unknown = {name: number for name, number in ids.items() if name not in self._index}
        size = max(unknown.values(), default=0) + 1
        self._pieces = self._pieces + [""] * (size - len(self._pieces))
        for name, number in unknown.items():
            self._pieces[number], self._index[name] = name, number

    def for_chat(self) -> Tokenizer:
        twin = copy.copy(self)
        twin.added = self.chat_markers | self.added
        return twin

    def encode(self, texts: pl.Series, spans: bool) -> Tokens:
        first = functools.partial(self._encode, self._encoder)
        if not self.added:
            return first(texts, spans)
        later = first if self.prefix_after_added else functools.partial(self._encode, self._bare)
        return encode_with_added(texts, spans, self.added, first, later)

    @functools.cached_property
    def _bare(self) -> PieceEncoder:
        return PieceEncoder(without_dummy_prefix(self._processor))

    def _encode(self, encoder: PieceEncoder, texts: pl.Series, spans: bool) -> Tokens:
        history = []
        for step in self._steps:
            history.append(step(texts))
            texts = history[-1].texts
        tokens = encoder.encode(texts, spans)
        ids = tokens.ids if self._renumbered is None else self._renumbered.take(tokens.ids)
        if (offsets := tokens.spans) is not None:
            for traced in reversed(history):
                offsets = traced.trace(tokens.bounds, offsets)
        return Tokens(ids, tokens.bounds, offsets)
