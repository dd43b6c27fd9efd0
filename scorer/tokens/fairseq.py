"""Tokenizes by a SentencePiece model, with the ids of a fairseq dictionary."""

import hashlib
import logging
import unicodedata
from collections.abc import Callable
from pathlib import Path

from pairscore.errors import PairscoreError
from pairscore.settings import ModelSettings
from pairscore.tokens.mecab import tagger
from pairscore.tokens.pieces import PieceTokenizer, read_processor

log = logging.getLogger("pairscore")

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")  # the first four ids, which the file does not list
# japanese_gpt2_unidic.model, of Kuribayashi et al. (2021)
_KURIBAYASHI_SHA256 = "17702baaea5b61d33a61ae732a6ffac43a0514dfb60a897a2e354411d1d73198"


def read_dictionary(path: Path) -> list[str]:
    """List the symbols by id."""
    try:
        # Not `splitlines`: a symbol may be a character that it takes for a line's end.
        lines = path.read_text("utf-8-sig").rstrip("\n").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise PairscoreError(f"cannot read {path} as UTF-8 text: {error}") from None
    symbols, seen = list(SPECIALS), set(SPECIALS)
    for number, line in enumerate(lines, 1):
        entry = line.rstrip().removesuffix(" #fairseq:overwrite")
        symbol, _, count = entry.rpartition(" ")
        if not symbol or not count.removeprefix("-").isdecimal():
            raise PairscoreError(f"{path}, line {number}: expected a symbol and a count: {line!r}")
        if symbol in seen and entry == line.rstrip():
            raise PairscoreError(f"{path}, line {number}: {symbol!r} is in the dictionary twice")
        symbols.append(symbol)
        seen.add(symbol)
    return symbols


def fairseq_tokenizer(
    symbols: list[str], pieces: Path, settings: ModelSettings, saw_bos: bool
) -> PieceTokenizer:
    processor = read_processor(pieces)
    listed = [symbol for symbol in symbols[len(SPECIALS) :] if not symbol.startswith("madeupword")]
    known = set(processor.id_to_piece(list(range(len(processor))))).intersection(listed)
    if len(known) < 0.9 * len(listed):  # a few more are the raw forms of unknown characters
        raise PairscoreError(
            f"{pieces} does not fit dict.txt: only {len(known):,} of the dictionary's "
            f"{len(listed):,} symbols are pieces of it"
        )

    rewrite, segmenter = None, settings.segmenter or "none"
    if hashlib.sha256(pieces.read_bytes()).hexdigest() == _KURIBAYASHI_SHA256:
        rewrite, segmenter = _kuribayashi_steps(settings.segmenter)
        if settings.bos == "auto" and not saw_bos:
            log.info("Starting from </s>, as in training; its authors' notebook is --bos '<s>'.")
    tokenizer = PieceTokenizer(
        processor,
        f"dict.txt over {pieces.name}",
        rewrite=rewrite,
        segmenter=segmenter,
        symbols=symbols,
    )
    # fairseq's training stream has an end token before every line, and no `<s>` unless asked.
    tokenizer.start_id = tokenizer.id_of("<s>" if saw_bos else "</s>")
    return tokenizer


def _kuribayashi_steps(segmenter: str | None) -> tuple[Callable[[str], str], str]:
    try:
        from mojimoji import han_to_zen
    except ImportError:
        raise PairscoreError(
            "this model's text needs mojimoji: pip install '.[ja]' in pairscore's folder"
        ) from None
    if segmenter is None:
        try:
            tagger("unidic")
        except PairscoreError as error:
            raise PairscoreError(
                f"this model was trained on UniDic morphemes, and {error}. Or pass --segmenter "
                "unidic-lite, an older UniDic that splits some words differently"
            ) from None
    return lambda text: unicodedata.normalize("NFKC", han_to_zen(text)), segmenter or "unidic"
