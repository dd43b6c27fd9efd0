"""Tokenizes each row's prompt and text as one string, and finds where the text's tokens begin."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pairscore.engine.rules import Rules
from pairscore.plan.sequences import bounds_of
from pairscore.settings import Request
from pairscore.tokens import align, cloze
from pairscore.tokens.base import Tokens
from pairscore.tokens.characters import Characters, lengths_of
from pairscore.tokens.words import UNSPACED_LETTER, split_words

END_MARK_LENGTH = len("<eos>")


@dataclass(frozen=True)
class Tokenized:
    tokens: Tokens
    text_start: np.ndarray  # [rows]: where the text begins in the string, in code points
    n_prompt: np.ndarray  # [rows]: the leading tokens that are only read
    from_context: np.ndarray  # bool [rows]: the token after those begins in the context
    has_end: np.ndarray  # bool [rows]: the last token is the end token
    cores: np.ndarray | None  # token spans without outer spaces, where anything needs them
    groups: np.ndarray | None  # as `Sequences.groups`


def tokenize(rows: pl.DataFrame, request: Request, rules: Rules) -> Tokenized:
    """Tokenize rows that have `_prompt`, `_gap` and `_body`, and for the cloze method `_slot`."""
    strings = rows.select(pl.concat_str("_prompt", "_gap", "_body")).to_series()
    prompt_end = lengths_of(rows["_prompt"])
    text_start = prompt_end + lengths_of(rows["_gap"])
    needs_cores = request.level != "sentence" or rules.method == "pll-word"

    groups = cores = None
    n_prompt, from_context = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    if rules.method == "seq2seq":
        tokens, n_prompt = _encode_apart(rows, text_start, rules)
    elif rules.method == "cloze":
        slots = rows["_slot"].to_numpy() + text_start[:, None]
        tokens, in_slot = cloze.encode_around(rules.tokenizer, strings.to_list(), slots)
        groups = np.where(in_slot, 0, -1)
    else:
        tokens = rules.tokenizer.encode(strings, spans=needs_cores or bool(prompt_end.any()))
    if tokens.spans is not None and rules.method != "seq2seq":
        n_prompt, begins = align.context_tokens(tokens.spans, tokens.bounds, prompt_end, text_start)
        from_context = begins < lengths_of(rows["_prompt"].str.strip_chars_end())
    if tokens.spans is not None and needs_cores:
        cores = align.trim(tokens.spans, tokens.bounds, strings)
    if rules.method in ("pll", "mntp"):
        groups = np.arange(len(tokens.ids))
    elif rules.method == "pll-word":
        assert cores is not None
        groups = _word_groups(rows, strings, text_start, tokens, cores, rules)

    no_end = np.zeros(len(rows), bool)
    found = Tokenized(tokens, text_start, n_prompt, from_context, no_end, cores, groups)
    return found if rules.info.masked else _with_last_tokens(found, rows, request.eos, rules)


def _encode_apart(
    rows: pl.DataFrame, text_start: np.ndarray, rules: Rules
) -> tuple[Tokens, np.ndarray]:
    """Tokenize each prompt and text as two strings, and count the prompts' tokens."""
    lead = rows["_gap"].set(rows["_prompt"] != "", "")  # only --leading-space is scored
    order = np.arange(2 * len(rows)).reshape(2, -1).T.ravel()
    parts = rules.tokenizer.encode(pl.concat([rows["_prompt"], lead + rows["_body"]])[order], True)
    assert parts.spans is not None
    counts = np.diff(parts.bounds)
    origins = np.stack([np.zeros_like(text_start), text_start - lengths_of(lead)], 1).ravel()
    spans = (parts.spans + origins.repeat(counts)[:, None]).astype(np.int32)
    unplaced = None if parts.unplaced is None else parts.unplaced[1::2]
    return Tokens(parts.ids, parts.bounds[::2].copy(), spans, unplaced), counts[::2]


def _word_groups(
    rows: pl.DataFrame,
    strings: pl.Series,
    text_start: np.ndarray,
    tokens: Tokens,
    cores: np.ndarray,
    rules: Rules,
) -> np.ndarray:
    """Give each token a number that the pieces of one word share."""
    row_of = np.repeat(np.arange(len(rows)), np.diff(tokens.bounds))
    words = split_words(rows["_text"], rows["_words"], "auto", rows["_context"])
    word = align.assign(cores - text_start[row_of, None], tokens.bounds, words).unit_of
    # The tokenizer's own words also end at punctuation.
    begins = rules.tokenizer.word_starts(strings, tokens)
    if strings.str.contains(UNSPACED_LETTER).any():
        around = (cores[:, :1] + np.array([-1, 1])).clip(0)  # a token's first character, and before
        pairs = Characters.of(strings).slices(row_of, around)
        # BERT takes each Chinese character for a word, and SentencePiece a whole clause.
        begins &= ~pairs.str.contains(r"\p{Han}{2}").to_numpy()
        # Where a text's words are not known, each token is one.
        unspaced = pairs.str.contains(UNSPACED_LETTER + "$").to_numpy()
        begins |= (word < 0) & unspaced & (np.diff(cores[:, 0], prepend=-1) != 0)
    return np.cumsum(begins | (np.diff(word, prepend=-1) != 0))


def _with_last_tokens(found: Tokenized, rows: pl.DataFrame, eos: bool, rules: Rules) -> Tokenized:
    """Append the end token where `--eos` or a final `<eos>` asks for it, unless it is there.

    A bare context gets a token too, which only holds the place of the next one.
    """
    tokens = found.tokens
    is_marked = (rows["_body"].str.len_bytes() < rows["_text"].str.len_bytes()).to_numpy()
    is_bare = (rows["_text"] == "").to_numpy()
    if not (eos or is_marked.any() or is_bare.any()):
        return found
    has_text = np.diff(tokens.bounds) > found.n_prompt
    has_end, ends_already = is_marked | (has_text & eos), has_text.copy()
    ends_already[has_text] = tokens.ids[tokens.bounds[1:][has_text] - 1] == rules.end_id
    added = (has_end & ~ends_already) | is_bare
    places = tokens.bounds[1:][added]
    body_end, end = (found.text_start + lengths_of(rows[name]) for name in ("_body", "_text"))

    def extended(spans: np.ndarray | None, starts: np.ndarray) -> np.ndarray | None:
        new = np.stack([starts, end], 1)[added]
        return None if spans is None else np.insert(spans, places, new, axis=0)

    tokens = replace(
        tokens,
        ids=np.insert(tokens.ids, places, rules.end_id or 0),
        bounds=tokens.bounds + bounds_of(added),
        spans=extended(tokens.spans, body_end),
    )
    cores = extended(found.cores, end - END_MARK_LENGTH * is_marked)
    return replace(found, tokens=tokens, has_end=has_end, cores=cores)
