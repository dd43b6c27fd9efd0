"""From stimuli to the token sequences to score, and the cause for each row that has none."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from pairscore.models.base import Model
from pairscore.plan.sequences import Sequences, bounds_of, ranges
from pairscore.settings import Request
from pairscore.text import align, cloze
from pairscore.text.join import UNSPACED, separators
from pairscore.text.words import split_words
from pairscore.tokenizers.base import Tokens
from pairscore.tokenizers.hub import HubTokenizer


@dataclass(frozen=True)
class Rules:
    """How one model's text becomes sequences."""

    method: str
    separator: str | None
    start_id: int | None
    start_is_special: bool


@dataclass(frozen=True)
class Encoded:
    rows: pl.DataFrame  # the work rows that are scored, one for each sequence
    refused: pl.DataFrame  # `_row` and `status` of the others
    sequences: Sequences
    n_truncated: np.ndarray  # [rows]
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


def _truncation(rows: pl.DataFrame, excess: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Context tokens to drop: the most that any row of the item needs, and can afford."""
    needed = pl.Series(np.where(excess <= spare, excess.clip(0), 0))
    return np.minimum(rows.select(pl.lit(needed).max().over("_item")).to_series().to_numpy(), spare)


def _word_groups(model: Model, joined: pl.Series, tokens: Tokens, cores: np.ndarray) -> np.ndarray:
    """A number for each token, shared by the pieces of one word."""
    # The tokenizer's words end at punctuation, but take a whole Japanese clause for one.
    own = cast(HubTokenizer, model.tokenizer).word_numbers(joined.to_list())
    word, _, _ = align.assign(cores, tokens.bounds, split_words(joined, None, "auto"))
    return np.cumsum((np.diff(own, prepend=-1) != 0) | (np.diff(word, prepend=-1) != 0))


def encode(work: pl.DataFrame, request: Request, model: Model, rules: Rules) -> Encoded:
    work = _screen(work, request)
    rows = work.filter(pl.col("_status").is_null())
    context = rows["_context"].fill_null("")
    between = separators(context, rows["_text"], rules.separator)
    joined = context + between + rows["_text"]
    # A separator's trailing spaces are scored with the text, as a word's leading space is.
    context_end = (
        (context + between.str.strip_chars_end()).str.len_chars().to_numpy().astype(np.int64)
    )
    text_start = (
        (joined.str.len_chars() - rows["_text"].str.len_chars()).to_numpy().astype(np.int64)
    )
    divided = request.level != "sentence" or rows["_region_starts"].is_not_null().any()
    detailed = divided or rules.method == "pll-word"

    groups = cores = None
    if rules.method == "cloze":
        slots = cloze.find_slots(rows)
        rows = _refuse(rows, slots[:, 1] == 0, "no other variant of the item differs from it")
        tokenizer = cast(HubTokenizer, model.tokenizer)
        tokens, fills = cloze.encode_around(
            tokenizer, joined.to_list(), slots + text_start[:, None]
        )
        groups = np.where(fills, 0, -1)
    else:
        tokens = model.tokenizer.encode(joined.to_list(), spans=detailed or bool(text_start.any()))
    starts, lengths = tokens.bounds[:-1], np.diff(tokens.bounds)
    n_context = np.zeros(len(rows), np.int64)
    if tokens.spans is not None:
        n_context = align.context_tokens(tokens.spans, tokens.bounds, context_end, text_start)
        if detailed:
            cores = align.trim(tokens.spans, tokens.bounds, *align.blanks(joined))
            if rules.method == "pll-word":
                groups = _word_groups(model, joined, tokens, cores)
    if rules.method == "pll":
        groups = np.arange(len(tokens.ids))

    opens = int(rules.start_id is not None)
    skipped = np.zeros(len(rows), np.int64)
    if rules.start_is_special and len(tokens.ids):  # a start token that the user wrote is ours
        skipped += (lengths > 0) & (tokens.ids.take(starts, mode="clip") == rules.start_id)
        n_context = np.maximum(n_context, skipped)
    blind = int(not opens and not model.info.masked)  # the first token has nothing before it
    n_truncated, limit = np.zeros_like(skipped), model.info.max_length or 2**31
    if request.truncate:
        spare = (n_context - skipped - blind).clip(0)
        n_truncated = _truncation(rows, opens + lengths - skipped - limit, spare)
    skipped += n_truncated
    sizes = opens + lengths - skipped
    too_long = pl.format(
        "too long: {} tokens, and the model takes {}", pl.Series(sizes), pl.lit(limit)
    )
    rows = _refuse(rows, sizes > limit, too_long)
    rows = _refuse(rows, lengths <= np.maximum(n_context, blind), "no token to score")
    foreign = np.flatnonzero(tokens.ids >= (model.info.vocabulary or 2**31 - 1))
    has_foreign = np.diff(np.searchsorted(foreign, tokens.bounds)) > 0
    rows = _refuse(rows, has_foreign, "it has a token that the model's weights lack")
    words = None
    if request.level == "word":
        words = split_words(rows["_text"], rows["_words"], request.words)
        rows = _refuse(rows, np.diff(words.bounds) == 0, "its words do not spell its text")

    kept = np.flatnonzero(rows["_status"].is_null().to_numpy())
    if words is not None:
        counts = np.diff(words.bounds)[kept]
        words = align.Units(bounds_of(counts), words.spans[ranges(words.bounds[kept], counts)])
    bounds, n_text = bounds_of(sizes[kept]), (lengths - n_context)[kept]
    first = sizes[kept] - n_text
    # A start token takes the place before the row's first kept token.
    ids = tokens.ids.take(ranges((starts + skipped - opens)[kept], sizes[kept]), mode="clip")
    if rules.start_id is not None:
        ids[bounds[:-1]] = rules.start_id
    places, sources = (
        ranges(bounds[:-1] + first, n_text),
        ranges((starts + n_context)[kept], n_text),
    )
    text_bounds = bounds_of(n_text)
    scored, from_context = np.ones(len(places), bool), np.zeros(len(places), bool)
    scored[text_bounds[:-1]] = first >= blind
    masks = None
    if groups is not None:
        masks = np.full(len(ids), -1, np.int32)
        masks[places] = groups[sources]
        scored = masks[places] >= 0
    spans = None
    if tokens.spans is not None:
        solid = (context + between).str.strip_chars_end().str.len_chars().to_numpy()
        from_context[text_bounds[:-1]] = tokens.spans[sources[text_bounds[:-1]], 0] < solid[kept]
        if cores is not None:
            shift = np.repeat(text_start[kept], n_text)[:, None]
            spans, cores = ((array[sources] - shift).clip(0) for array in (tokens.spans, cores))
    refused = pl.concat([work, rows]).select("_row", status="_status").drop_nulls()
    sequences = Sequences(ids, bounds, first, masks)
    return Encoded(
        rows[kept],
        refused,
        sequences,
        n_truncated[kept],
        words,
        text_bounds,
        places,
        scored,
        from_context,
        spans,
        cores,
    )
