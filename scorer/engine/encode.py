"""Turns work into the token sequences to score, and gives the cause for each row without one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.engine.prompts import with_prompts
from pairscore.engine.rules import Rules
from pairscore.engine.status import refuse, screen
from pairscore.engine.tokenized import END_MARK_LENGTH, Tokenized, tokenize
from pairscore.engine.windows import Windows
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.settings import Request
from pairscore.tokens import cloze
from pairscore.tokens.align import Units
from pairscore.tokens.characters import lengths_of
from pairscore.tokens.words import split_words

_WORDS_UNKNOWN = (
    "its words are not marked: put spaces between them, give a column 'words', or pass --words"
)


@dataclass(frozen=True)
class TextTokens:
    """The tokens of the texts, without prompts and start tokens. Each array is [tokens]."""

    bounds: np.ndarray  # [rows + 1]
    ids: np.ndarray
    places: np.ndarray  # where each lies in the `Scores` of the chunk
    scored: np.ndarray  # not a token with nothing before it, nor one outside a cloze's slot
    from_context: np.ndarray  # it begins in the context
    is_end: np.ndarray  # it is the end token that closes its text
    is_stand_in: np.ndarray  # it only holds the place of the token after a bare context
    spans: np.ndarray | None  # [tokens, 2] in the row's text; None if nothing needs them
    cores: np.ndarray | None  # the same, without outer spaces

    def rows(self) -> np.ndarray:
        """Give each token's row."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


@dataclass(frozen=True)
class Encoded:
    rows: pl.DataFrame  # the work rows that are scored, with `n_truncated` and `same_tokens`
    refused: pl.DataFrame  # `_row` and `status` of the others
    text: TextTokens
    words: Units | None  # where the request needs them
    whole: Windows  # one for each row, before any stride
    # What the model reads. There is one part, unless a small stride makes too many tokens for one
    # plan. The chunk's `Scores` then hold only the `tails` of the windows.
    parts: list[Windows]
    sequences: Sequences  # of the first part


def encode(work: pl.DataFrame, request: Request, rules: Rules) -> Encoded:
    work = screen(work, request, rules)
    rows = with_prompts(work.filter(pl.col("_status").is_null()), request, rules)
    if rules.method == "cloze":
        slots = cloze.find_slots(rows.with_columns(_text="_body"))
        rows = rows.with_columns(_slot=pl.Series(slots, dtype=pl.Array(pl.Int64, 2)))
        rows = refuse(rows, slots[:, 1] == 0, "no other variant of the item differs from it")
    words = None
    if request.level == "word" or request.frequencies:
        words = split_words(rows["_text"], rows["_words"], request.words, rows["_context"])
        words = _with_whole_end_marks(words, rows)
        misspelled = pl.when(pl.col("_words").is_not_null()).then(
            pl.lit("its words do not spell its text")
        )
        no_words = (np.diff(words.bounds) == 0) & (rows["_text"] != "").to_numpy()
        rows = refuse(rows, no_words, misspelled.otherwise(pl.lit(_WORDS_UNKNOWN)))
    found = tokenize(rows, request, rules)
    whole, n_truncated = _whole_windows(found, rows["_item"], request.truncate, rules)
    strides = rules.windows(request)
    rows = _refuse_unfit(rows.with_columns(n_truncated=n_truncated), found, whole, strides, rules)

    refused = pl.concat([part.select("_row", status="_status") for part in (work, rows)])
    is_kept = rows["_status"].is_null()
    kept = np.flatnonzero(is_kept.to_numpy())
    rows, whole = rows.filter(is_kept), whole.select(kept)
    same_tokens = pl.DataFrame({"item": rows["_item"], "ids": whole.hashes()}).is_duplicated()
    windows = whole.strided(*strides) if strides else whole
    parts = windows.parts()
    places = (windows if len(parts) == 1 else windows.tails()).text_places()
    return Encoded(
        rows=rows.with_columns(same_tokens=same_tokens),
        refused=refused.drop_nulls(),
        text=_text_tokens(found, kept, whole, places, rules, (rows["_text"] == "").to_numpy()),
        words=None if words is None else words.select(kept),
        whole=whole,
        parts=parts,
        sequences=parts[0].sequences(),
    )


def _with_whole_end_marks(words: Units, rows: pl.DataFrame) -> Units:
    """Join the words into which a dictionary has cut a final `<eos>`."""
    is_marked = (rows["_body"] != rows["_text"]).to_numpy()
    if not is_marked.any():
        return words
    ends, row_of = lengths_of(rows["_text"]), words.rows()
    mark_starts = (ends - is_marked * END_MARK_LENGTH)[row_of]
    spans, kept = words.spans.copy(), words.spans[:, 0] <= mark_starts
    spans[:, 1] = np.where(spans[:, 1] > mark_starts, ends[row_of], spans[:, 1])
    return Units(bounds_of(np.bincount(row_of[kept], minlength=len(rows))), spans[kept])


