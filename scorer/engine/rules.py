"""Decides how one model's text becomes sequences: its method, start token and windows."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.models.base import ModelInfo
from pairscore.settings import HALF_LIMIT, ModelSettings, Request
from pairscore.tokens.base import Tokenizer
from pairscore.tokens.chat import TemplateRefusal
from pairscore.tokens.words import split_words

_MASKED_METHODS = ("pll-word", "pll", "cloze", "mntp")  # the first is the default


@dataclass(frozen=True)
class Rules:
    info: ModelInfo
    tokenizer: Tokenizer
    method: str
    separator: str | None
    start_id: int | None
    start_is_chosen: bool  # by the user or a chat template

    @functools.cached_property
    def pieces(self) -> pl.Series:
        """List the vocabulary by id. A large one takes a while, so only where it is needed."""
        return pl.Series(self.tokenizer.pieces(), dtype=pl.String)

    @property
    def start_piece(self) -> str | None:
        return None if self.start_id is None else self.pieces[self.start_id]

    @property
    def start_is_special(self) -> bool:
        """Tell whether a text that begins with the start token can only mean it as one."""
        tokenizer = self.tokenizer
        specials = (tokenizer.start_id, tokenizer.bos_id, tokenizer.eos_id)
        return self.start_id is not None and self.start_id in specials

    @functools.cached_property
    def spaced(self) -> np.ndarray:
        """Mark the pieces that begin with a space: bool [pieces]."""
        return self.pieces.str.contains("^[▁Ġ ]").to_numpy()

    def subsets(self, request: Request) -> np.ndarray | None:
        """Give `Wanted.subsets`: the spaced tokens and the others, with the end token in both."""
        if not request.word_correction:
            return None
        subsets = np.stack([self.spaced, ~self.spaced])
        if self.tokenizer.eos_id is not None:
            subsets[:, self.tokenizer.eos_id] = True
        return subsets

    @property
    def end_id(self) -> int | None:
        """Give the end token, if the model can score one."""
        eos_id = self.tokenizer.eos_id
        usable = not self.info.masked and eos_id is not None and has_embedding(eos_id, self.info)
        return eos_id if usable else None

    def check(self, request: Request) -> None:
        """Refuse a request that this model or installation cannot serve."""
        info = self.info
        needs_causal = {
            "--word-correction": request.word_correction,
            "--stride": request.stride not in (None, HALF_LIMIT),
            "--max-context": request.max_context,
        }
        for flag, is_given in needs_causal.items():
            if is_given and self.method != "causal":
                raise PairscoreError(f"{flag} needs a causal LM, and {info.name} is {_kind(info)}")
        if request.word_correction and not self.spaced.any():
            raise PairscoreError("the word-boundary correction needs tokens that mark their spaces")
        if request.eos and self.end_id is None:
            raise PairscoreError(f"--eos needs a causal LM with an end token; {info.name} is none")
        if isinstance(request.stride, int) and request.stride >= (info.max_length or math.inf):
            raise PairscoreError(
                f"--stride must be under {info.max_length}, the number of tokens that "
                f"{info.name} takes"
            )
        opening = self.tokenizer.frame.opening
        if self.method == "causal" and len(opening) > 1 and not self.start_is_chosen:
            first, *rest = self.pieces[opening]
            raise PairscoreError(
                f"the tokenizer of {info.name} puts several tokens in front of a text. Pass --bos "
                f"{first!r}, and begin each context with {''.join(rest)!r}"
            )
        for name in request.chat_arguments:
            if not (self.tokenizer.chat_template and self.tokenizer.chat_template.reads(name)):
                raise PairscoreError(f"the chat template of {info.name} has no argument {name!r}")
        if request.frequencies and request.level == "token":
            raise PairscoreError("--frequencies applies to words, not to --level token")
        if request.level == "word" or request.frequencies:
            split_words(pl.Series(["a"]), None, request.words)  # its dictionary may be missing

    def windows(self, request: Request) -> tuple[int, int] | None:
        """Give the windows' length and stride, or None if texts are not cut into windows."""
        limit = self.info.max_length
        if self.method != "causal":
            return None
        if request.max_context:
            length = (self.start_id is not None) + request.max_context + 1
            if limit is None or length <= limit:
                return length, 1
        if request.stride is None or limit is None:
            return None
        return limit, max(limit // 2, 1) if request.stride == HALF_LIMIT else int(request.stride)


def plain_rules(settings: ModelSettings, info: ModelInfo, tokenizer: Tokenizer) -> Rules:
    method = _method(settings.method, info)
    start_id = _start_id(settings.bos, method, info, tokenizer)
    if start_id is not None and not has_embedding(start_id, info):
        raise PairscoreError(
            f"the weights of {info.name} have no embedding for the start token "
            f"{tokenizer.pieces()[start_id]!r}. Name the token that its texts began with in "
            "training by --bos, or pass --bos none"
        )
    return Rules(info, tokenizer, method, settings.separator, start_id, settings.bos != "auto")


def chat_rules(plain: Rules, bos: str) -> Rules:
    """Make the rules for `--chat`, which have a start token only if the template writes one."""
    name, template = plain.info.name, plain.tokenizer.chat_template
    if plain.method != "causal" or template is None:
        raise PairscoreError(f"--chat needs a causal LM with a chat template, and {name} is none")
    try:
        sample = template.prompt([{"role": "user", "content": "a"}])
    except TemplateRefusal as error:
        raise PairscoreError(f"the chat template of {name} fails: {error}") from None
    rules = replace(plain, tokenizer=plain.tokenizer.for_chat(), start_is_chosen=True)
    if bos == "auto" and not sample.startswith(plain.start_piece or ""):
        return replace(rules, start_id=None)
    return rules


def has_embedding(token: int, info: ModelInfo) -> bool:
    return info.vocabulary is None or token < info.vocabulary


def _kind(info: ModelInfo) -> str:
    return "a masked LM" if info.masked else "an encoder-decoder" if info.seq2seq else "a causal LM"


def _method(method: str, info: ModelInfo) -> str:
    own = _MASKED_METHODS if info.masked else ("seq2seq",) if info.seq2seq else ("causal",)
    if method != "auto" and method not in own:
        raise PairscoreError(f"{info.name} is {_kind(info)}, so method {method} does not apply")
    return own[0] if method == "auto" else method


def _start_id(bos: str, method: str, info: ModelInfo, tokenizer: Tokenizer) -> int | None:
    if method != "causal" and bos != "auto":
        raise PairscoreError(f"{info.name} is {_kind(info)}, which sets its own start token")
    if method != "causal" or bos == "none":
        return None
    if bos == "auto":
        return tokenizer.start_id
    if bos in (pieces := tokenizer.pieces()):
        return pieces.index(bos)
    ids = tokenizer.encode(pl.Series([bos]), spans=False).ids
    if len(ids) != 1 or ids[0] == tokenizer.unk_id:
        raise PairscoreError(f"the start token {bos!r} is not one token of {info.name}")
    return int(ids[0])
