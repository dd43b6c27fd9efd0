"""Decides which rows are not scored. The cause stands in the work column `_status`."""

import numpy as np
import polars as pl

from pairscore.engine.rules import Rules
from pairscore.settings import Request
from pairscore.stimuli.join import UNSPACED
from pairscore.stimuli.tidy import END_MARK


def refuse(work: pl.DataFrame, where: pl.Expr | np.ndarray, cause: pl.Expr | str) -> pl.DataFrame:
    """Give rows a cause, unless they have one."""
    if isinstance(where, np.ndarray):
        if not where.any():
            return work
        where = pl.lit(pl.Series(where))
    message = pl.lit(cause) if isinstance(cause, str) else cause
    return work.with_columns(pl.col("_status").fill_null(pl.when(where).then(message)))


def screen(work: pl.DataFrame, request: Request, rules: Rules) -> pl.DataFrame:
    """Refuse the rows that the request cannot apply to, whatever their tokens.

    A context that is only asked for its likeliest next tokens gets an empty `_text`.
    """
    text, has_messages = pl.col("_text"), pl.col("_messages").is_not_null()
    is_blank, is_bare = ~text.str.contains(r"[^\s\x1c-\x1f]"), pl.lit(False)
    if request.top_k and request.level == "sentence" and not rules.info.masked:
        is_bare = is_blank.fill_null(True) & pl.col("_context").is_not_null()
        work = work.with_columns(_text=pl.when(is_bare).then(pl.lit("")).otherwise(text))
    work = refuse(work, text.is_null(), "missing text")
    work = _without_end_marks(refuse(work, is_blank & ~is_bare, "empty text"), rules)
    if request.chat:
        no_turn = pl.col("_context").is_null() & ~has_messages
        work = refuse(work, no_turn, "no context, which --chat takes for the user's turn")
    else:
        work = refuse(work, has_messages, "its context is a list of messages, which needs --chat")
    if request.level == "region":
        work = refuse(work, pl.col("_region_starts").is_null(), "no regions")
    if request.word_correction:
        unspaced = text.str.contains(UNSPACED) & ~text.str.contains(r"\S\s+\S")
        work = refuse(work, unspaced, "the word correction is undefined for text without spaces")
    return work


def _without_end_marks(work: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Add `_body`, the text without a final `<eos>`, which stands for the model's end token."""
    text = pl.col("_text")
    if not (marked := work["_text"].str.contains(END_MARK) & ~work["_verbatim"]).any():
        return work.with_columns(_body=text)
    body = pl.when(marked).then(text.str.replace(rf"\s*{END_MARK}$", "")).otherwise(text)
    work = work.with_columns(_body=body)
    as_written = "pass --verbatim to score it as written"
    goes_on = pl.lit(marked) & pl.col("_body").str.contains(END_MARK)
    work = refuse(work, goes_on, f"its text goes on after <eos>: divide it there, or {as_written}")
    if rules.end_id is None and not rules.info.masked:  # a masked LM closes every text itself
        why = f"the model has no end token: remove the <eos>, or {as_written}"
        work = refuse(work, pl.lit(marked), why)
    return work
