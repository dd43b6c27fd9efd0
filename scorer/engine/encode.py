"""From stimuli to the token sequences to score, and the cause for each row that has none."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.models.base import Model, ModelInfo
from pairscore.plan.sequences import Sequences, bounds_of, ranges
from pairscore.settings import Request
from pairscore.stimuli.join import UNSPACED, separators
from pairscore.tokens import align, cloze
from pairscore.tokens.base import Tokenizer, Tokens
from pairscore.tokens.words import split_words


@dataclass(frozen=True)
class Rules:
    """How one model's text becomes sequences."""

    method: str
    separator: str | None
    start_id: int | None
    start_is_special: bool


@dataclass(frozen=True)
class Encoded:
    rows: pl.DataFrame  # the work rows that are scored, one for each sequence, with `n_truncated`
    refused: pl.DataFrame  # `_row` and `status` of the others
    sequences: Sequences
    words: align.Units | None  # at word level
    # The rest describes the tokens of the texts, without contexts and start tokens.
    bounds: np.ndarray  # [rows + 1]
    places: np.ndarray  # [tokens]: where each lies in `sequences.ids`
    scored: np.ndarray  # bool [tokens]
    from_context: np.ndarray  # bool [tokens]: it begins in the context
    spans: np.ndarray | None  # [tokens, 2] in the row's text; None if nothing needs them
    cores: np.ndarray | None  # the same, without outer spaces


def _refuse(work: pl.DataFrame, where: pl.Expr | np.ndarray, cause: pl.Expr | str) -> pl.DataFrame:
    """Give rows a cause, unless they have one."""
    condition = pl.lit(pl.Series(where)) if isinstance(where, np.ndarray) else where
    message = pl.lit(cause) if isinstance(cause, str) else cause
    return work.with_columns(pl.col("_status").fill_null(pl.when(condition).then(message)))


def _screen(work: pl.DataFrame, request: Request) -> pl.DataFrame:
    text = pl.col("_text")
    work = _refuse(work, text.is_null(), "missing text")
    work = _refuse(work, ~text.str.contains(r"[^\s\x1c-\x1f]"), "empty text")
    if request.level == "region":
        work = _refuse(work, pl.col("_region_starts").is_null(), "no regions")
    if request.word_correction:
        unspaced = text.str.contains(UNSPACED) & ~text.str.contains(r"\S\s+\S")
        work = _refuse(work, unspaced, "the word correction is undefined for text without spaces")
    return work


@dataclass(frozen=True)
class _Tokenized:
    """Each row's context and text, tokenized as one string."""

    tokens: Tokens
    text_start: np.ndarray  # [rows], in code points
    n_context: np.ndarray  # [rows]: the leading tokens that are not scored
    from_context: np.ndarray  # bool [rows]: the first scored token begins in the context
    cores: np.ndarray | None  # token spans without outer spaces, where anything needs them
    groups: np.ndarray | None  # as `Sequences.groups`


def _length(strings: pl.Series) -> np.ndarray:
    return strings.str.len_chars().to_numpy().astype(np.int64)


def _word_groups(
    tokenizer: Tokenizer, joined: pl.Series, tokens: Tokens, cores: np.ndarray
) -> np.ndarray:
    """A number for each token, shared by the pieces of one word."""
    # The tokenizer's words end at punctuation, but take a whole Japanese clause for one.
    own = tokenizer.word_starts(joined, tokens)
    word, _, _ = align.assign(cores, tokens.bounds, split_words(joined, None, "auto"))
    return np.cumsum(own | (np.diff(word, prepend=-1) != 0))


def _tokenize(rows: pl.DataFrame, level: str, tokenizer: Tokenizer, rules: Rules) -> _Tokenized:
    context = rows["_context"].fill_null("")
    between = separators(context, rows["_text"], rules.separator)
    lead = context + between
    joined, text_start = lead + rows["_text"], _length(lead)
    divided = level != "sentence" or rows["_region_starts"].is_not_null().any()
    detailed = divided or rules.method == "pll-word"

    groups = cores = None
    if rules.method == "cloze":
        slots = rows["_slot"].to_numpy() + text_start[:, None]
        tokens, fills = cloze.encode_around(tokenizer, joined.to_list(), slots)
        groups = np.where(fills, 0, -1)
    else:
        tokens = tokenizer.encode(joined, spans=detailed or bool(text_start.any()))
    if rules.method == "pll":
        groups = np.arange(len(tokens.ids))
    n_context, from_context = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    if tokens.spans is not None:
        # A separator's trailing spaces are scored with the text, as a word's leading space is.
        context_end = _length(context) + _length(between.str.strip_chars_end())
        n_context, begins = align.context_tokens(
            tokens.spans, tokens.bounds, context_end, text_start
        )
        from_context = begins < _length(lead.str.strip_chars_end())
        if detailed:
            cores = align.trim(tokens.spans, tokens.bounds, *align.blanks(joined))
            if rules.method == "pll-word":
                groups = _word_groups(tokenizer, joined, tokens, cores)
    return _Tokenized(tokens, text_start, n_context, from_context, cores, groups)


