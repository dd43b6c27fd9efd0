"""Tokenizes by a transformers model's SentencePiece file, where transformers would be wrong."""

import json
import logging
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.loaders.source import Source
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Frame
from pairscore.tokens.chat import ChatTemplate
from pairscore.tokens.hub import HubTokenizer
from pairscore.tokens.pieces import PieceTokenizer, read_processor, without_dummy_prefix
from pairscore.tokens.probe import PLAIN, recombined
from pairscore.tokens.start import SEPARATOR_NAMES, start_token

log = logging.getLogger("pairscore")

_FILES = ("spiece.model", "tokenizer.model", "sentencepiece.model")
# transformers' classes that use SentencePiece's ids as they are. Others shift or reorder them.
_DIRECT_CLASSES = ("", "BertGeneration", "T5", "Llama", "Gemma", "Reformer")
_TEMPLATE_FILE = "chat_template.jinja"


def direct_tokenizer(
    source: Source, settings: ModelSettings, masked: bool
) -> PieceTokenizer | None:
    """Load a tokenizer without transformers, where the SentencePiece file is the whole of it."""
    segmenter = settings.segmenter or "none"
    file = next((name for name in _FILES if name in source.files), None)
    has_fast = "tokenizer.json" in source.files
    if segmenter == "none" and (file is None or (has_fast and file != "spiece.model")):
        return None
    config = _tokenizer_config(source) if file else {}
    family = _family(config.get("tokenizer_class") or "")
    if file is None or family not in _DIRECT_CLASSES:
        if segmenter == "none":
            return None
        raise PairscoreError(
            f"--segmenter needs a model that uses a SentencePiece file as it is; {source.name} "
            "does not"
        )

    processor = read_processor(source.file(file))
    no_start = source.name == "colorfulscoop/gpt2-small-ja" or _is_colorfulscoop(family, processor)
    is_rinna = source.name.startswith("rinna/japanese-gpt2-") or _is_rinna(processor)
    lower = bool(config.get("do_lower_case")) or is_rinna
    if masked and not _is_rinna(processor):  # its frame is known only to transformers
        if segmenter != "none":
            raise PairscoreError(f"--segmenter does not apply to the masked LM {source.name}")
        return None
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
    _describe(tokenizer, source, config)
    if masked:  # rinna's RoBERTa, as its model card calls it
        tokenizer.mask_id = tokenizer.id_of("[MASK]")
        tokenizer.frame = Frame([processor.piece_to_id("[CLS]")], [])
    elif no_start:
        tokenizer.start_id = None
        if settings.bos == "auto":
            log.info(
                "%s never saw a start token, so a sentence's first token is not scored.",
                source.name,
            )
    return tokenizer


def instead_of_rebuilt(source: Source, rebuilt: HubTokenizer, loaded: Any) -> PieceTokenizer | None:
    """Use the SentencePiece file with transformers' ids, unless `rebuilt` is the same."""
    file = next((name for name in (*_FILES, "sentencepiece.bpe.model") if name in source.files), "")
    try:
        processor = read_processor(source.file(file))
    except PairscoreError:  # there is none, or it is tiktoken's file of the same name
        return None
    config = _tokenizer_config(source)
    if config.get("add_prefix_space") is False:
        processor = without_dummy_prefix(processor)
    own = PieceTokenizer(processor, "SentencePiece", symbols=rebuilt.pieces())
    own.frame, own.prefix_after_added = rebuilt.frame, config.get("legacy") is not False
    own.added = loaded.get_added_vocab()

    pieces = processor.id_to_piece(list(range(0, len(processor), len(processor) // 1000 + 1)))
    probe = recombined([word for piece in pieces if (word := piece.strip("▁")).isalpha()])
    if _family(type(loaded).__name__) in _DIRECT_CLASSES:
        probe += [*PLAIN, "ｶﾞｽ（Ａ）"]  # the other classes may lower-case or strip accents
    ours, theirs = (each.encode(pl.Series(probe), spans=False) for each in (own, rebuilt))
    same = ours.ids.tolist() == theirs.ids.tolist()
    return None if same else own


def _family(tokenizer_class: str) -> str:
    return tokenizer_class.removesuffix("Fast").removesuffix("Tokenizer")


def _template(source: Source, config: dict[str, Any]) -> str | None:
    if _TEMPLATE_FILE in source.files:
        return source.file(_TEMPLATE_FILE).read_text("utf-8")
    template = config.get("chat_template")
    return template if isinstance(template, str) else None


def _added_tokens(config: dict[str, Any]) -> dict[str, int]:
    listed = config.get("added_tokens_decoder", {})
    return {token["content"]: int(number) for number, token in listed.items()}


def _describe(tokenizer: PieceTokenizer, source: Source, config: dict[str, Any]) -> None:
    """Fill in the special tokens and the chat template from the configuration."""
    template = _template(source, config)
    if template is not None:
        tokenizer.name_ids(_added_tokens(config))
    pieces = tokenizer.pieces()
    own = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    specials = {name: pieces[number] for name, number in own.items() if number is not None}
    named: dict[str, str] = {}
    for name, token in config.items():
        piece = token.get("content") if isinstance(token, dict) else token
        if name.endswith("_token") and isinstance(piece, str) and piece in pieces:
            named[name] = piece
    candidates = [named.get("bos_token"), specials.get("bos_token"), specials.get("eos_token")]
    candidates += [named.get("eos_token"), *(p for p in SEPARATOR_NAMES if p in pieces)]
    specials |= named
    tokenizer.bos_id = tokenizer.id_of(specials.get("bos_token", ""))
    tokenizer.eos_id = tokenizer.id_of(specials.get("eos_token", ""))

    if template is not None:
        tokenizer.chat_template = ChatTemplate(template, specials)
        markers = {p: tokenizer.id_of(p) for p in (*specials.values(), *_added_tokens(config))}
        tokenizer.chat_markers = {p: number for p, number in markers.items() if number is not None}
        tokenizer.prefix_after_added = config.get("legacy") is not False
    tokenizer.start_id = tokenizer.id_of(
        start_token(None, candidates, tokenizer.chat_template) or ""
    )


def _tokenizer_config(source: Source) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name in ("config.json", "special_tokens_map.json", "tokenizer_config.json"):
        if name in source.files:
            try:
                values = json.loads(source.file(name).read_text("utf-8"))
                merged |= {key: value for key, value in values.items() if value is not None}
            except (ValueError, AttributeError):
                raise PairscoreError(f"{name} of {source.name} is not a JSON object") from None
    return merged


def _begins_with(processor: Any, *pieces: str) -> bool:
    return [processor.piece_to_id(piece) for piece in pieces] == list(range(len(pieces)))


def _is_colorfulscoop(family: str, processor: Any) -> bool:
    return (
        family == "BertGeneration"
        and _begins_with(processor, "<pad>", "<unk>", "<s>", "</s>")
        and processor.normalize("a") == "a"  # no dummy prefix
    )


def _is_rinna(processor: Any) -> bool:
    """Recognise rinna's GPT-2 and RoBERTa. Its later models have these pieces, but keep case."""
    specials = ("<unk>", "<s>", "</s>", "[PAD]", "[CLS]", "[SEP]", "[MASK]")
    return _begins_with(processor, *specials) and all(
        processor.piece_to_id(capital) == processor.unk_id() for capital in "AEIOT"
    )
