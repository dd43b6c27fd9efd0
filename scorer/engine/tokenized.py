"""Tokenizes each row's prompt and text as one string, and finds where the text's tokens begin."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pairscore.engine.rules import Rules
from pairscore.plan.sequences import bounds_of
from pairscore.settings import Request
from pairscore.tokens import align, cloze
from pairscore.tokens.base import Tokens
from pairscore.tokens.characters import lengths_of
from pairscore.tokens.words import split_words


@dataclass(frozen=True)
class Tokenized:
    tokens: Tokens
    text_start: np.ndarray  # [rows]: where the text begins in the string, in code points
    n_prompt: np.ndarray  # [rows]: the leading tokens that are only read
    from_context: np.ndarray  # bool [rows]: the token after those begins in the context
    cores: np.ndarray | None  # token spans without outer spaces, where anything needs them
    groups: np.ndarray | None  # as `Sequences.groups`


def tokenize(rows: pl.DataFrame, request: Request, rules: Rules) -> Tokenized:
    """`rows` has `_prompt` and `_gap`, and for the cloze method `_slot`."""
    strings = rows.select(pl.concat_str("_prompt", "_gap", "_text")).to_series()
    prompt_end = lengths_of(rows["_prompt"])
    text_start = prompt_end + lengths_of(rows["_gap"])
    has_units = request.level != "sentence" or rows["_region_starts"].is_not_null().any()
    needs_cores = has_units or rules.method == "pll-word"

    groups = cores = None
    if rules.method == "cloze":
        slots = rows["_slot"].to_numpy() + text_start[:, None]
        tokens, in_slot = cloze.encode_around(rules.tokenizer, strings.to_list(), slots)
        groups = np.where(in_slot, 0, -1)
    else:
        tokens = rules.tokenizer.encode(strings, spans=needs_cores or bool(prompt_end.any()))
    n_prompt, from_context = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    if tokens.spans is not None:
        n_prompt, begins = align.context_tokens(tokens.spans, tokens.bounds, prompt_end, text_start)
        from_context = begins < lengths_of(rows["_prompt"].str.strip_chars_end())
        if needs_cores:
            cores = align.trim(tokens.spans, tokens.bounds, strings)
    if rules.method == "pll":
        groups = np.arange(len(tokens.ids))
    elif rules.method == "pll-word":
        assert cores is not None
        groups = _word_groups(rules, strings, tokens, cores)

    found = Tokenized(tokens, text_start, n_prompt, from_context, cores, groups)
    if request.eos:
        assert rules.tokenizer.eos_id is not None
        return _with_end_token(found, rules.tokenizer.eos_id, lengths_of(strings))
    return found


def _word_groups(rules: Rules, strings: pl.Series, tokens: Tokens, cores: np.ndarray) -> np.ndarray:
    """A number for each token, shared by the pieces of one word."""
    # The tokenizer's words end at punctuation, but take a whole Japanese clause for one.
    own_starts = rules.tokenizer.word_starts(strings, tokens)
    word = align.assign(cores, tokens.bounds, split_words(strings, None, "auto")).unit_of
    return np.cumsum(own_starts | (np.diff(word, prepend=-1) != 0))


def _with_end_token(found: Tokenized, eos_id: int, string_ends: np.ndarray) -> Tokenized:
    """Append it, with an empty span, to each text that has tokens and does not end with it."""
    tokens = found.tokens
    lacks_it = np.diff(tokens.bounds) > found.n_prompt
    lacks_it[lacks_it] = tokens.ids[tokens.bounds[1:][lacks_it] - 1] != eos_id
    places, empty_spans = tokens.bounds[1:][lacks_it], string_ends[lacks_it, None]

    def extended(spans: np.ndarray | None) -> np.ndarray | None:
        return None if spans is None else np.insert(spans, places, empty_spans, axis=0)

    tokens = replace(
        tokens,
        ids=np.insert(tokens.ids, places, eos_id),
        bounds=tokens.bounds + bounds_of(lacks_it),
        spans=extended(tokens.spans),
    )
    return replace(found, tokens=tokens, cores=extended(found.cores))