def _truncation(items: pl.Series, excess: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Context tokens to drop: the most that any row of the item needs, and can afford."""
    needs = pl.DataFrame({"item": items, "cut": np.where(excess <= spare, excess.clip(0), 0)})
    return np.minimum(needs.select(pl.max("cut").over("item"))["cut"].to_numpy(), spare)


def _fit(
    rows: pl.DataFrame, found: _Tokenized, truncate: bool, info: ModelInfo, rules: Rules
) -> pl.DataFrame:
    """Add each sequence's `size`, its last `n_text` tokens and `n_truncated`, or refuse it."""
    tokens, opens = found.tokens, int(rules.start_id is not None)
    lengths, written = np.diff(tokens.bounds), np.zeros(len(rows), np.int64)
    if rules.start_is_special and len(tokens.ids):  # a start token that the user wrote is ours
        written += (lengths > 0) & (
            tokens.ids.take(tokens.bounds[:-1], mode="clip") == rules.start_id
        )
    n_text, sizes = lengths - np.maximum(found.n_context, written), opens + lengths - written
    blind = int(not opens and not info.masked)  # the first token has nothing before it
    cut, limit = np.zeros_like(sizes), info.max_length or 2**31
    if truncate:
        cut = _truncation(rows["_item"], sizes - limit, (sizes - n_text - opens - blind).clip(0))
    rows = rows.with_columns(size=sizes - cut, n_text=n_text, n_truncated=cut)
    too_long = pl.format("too long: {} tokens, and the model takes {}", "size", pl.lit(limit))
    rows = _refuse(rows, pl.col("size") > limit, too_long)
    rows = _refuse(rows, (n_text == 0) | (sizes <= blind), "no token to score")
    foreign = np.flatnonzero(tokens.ids >= (info.vocabulary or 2**31 - 1))
    has_foreign = np.diff(np.searchsorted(foreign, tokens.bounds)) > 0
    return _refuse(rows, has_foreign, "it has a token that the model's weights lack")


def encode(work: pl.DataFrame, request: Request, model: Model, rules: Rules) -> Encoded:
    work = _screen(work, request)
    rows, words = work.filter(pl.col("_status").is_null()), None
    if rules.method == "cloze":
        slots = cloze.find_slots(rows)
        rows = rows.with_columns(_slot=pl.Series(slots, dtype=pl.Array(pl.Int64, 2)))
        rows = _refuse(rows, slots[:, 1] == 0, "no other variant of the item differs from it")
    if request.level == "word":
        words = split_words(rows["_text"], rows["_words"], request.words)
        rows = _refuse(rows, np.diff(words.bounds) == 0, "its words do not spell its text")
    found = _tokenize(rows, request.level, model.tokenizer, rules)
    rows = _fit(rows, found, request.truncate, model.info, rules)
    refused = pl.concat([part.select("_row", status="_status") for part in (work, rows)])
    kept = np.flatnonzero(rows["_status"].is_null().to_numpy())

    # A sequence is the end of its row's tokens. A start token takes the place before them.
    tokens, rows, ends = found.tokens, rows[kept], found.tokens.bounds[kept + 1]
    sizes, n_text = rows["size"].to_numpy(), rows["n_text"].to_numpy()
    ids, bounds = tokens.ids.take(ranges(ends - sizes, sizes), mode="clip"), bounds_of(sizes)
    if rules.start_id is not None:
        ids[bounds[:-1]] = rules.start_id
    places, text_bounds = ranges(bounds[1:] - n_text, n_text), bounds_of(n_text)
    scored, from_context = np.ones(len(places), bool), np.zeros(len(places), bool)
    scored[text_bounds[:-1]] = sizes > n_text
    from_context[text_bounds[:-1]] = found.from_context[kept]
    groups = spans = cores = None
    if found.groups is not None:
        groups = np.full(len(ids), -1, np.int32)
        groups[places] = found.groups[ranges(ends - n_text, n_text)]
        scored = groups[places] >= 0
    if tokens.spans is not None and found.cores is not None:
        sources, shift = ranges(ends - n_text, n_text), found.text_start[kept].repeat(n_text)
        spans, cores = (
            (both[sources] - shift[:, None]).clip(0) for both in (tokens.spans, found.cores)
        )
    return Encoded(
        rows=rows,
        refused=refused.drop_nulls(),
        sequences=Sequences(ids, bounds, sizes - n_text, groups),
        words=words and words.select(kept),
        bounds=text_bounds,
        places=places,
        scored=scored,
        from_context=from_context,
        spans=spans,
        cores=cores,
    )