def _whole_windows(
    found: Tokenized, items: pl.Series, truncate: bool, rules: Rules
) -> tuple[Windows, np.ndarray]:
    """Make a window for each row, and count the tokens of its context that it leaves out."""
    tokens = found.tokens
    sizes = np.diff(tokens.bounds)
    n_text = sizes - found.n_prompt
    if rules.start_is_special and len(tokens.ids):  # the user may have written it, and we add ours
        first_ids = tokens.ids.take(tokens.bounds[:-1], mode="clip")
        sizes = sizes - ((sizes > 0) & (first_ids == rules.start_id))
        n_text = np.minimum(n_text, sizes)
    n_truncated = np.zeros_like(sizes)
    if truncate and rules.info.max_length is not None:
        excess = sizes + (rules.start_id is not None) - rules.info.max_length
        # With no start token, a token of the context must stay to predict the text's first.
        spare = (sizes - n_text - _first_is_unscored(rules)).clip(0)
        n_truncated = _truncation(items, excess, spare)
    stops, sizes = tokens.bounds[1:], sizes - n_truncated
    return Windows(tokens.ids, found.groups, rules.start_id, stops, sizes, n_text), n_truncated


def _first_is_unscored(rules: Rules) -> bool:
    """Tell whether a sequence's first token has nothing to be predicted from."""
    return rules.start_id is None and rules.method == "causal"


def _truncation(items: pl.Series, excess: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Count the context tokens to drop: the most that any row of the item needs, and can afford."""
    needs = pl.DataFrame({"item": items, "cut": np.where(excess <= spare, excess.clip(0), 0)})
    return np.minimum(needs.select(pl.max("cut").over("item"))["cut"].to_numpy(), spare)


def _refuse_unfit(
    rows: pl.DataFrame,
    found: Tokenized,
    whole: Windows,
    strides: tuple[int, int] | None,
    rules: Rules,
) -> pl.DataFrame:
    """Refuse the rows whose tokens the model cannot score."""
    tokens, info = found.tokens, rules.info
    if tokens.unplaced is not None:
        rows = refuse(rows, tokens.unplaced, "its tokens cannot be found in its text")
    if strides is None and info.max_length is not None:
        lengths, limit = pl.lit(pl.Series(whole.lengths)), pl.lit(info.max_length)
        too_long = pl.format("too long: {} tokens, and the model takes {}", lengths, limit)
        rows = refuse(rows, whole.lengths > info.max_length, too_long)
    nothing_scored = (whole.n_text == 0) | (whole.lengths <= _first_is_unscored(rules))
    rows = refuse(rows, nothing_scored, "no token to score")
    if info.vocabulary is not None:
        foreign = np.flatnonzero(tokens.ids >= info.vocabulary)
        has_foreign = np.diff(np.searchsorted(foreign, tokens.bounds)) > 0
        rows = refuse(rows, has_foreign, "it has a token that the model's weights lack")
    return rows


def _text_tokens(
    found: Tokenized,
    kept: np.ndarray,
    whole: Windows,
    places: np.ndarray,
    rules: Rules,
    is_bare: np.ndarray,
) -> TextTokens:
    sources, bounds = whole.text_sources(), bounds_of(whole.n_text)
    if found.groups is not None:
        scored = found.groups[sources] >= 0
    else:
        scored = np.ones(len(sources), bool)
        scored[bounds[:-1]] = (whole.lengths > whole.n_text) | (not _first_is_unscored(rules))
    from_context = np.zeros(len(sources), bool)
    from_context[bounds[:-1]] = found.from_context[kept]
    is_end, is_stand_in = np.zeros((2, len(sources)), bool)
    is_end[bounds[1:] - 1], is_stand_in[bounds[1:] - 1] = found.has_end[kept], is_bare
    scored &= ~is_stand_in
    spans = cores = None
    if found.tokens.spans is not None and found.cores is not None:
        text_starts = found.text_start[kept].repeat(whole.n_text)[:, None]
        spans = (found.tokens.spans.take(sources, axis=0) - text_starts).clip(0)
        cores = (found.cores.take(sources, axis=0) - text_starts).clip(0)
    ids = whole.ids[sources]
    return TextTokens(bounds, ids, places, scored, from_context, is_end, is_stand_in, spans, cores)
