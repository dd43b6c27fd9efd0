"""Sums token scores into sentences, regions, words or tokens, in float64."""

import math

import numpy as np
import polars as pl

from pairscore.engine.correction import corrected
from pairscore.engine.encode import Encoded
from pairscore.engine.predictors import distribution_columns, slor_columns, word_texts
from pairscore.engine.rules import Rules
from pairscore.engine.units import Division, describe, divide
from pairscore.models.base import Scores
from pairscore.settings import Request
from pairscore.tokens.frequencies import Frequencies


def result_rows(
    encoded: Encoded,
    scores: Scores,
    frequencies: Frequencies | None,
    request: Request,
    rules: Rules,
) -> pl.DataFrame:
    """Make a row for each unit of `request.level`, and one for each text that has no score."""
    unigram = None if frequencies is None else frequencies.of(word_texts(encoded))[0]
    logprob = _token_scores(encoded, scores, rules)
    return reduce_scores(encoded, logprob, scores, unigram, request, rules)


def sentence_scores(encoded: Encoded, scores: Scores, rules: Rules) -> pl.DataFrame:
    return sentence_sums(encoded, _token_scores(encoded, scores, rules))


def _token_scores(encoded: Encoded, scores: Scores, rules: Rules) -> np.ndarray:
    """Take the texts' token scores in float64, with the word correction if it was asked for."""
    logprob = scores.logprob[encoded.text.places].astype(np.float64)
    if scores.mass is None:
        return logprob
    return corrected(logprob, encoded.text, scores.mass, rules.spaced)


def reduce_scores(
    encoded: Encoded,
    logprob: np.ndarray,
    scores: Scores,
    unigram: np.ndarray | None,
    request: Request,
    rules: Rules,
) -> pl.DataFrame:
    """A row for each unit of `request.level`, and one for each text that has no score.

    `logprob` has a score for each of the texts' tokens, and `unigram` one for each of their words.
    """
    rows, level = encoded.rows, request.level
    division = divide(encoded, level)
    frame = _sums(encoded, division, logprob, level, rules.tokenizer.unk_id).with_columns(
        crosses_boundary=division.crosses_boundary,
        same_tokens=rows["same_tokens"][division.row_of],
    )
    if level != "sentence":
        in_bits = frame.select(surprisal=_bits("logprob"), mean_surprisal=_bits("mean_logprob"))
        frame = describe(encoded, division, level, rules).hstack(in_bits).hstack(frame)
    if request.truncate:
        frame = frame.with_columns(n_truncated=rows["n_truncated"][division.row_of])
    frame = frame.hstack(distribution_columns(encoded, division, scores, rules))
    if unigram is not None:
        frame = frame.hstack(slor_columns(encoded, division, level, frame["logprob"], unigram))
    frame = frame.select(rows["_row"][division.row_of], pl.all()).with_columns(status=pl.lit("ok"))

    failed = np.zeros(len(rows), bool)
    failed[division.row_of[division.unit_of[encoded.text.scored & ~np.isfinite(logprob)]]] = True
    failures = rows.filter(failed).select("_row")
    failures = failures.with_columns(status=pl.lit("the model gave no finite score"))
    scored = frame.filter(~failed[division.row_of])
    everything = pl.concat([scored, failures, encoded.refused], how="diagonal")
    return everything.sort("_row", maintain_order=True)


def sentence_sums(encoded: Encoded, logprob: np.ndarray) -> pl.DataFrame:
    """`_row`, `_item`, `logprob` and `n_tokens` of each text. A sum that is not finite is null."""
    text, n_rows = encoded.text, len(encoded.rows)
    row_of = text.rows()[text.scored]
    totals = np.bincount(row_of, logprob[text.scored], n_rows).astype(np.float64)
    return encoded.rows.select("_row", "_item").with_columns(
        logprob=pl.Series(np.where(np.isfinite(totals), totals, np.nan), nan_to_null=True),
        n_tokens=np.bincount(row_of, minlength=n_rows),
    )


def _sums(
    encoded: Encoded, division: Division, logprob: np.ndarray, level: str, unk_id: int | None
) -> pl.DataFrame:
    text = encoded.text
    n_unscored = division.count(~text.scored)
    n_scored = np.diff(division.token_bounds()) - n_unscored
    summed = np.where(text.scored, logprob, 0)
    totals = np.bincount(division.unit_of, summed, len(division)).astype(np.float64)
    # A unit with no token scores 0. A sentence or region skips its unscored tokens, unless it has
    # no others. A word needs all of its own.
    totals[(n_unscored > 0) & ((n_scored == 0) | (level == "word"))] = np.nan
    sums = pl.DataFrame({"logprob": pl.Series(totals, nan_to_null=True), "n_tokens": n_scored})
    return sums.with_columns(
        mean_logprob=pl.when(pl.col("n_tokens") > 0).then(pl.col("logprob") / pl.col("n_tokens")),
        n_unknown=division.count(text.ids == (-1 if unk_id is None else unk_id)),
    )


def _bits(nats: str) -> pl.Expr:
    return (0 - pl.col(nats)) / math.log(2)  # not `-`, which would turn 0 into -0
