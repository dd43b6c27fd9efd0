"""Runs transformers' tokenizers in Python. They give no offsets, so each piece is searched for."""

import copy
import functools
import re
import threading
import unicodedata
from itertools import chain, groupby
from typing import Any

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.plan.sequences import bounds_of
from pairscore.tokens.base import Frame, Tokenizer, Tokens, pieces_by_id
from pairscore.tokens.probe import PLAIN

Span = tuple[int, int]

_MARKS = re.compile(r"^##(?=.)|(?<=.)@@$|</w>$|▁")  # where a piece lies in its word
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_DROPPED = ("Mn", "Cc", "Cf", "Zs", "Zl", "Zp")  # accents, controls and spaces


@functools.cache
def _folded(character: str) -> str:
    """Take from a character what tokenizers change or drop: width, case, accents and spaces."""
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(c for c in plain if unicodedata.category(c) not in _DROPPED)


def find_pieces(text: str, pieces: list[str | None]) -> list[Span] | None:
    """Find the span of each piece, or None unless they spell the text, as `_folded` sees both.

    A piece of None stands for unknown text. Several in a row all span the whole of it.
    """
    folded = "".join(map(_folded, text))
    source = [place for place, character in enumerate(text) for _ in _folded(character)]
    runs = [(known, list(run)) for known, run in groupby(pieces, lambda piece: piece is not None)]
    letters = [["".join(map(_folded, piece or "")) for piece in run] for _, run in runs]

    def span(start: int, end: int) -> Span:
        first = source[start] if start < len(source) else len(text) - 1
        return first, (source[end - 1] if end > start else first) + 1

    spans: list[Span] = []
    at = 0
    for number, (known, run) in enumerate(runs):
        if known:
            for piece in letters[number]:
                if not folded.startswith(piece, at):
                    return None
                spans.append(span(at, at + len(piece)))
                at += len(piece)
            continue
        following = "".join(letters[number + 1]) if number + 1 < len(runs) else ""
        is_last = number + 2 >= len(runs)
        end = len(folded) - len(following) if is_last else folded.find(following, at + 1)
        if end < at:
            return None
        spans += [span(at, end)] * len(run)
        at = end
    return spans if at == len(folded) else None


def _without_sampling(loaded: Any) -> Any:
    """Turn off, in a copy, the random segmentation that training may have left on."""
    if (getattr(loaded, "sp_model_kwargs", None) or {}).get("enable_sampling"):
        loaded = copy.copy(loaded)
        loaded.sp_model = type(loaded.sp_model)(
            model_proto=loaded.sp_model.serialized_model_proto()
        )
    if any(loaded.tokenize(text) != loaded.tokenize(text) for text in PLAIN * 3):
        raise PairscoreError(
            f"{type(loaded).__name__} gives other tokens each time. Turn off its sampling"
        )
    return loaded


class SlowTokenizer(Tokenizer):
    def __init__(self, loaded: Any, name: str) -> None:
        self.name, self._loaded = name, _without_sampling(loaded)
        self._pieces = pieces_by_id(loaded.get_vocab())
        self._lock = threading.Lock()  # it may hold a morphological analyser, which has one lattice
        own, framed = (loaded.encode("a", add_special_tokens=add) for add in (False, True))
        start = next(at for at in range(len(framed) + 1) if framed[at : at + len(own)] == own)
        self.frame = Frame(framed[:start], framed[start + len(own) :])

    def pieces(self) -> list[str]:
        return self._pieces

    def encode(self, texts: pl.Series, spans: bool) -> Tokens:
        loaded = self._loaded
        with self._lock:
            rows = [loaded.convert_tokens_to_ids(loaded.tokenize(text)) for text in texts]
        bounds = bounds_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        ids = np.fromiter(chain.from_iterable(rows), np.int32, bounds[-1])
        if not spans:
            return Tokens(ids, bounds, None)
        offsets, unplaced = np.zeros((len(ids), 2), np.int32), np.zeros(len(rows), bool)
        for row, text in enumerate(texts):
            found = find_pieces(text, [self._texts[number] for number in rows[row]])
            unplaced[row] = found is None
            if found:
                offsets[bounds[row] : bounds[row + 1]] = found
        return Tokens(ids, bounds, offsets, unplaced)

    @functools.cached_property
    def _texts(self) -> list[str | None]:
        """List what each token writes, or None if that is not known."""
        unknown = str(self._loaded.unk_token)
        return [
            None if piece == unknown or _BYTE.fullmatch(piece) else _MARKS.sub("", piece)
            for piece in self._pieces
        ]
