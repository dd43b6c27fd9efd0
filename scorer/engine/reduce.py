"""Sums token scores into sentences, regions, words or tokens, in float64."""

import math

import numpy as np
import polars as pl

from pairscore.engine.correction import corrected
from pairscore.engine.encode import Encoded
from pairscore.engine.predictors import distribution_columns, frequency_columns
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
    rows, level = encoded.rows, request.level
    logprob, division = token_scores(encoded, scores, rules), divide(encoded, level)
    frame = _sums(encoded, division, logprob, level, rules.tokenizer.unk_id).with_columns(
        crosses_boundary=division.crosses_boundary,
        same_tokens=rows["same_tokens"][division.row_of],
    )
    if level == "sentence":
        frame = frame.insert_column(3, _bits("logprob").alias("surprisal"))
    else:
        described = describe(encoded, division, level, rules)
        # A unit whose neighbour's token swallowed its text has no score of its own.
        has_text = described[level].str.contains(r"\S")
        frame = frame.with_columns(frame["logprob"].set(has_text & (frame["n_tokens"] == 0), None))
        in_bits = frame.select(surprisal=_bits("logprob"), mean_surprisal=_bits("mean_logprob"))
        frame = described.hstack(in_bits).hstack(frame)
    if request.truncate:
        frame = frame.with_columns(n_truncated=rows["n_truncated"][division.row_of])
    frame = frame.hstack(distribution_columns(encoded, division, scores, rules))
    if frequencies is not None:
        frame = frame.hstack(
            frequency_columns(encoded, division, level, frame["logprob"], frequencies)
        )
    frame = frame.select(rows["_row"][division.row_of], pl.all()).with_columns(status=pl.lit("ok"))

    failed = np.zeros(len(rows), bool)
    failed[division.row_of[division.unit_of[encoded.text.scored & ~np.isfinite(logprob)]]] = True
    failures = rows.filter(failed).select("_row")
    failures = failures.with_columns(status=pl.lit("the model gave no finite score"))
    scored = frame.filter(~failed[division.row_of])
    everything = pl.concat([scored, failures, encoded.refused], how="diagonal")
    return everything.sort("_row", maintain_order=True)


def sentence_scores(encoded: Encoded, scores: Scores, rules: Rules) -> pl.DataFrame:
    """Give each text's `_row`, `_item`, `logprob` and `n_tokens`. A sum not finite is null."""
    logprob = token_scores(encoded, scores, rules)
    text, n_rows = encoded.text, len(encoded.rows)
    row_of = text.rows()[text.scored]
    totals = np.bincount(row_of, logprob[text.scored], n_rows).astype(np.float64)
    return encoded.rows.select("_row", "_item").with_columns(
        logprob=pl.Series(np.where(np.isfinite(totals), totals, np.nan), nan_to_null=True),
        n_tokens=np.bincount(row_of, minlength=n_rows),
    )


def token_scores(encoded: Encoded, scores: Scores, rules: Rules) -> np.ndarray:
    """Take the texts' token scores in float64, with the word correction if it was asked for."""
    logprob = scores.logprob[encoded.text.places].astype(np.float64)
    if scores.mass is None:
        return logprob
    return corrected(logprob, encoded.text, scores.mass, rules.spaced)


def _sums(
    encoded: Encoded, division: Division, logprob: np.ndarray, level: str, unk_id: int | None
) -> pl.DataFrame:
    text = encoded.text
    n_unscored = division.count(~text.scored)
    n_scored = np.diff(division.token_bounds()) - n_unscored
    summed = np.where(text.scored, logprob, 0)
    totals = np.bincount(division.unit_of, summed, len(division)).astype(np.float64)
    # A sentence or region skips its unscored tokens, unless it has no others. A word needs all.
    totals[(n_unscored > 0) & ((n_scored == 0) | (level == "word"))] = np.nan
    sums = pl.DataFrame({"logprob": pl.Series(totals, nan_to_null=True), "n_tokens": n_scored})
    return sums.with_columns(
        mean_logprob=pl.when(pl.col("n_tokens") > 0).then(pl.col("logprob") / pl.col("n_tokens")),
        n_unknown=division.count(
            (text.ids == (-1 if unk_id is None else unk_id)) & ~text.is_stand_in
        ),
    )


def _bits(nats: str) -> pl.Expr:
    return pl.when(pl.col(nats) == 0).then(0.0).otherwise(pl.col(nats) / -math.log(2))  # never -0
