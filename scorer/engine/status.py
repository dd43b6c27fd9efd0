"""Why a row is not scored. Its cause stands in the work column `_status`."""

import numpy as np
import polars as pl

from pairscore.settings import Request
from pairscore.stimuli.join import UNSPACED


def refuse(work: pl.DataFrame, where: pl.Expr | np.ndarray, cause: pl.Expr | str) -> pl.DataFrame:
    """Give rows a cause, unless they have one."""
    if isinstance(where, np.ndarray):
        if not where.any():
            return work
        where = pl.lit(pl.Series(where))
    message = pl.lit(cause) if isinstance(cause, str) else cause
    return work.with_columns(pl.col("_status").fill_null(pl.when(where).then(message)))


def screen(work: pl.DataFrame, request: Request) -> pl.DataFrame:
    """Refuse the rows that the request cannot apply to, whatever their tokens."""
    text, has_messages = pl.col("_text"), pl.col("_messages").is_not_null()
    work = refuse(work, text.is_null(), "missing text")
    work = refuse(work, ~text.str.contains(r"[^\s\x1c-\x1f]"), "empty text")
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
