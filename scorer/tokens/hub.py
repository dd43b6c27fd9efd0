"""Tokenizers of the `tokenizers` library, as transformers loads them."""

import functools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from pairscore.plan.sequences import bounds_of
from pairscore.tokens.base import Tokens

_STEP = 512  # strings a call: the library's result objects are large
_CALLS = 3  # at once, so that the library's threads have work while Python unpacks a result


class HubTokenizer:
    def __init__(self, loaded: Any, name: str) -> None:
        """Take over a fast transformers tokenizer."""
        self.name = name
        self.eos_id, self.unk_id = loaded.eos_token_id, loaded.unk_token_id
        self.mask_id = loaded.mask_token_id
        self.start_id = loaded.eos_token_id if loaded.bos_token_id is None else loaded.bos_token_id
        if self.unk_id in (self.start_id, self.eos_id):  # GPT-2 names one, but knows every byte
            self.unk_id = None
        self.backend = loaded.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        sample = self.backend.encode("a")
        own = [place for place, special in enumerate(sample.special_tokens_mask) if not special]
        # What the tokenizer would put around a sentence. Only masked LMs use it.
        self.frame = (sample.ids[: own[0]], sample.ids[own[-1] + 1 :]) if own else ([], [])
        self.backend.post_processor = None  # it would also trim the offsets

    def encode(self, texts: list[str], spans: bool) -> Tokens:
        encode = self.backend.encode_batch if spans else self.backend.encode_batch_fast

        def step(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            found = encode(texts[start : start + _STEP], add_special_tokens=False)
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
        numbered = {number: piece for piece, number in self.backend.get_vocab().items()}
        return [numbered.get(number, "") for number in range(max(numbered) + 1)]

    def word_numbers(self, texts: list[str]) -> np.ndarray:
        """For each token of `encode`, the tokenizer's own number for the word that holds it."""
        found = self.backend.encode_batch(texts, add_special_tokens=False)
        return np.fromiter(chain.from_iterable(e.word_ids for e in found), np.int32)

    @functools.cached_property
    def barrier(self) -> str:
        """Text to put before a fragment so that it gains no leading space, and merges with none."""
        if not self.backend.encode("a").tokens[0].startswith(("▁", "Ġ")):
            return ""
        pieces = self.pieces()
        uses = Counter("".join(pieces))
        alone = (p for p in pieces if len(p) == 1 and uses[p] == 1 and p > "\u2600")
        return next((p for p in alone if self.backend.encode(p).tokens[-1] == p), "\n")
