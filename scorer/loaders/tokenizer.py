"""Loads the tokenizer of a transformers model. Where its class and its file differ, the file wins.

transformers rebuilds a tokenizer from the class that its configuration names, and keeps little of
the file but the vocabulary. A Unigram model labelled `LlamaTokenizer` so becomes BPE.
"""

import copy
import logging
import re
from typing import Any

import tokenizers
import transformers

from pairscore.cache import cached_verdict
from pairscore.errors import PairscoreError
from pairscore.loaders.pieces import direct_tokenizer, instead_of_rebuilt
from pairscore.loaders.quiet import loading
from pairscore.loaders.source import Source
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Tokenizer
from pairscore.tokens.chat import ChatTemplate
from pairscore.tokens.hub import HubTokenizer, frame_of, own_words
from pairscore.tokens.probe import AWKWARD, PLAIN, recombined
from pairscore.tokens.slow import SlowTokenizer
from pairscore.tokens.start import SEPARATOR_NAMES, start_token

log = logging.getLogger("pairscore")

_FILE = "tokenizer.json"


def load_tokenizer(source: Source, settings: ModelSettings, config: Any, masked: bool) -> Tokenizer:
    """Load the tokenizer in `source`, for the model that the transformers `config` describes."""
    if (direct := direct_tokenizer(source, settings, masked)) is not None:
        return direct
    with loading(source, "tokenizer"):
        loaded = transformers.AutoTokenizer.from_pretrained(
            **source.location, trust_remote_code=settings.trust_remote_code
        )
        tokenizer = _from_files(source, loaded)
    _describe(tokenizer, loaded, config)
    return tokenizer


def tokenizer_of(loaded: Any, config: Any, masked: bool) -> Tokenizer:
    """Wrap a tokenizer object of transformers, and leave that object unchanged."""
    if not isinstance(loaded, transformers.PreTrainedTokenizerBase):
        raise PairscoreError(
            f"a tokenizer must be a name, a folder or one of transformers', not {type(loaded)}"
        )
    tokenizer: Tokenizer
    if _is_fast(loaded):
        backend = copy.deepcopy(loaded.backend_tokenizer)
        backend.encode_special_tokens = loaded.backend_tokenizer.encode_special_tokens
        tokenizer = HubTokenizer(backend, type(loaded).__name__)
    else:
        tokenizer = SlowTokenizer(loaded, type(loaded).__name__)
    _describe(tokenizer, loaded, config)
    return tokenizer


def _is_fast(loaded: Any) -> bool:
    return hasattr(loaded, "backend_tokenizer")


def _from_files(source: Source, loaded: Any) -> Tokenizer:
    if not _is_fast(loaded):
        return SlowTokenizer(loaded, type(loaded).__name__)
    # Without its files, transformers builds a tokenizer that knows only its special tokens.
    if loaded.backend_tokenizer.get_vocab_size(False) <= len(loaded.all_special_ids) + 1:
        raise PairscoreError(
            f"{source.name} lacks its tokenizer's files, such as {_FILE}; name a model or folder "
            "that has them with --tokenizer"
        )
    rebuilt = HubTokenizer(loaded.backend_tokenizer, type(loaded).__name__)
    if _FILE in source.files:
        own = _instead_of_rebuilt(source, rebuilt)
    else:
        own = instead_of_rebuilt(source, rebuilt, loaded)
    if own is not None:
        log.info(
            "%s is tokenized by its own file, since transformers' %s gives other tokens.",
            source.name,
            rebuilt.name,
        )
    return own or rebuilt


def _instead_of_rebuilt(source: Source, rebuilt: HubTokenizer) -> Tokenizer | None:
    """Read the tokenizer that tokenizer.json defines, unless the rebuilt one gives the same ids."""

    def read() -> HubTokenizer:
        backend = tokenizers.Tokenizer.from_file(str(source.file(_FILE)))
        backend.encode_special_tokens = rebuilt.backend.encode_special_tokens
        # The configuration may add tokens to the file's, such as a chat model's turn markers.
        added = rebuilt.backend.get_added_tokens_decoder()
        backend.add_tokens([added[number] for number in sorted(added)])
        frame = frame_of(backend)
        own = HubTokenizer(backend, _FILE)
        own.frame = frame if frame.opening or frame.closing else rebuilt.frame
        return own

    def agrees() -> bool:
        own = read().backend
        markers = [token.content for token in own.get_added_tokens_decoder().values()]
        probe = [*PLAIN, *AWKWARD, *recombined(own_words(own))]
        probe += [f"{marker}a {marker} b" for marker in markers[:20]]
        ours, theirs = (
            [found.ids for found in backend.encode_batch_fast(probe, add_special_tokens=False)]
            for backend in (own, rebuilt.backend)
        )
        return ours == theirs

    versions = (transformers.__version__, tokenizers.__version__)
    return None if cached_verdict((_FILE, source.revision, *versions), agrees) else read()


def _describe(tokenizer: Tokenizer, loaded: Any, config: Any) -> None:
    """Fill in the special tokens and the chat template from transformers' tokenizer."""
    tokenizer.bos_id, tokenizer.eos_id = loaded.bos_token_id, loaded.eos_token_id
    tokenizer.mask_id, tokenizer.unk_id = loaded.mask_token_id, loaded.unk_token_id
    tokenizer.translates = hasattr(loaded, "_switch_to_target_mode")
    template = loaded.chat_template
    if source := template.get("default") if isinstance(template, dict) else template:
        tokenizer.chat_template = ChatTemplate(source, dict(loaded.special_tokens_map))
    tokenizer.start_id = _start_id(tokenizer, loaded, config)
    if tokenizer.unk_id in (tokenizer.start_id, tokenizer.eos_id):
        tokenizer.unk_id = None  # GPT-2 names one, but knows every byte


def _start_id(tokenizer: Tokenizer, loaded: Any, config: Any) -> int | None:
    named = [str(token) for token in (loaded.bos_token, loaded.eos_token) if token is not None]
    if named:  # else the model was trained without any such token
        named += _configured_markers(loaded, config)
        for name in SEPARATOR_NAMES:
            number = loaded.convert_tokens_to_ids(name)  # the unknown token's, if it has no such
            if number is not None and loaded.convert_ids_to_tokens(number) == name:
                named.append(name)
    prepended = next(iter(loaded.convert_ids_to_tokens(tokenizer.frame.opening)), None)
    piece = start_token(prepended, named, tokenizer.chat_template)
    return None if piece is None else int(loaded.convert_tokens_to_ids(piece))


def _configured_markers(loaded: Any, config: Any) -> list[str]:
    """List the BOS and EOS of config.json, which may be defaults that name any token or none."""
    numbers: list[int | None] = []
    size = len(loaded)
    for name in ("bos_token_id", "eos_token_id"):
        given = getattr(config.get_text_config(), name, None)
        numbers += given if isinstance(given, list) else [given]
    pieces = loaded.convert_ids_to_tokens([n for n in numbers if n is not None and 0 <= n < size])
    markers = (piece for piece in pieces if re.fullmatch(r"<.+>|\[.+]", piece or ""))
    return [piece for piece in markers if piece not in (loaded.unk_token, loaded.pad_token)]
