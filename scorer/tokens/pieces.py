"""SentencePiece, run directly, with offsets that survive whatever rewrites the text before it."""

import functools
import json
import logging
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pairscore.errors import PairscoreError
from pairscore.plan.sequences import bounds_of
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Tokens
from pairscore.tokens.morphemes import spaced_morphemes, tagger
from pairscore.tokens.traced import Traced, rewritten

if TYPE_CHECKING:
    from pairscore.loaders.source import Source

log = logging.getLogger("pairscore")

_FILES = ("spiece.model", "tokenizer.model", "sentencepiece.model")
# transformers' classes that use SentencePiece's ids as they are. Others shift or reorder them.
_DIRECT_CLASSES = ("", "BertGeneration", "T5", "Llama", "Gemma", "Reformer")


def read_processor(path: Path) -> Any:
    from sentencepiece import SentencePieceProcessor

    try:
        processor = SentencePieceProcessor(model_proto=path.read_bytes())
        if len(processor):
            return processor
    except (OSError, RuntimeError, ValueError):
        pass
    raise PairscoreError(f"{path} is not a readable SentencePiece model")


class PieceTokenizer:
    """Text, then `rewrite`, then morphemes by `segmenter`, then SentencePiece.

    With `symbols`, a piece's id is its place in that list, and a piece not in it is `<unk>`.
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
        self._processor = processor
        self._steps: list[Callable[[list[str]], Traced]] = []
        if rewrite is not None:
            self._steps.append(functools.partial(rewritten, rewrite=rewrite))
        if segmenter != "none":
            tagger(segmenter)  # a missing dictionary fails now, not after the model has loaded
            self._steps.append(functools.partial(spaced_morphemes, dictionary=segmenter))

        own = processor.id_to_piece(list(range(len(processor))))
        self._pieces = own if symbols is None else list(symbols)
        self._index = {piece: i for i, piece in enumerate(self._pieces)}
        self._is_byte = np.array(processor.is_byte(list(range(len(processor)))))
        if symbols is None:
            self._ids = np.arange(len(own), dtype=np.int32)
            specials = (processor.unk_id(), processor.bos_id(), processor.eos_id())
        else:
            specials = (self._index["<unk>"], self._index["<s>"], self._index["</s>"])
            self._ids = np.array([self._index.get(p, specials[0]) for p in own], np.int32)
        unk, bos, eos = (None if special < 0 else special for special in specials)
        self.unk_id: int | None = unk
        self.eos_id: int | None = eos
        self.start_id: int | None = eos if bos is None else bos

    def pieces(self) -> list[str]:
        return self._pieces

    def id_of(self, piece: str) -> int | None:
        return self._index.get(piece)

    def encode(self, texts: list[str], spans: bool) -> Tokens:
        history = []
        for step in self._steps:
            history.append(step(texts))
            texts = history[-1].texts
        found = self._processor.encode(texts, out_type="offset_mapping" if spans else int)
        rows = [row["ids"] for row in found] if spans else found
        bounds = bounds_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        ids = np.fromiter(chain.from_iterable(rows), np.int32, bounds[-1])
        if not spans:
            return Tokens(self._ids[ids], bounds, None)

        pairs = chain.from_iterable(row["offsets"] for row in found)
        offsets = np.fromiter(chain.from_iterable(pairs), np.int32, 2 * len(ids)).reshape(-1, 2)
        _widen(offsets, self._is_byte[ids])
        for traced in reversed(history):
            offsets = traced.trace(bounds, offsets)
        return Tokens(self._ids[ids], bounds, offsets)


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


def for_hub_model(source: "Source", settings: ModelSettings) -> PieceTokenizer | None:
    """The tokenizer of a transformers model, where its fast form is missing or would be wrong."""
    segmenter = settings.segmenter or "none"
    file = next((name for name in _FILES if name in source.files), None)
    has_fast = "tokenizer.json" in source.files
    if segmenter == "none" and (file is None or (has_fast and file != "spiece.model")):
        return None
    config = _tokenizer_config(source) if file else {}
    family = (config.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")
    if file is None or family not in _DIRECT_CLASSES:
        if segmenter == "none":
            return None
        raise PairscoreError(
            f"--segmenter needs a model that uses a SentencePiece file as it is; {source.name} "
            "does not"
        )

    processor = read_processor(source.file(file))
    no_start = source.name == "colorfulscoop/gpt2-small-ja" or _is_colorfulscoop(family, processor)
    lower = (
        bool(config.get("do_lower_case"))
        or source.name.startswith("rinna/japanese-gpt2-")
        or _is_rinna(processor)
    )
    # transformers honours added tokens and a suppressed prefix; the SentencePiece file alone can't.
    amended = "added_tokens.json" in source.files or config.get("add_prefix_space") is False
    served = has_fast or (amended and family != "BertGeneration")
    if served and not (no_start or lower or segmenter != "none"):
        return None

    tokenizer = PieceTokenizer(
        processor,
        "SentencePiece, lower-cased" if lower else "SentencePiece",
        rewrite=str.lower if lower else None,
        segmenter=segmenter,
    )
    bos, eos = (_named_id(tokenizer, config.get(key)) for key in ("bos_token", "eos_token"))
    tokenizer.eos_id = tokenizer.eos_id if eos is None else eos
    starts = (bos, tokenizer.start_id, tokenizer.eos_id)
    tokenizer.start_id = None if no_start else next((i for i in starts if i is not None), None)
    if no_start and settings.bos == "auto":
        log.info(
            "%s never saw a start token, so a sentence's first token is not scored.", source.name
        )
    return tokenizer


def _tokenizer_config(source: "Source") -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name in ("config.json", "special_tokens_map.json", "tokenizer_config.json"):
        if name in source.files:
            try:
                values = json.loads(source.file(name).read_text("utf-8"))
                merged |= {key: value for key, value in values.items() if value is not None}
            except (ValueError, AttributeError):
                raise PairscoreError(f"{name} of {source.name} is not a JSON object") from None
    return merged


def _named_id(tokenizer: PieceTokenizer, token: Any) -> int | None:
    return tokenizer.id_of(token.get("content", "") if isinstance(token, dict) else token)


def _begins_with(processor: Any, *pieces: str) -> bool:
    return [processor.piece_to_id(piece) for piece in pieces] == list(range(len(pieces)))


def _is_colorfulscoop(family: str, processor: Any) -> bool:
    return (
        family == "BertGeneration"
        and _begins_with(processor, "<pad>", "<unk>", "<s>", "</s>")
        and processor.normalize("a") == "a"  # no dummy prefix
    )


def _is_rinna(processor: Any) -> bool:
    """rinna's GPT-2 vocabulary. Its later models have the same special pieces, but keep case."""
    specials = ("<unk>", "<s>", "</s>", "[PAD]", "[CLS]", "[SEP]", "[MASK]")
    return _begins_with(processor, *specials) and all(
        processor.piece_to_id(capital) == processor.unk_id() for capital in "AEIOT"
    )
