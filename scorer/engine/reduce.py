"""Sums token scores into sentences, regions, words or tokens, in float64."""

import math

import numpy as np
import polars as pl
import pyarrow as pa

from pairscore.engine.encode import Encoded
from pairscore.models.base import Scores
from pairscore.plan.sequences import bounds_of
from pairscore.settings import Request
from pairscore.tokens.align import Units, assign


def _corrected(
    logprob: np.ndarray, encoded: Encoded, mass: np.ndarray, spaced: np.ndarray
) -> np.ndarray:
    """Move the probability that a word ends from the next word's first token to its own last.

    `mass` is the log mass after each token of what opens a word, and of what does not.
    """
    places, firsts, lasts = encoded.places, encoded.bounds[:-1], encoded.bounds[1:] - 1
    opens = spaced[encoded.sequences.ids[places]]
    closes = np.roll(opens, -1)
    closes[lasts] = True
    before = np.where(opens, mass[places - 1, 0], 0).astype(np.float64)
    before[firsts] = mass[places[firsts] - 1, (~opens[firsts]).astype(int)]
    return logprob - before + np.where(closes, mass[places, 0], 0)


def _regions(rows: pl.DataFrame) -> Units:
    counts = rows["_region_starts"].list.len().fill_null(0).to_numpy()
    sides = [
        rows[name].explode().drop_nulls().to_numpy() for name in ("_region_starts", "_region_ends")
    ]
    return Units(bounds_of(counts), np.stack(sides, 1))


def _same_tokens(encoded: Encoded) -> pl.Series:
    sequences = encoded.sequences
    buffers = [
        None,
        pa.py_buffer(sequences.bounds * sequences.ids.itemsize),
        pa.py_buffer(sequences.ids),
    ]
    ids = pl.Series(pa.Array.from_buffers(pa.large_binary(), len(sequences), buffers))
    return pl.DataFrame({"item": encoded.rows["_item"], "ids": ids}).is_duplicated()


def _sums(
    unit_of: np.ndarray, n: int, logprob: np.ndarray, scored: np.ndarray, unknown: np.ndarray
) -> pl.DataFrame:
    counts = np.bincount(unit_of[scored], minlength=n)
    totals = np.bincount(unit_of[scored], logprob[scored], minlength=n).astype(np.float64)
    # An empty unit scores 0, but one whose tokens are all unscored has no score.
    totals[(counts == 0) & (np.bincount(unit_of, minlength=n) > 0)] = np.nan
    sums = pl.DataFrame({"logprob": pl.Series(totals, nan_to_null=True), "n_tokens": counts})
    return sums.with_columns(
        mean_logprob=pl.when(pl.col("n_tokens") > 0).then(pl.col("logprob") / pl.col("n_tokens")),
        n_unknown=np.bincount(unit_of[unknown], minlength=n),
    )


def _describe(
    encoded: Encoded, level: str, units: Units, row_of: np.ndarray, pieces: pl.Series | None
) -> pl.DataFrame:
    """The columns that say which unit a row is."""
    rows, (start, end) = encoded.rows, units.spans.astype(np.int64).T
    index = np.arange(len(row_of)) - units.bounds[row_of]
    frame = pl.DataFrame({"index": index, "start": start, "end": end, level: rows["_text"][row_of]})
    frame = frame.with_columns(pl.col(level).str.slice("start", pl.col("end") - pl.col("start")))
    if level == "region":
        names = rows["_region_names"][row_of]
        return frame.with_columns(region_name=pl.lit(names).list.get("index", null_on_oob=True))
    if pieces is not None:
        ids = encoded.sequences.ids[encoded.places].astype(np.int64)
        return frame.with_columns(token_id=ids, piece=pieces[ids])
    return frame


def reduce_scores(
    encoded: Encoded,
    logprob: np.ndarray,
    request: Request,
    unk_id: int | None,
    pieces: pl.Series | None,
) -> pl.DataFrame:
    """One row for each unit of `request.level`, from a score for each of the texts' tokens."""
    rows, level, crosses = encoded.rows, request.level, encoded.from_context
    row_of = np.repeat(np.arange(len(rows)), np.diff(encoded.bounds))
    broken = np.bincount(row_of[encoded.scored & ~np.isfinite(logprob)], minlength=len(rows)) > 0
    units, unit_of = Units(np.arange(len(rows) + 1), np.empty((0, 2))), row_of
    crossed = np.zeros(len(rows), bool)
    if encoded.cores is not None and encoded.spans is not None:
        parts = encoded.words or _regions(rows)
        part_of, over_parts, touched = assign(encoded.cores, encoded.bounds, parts)
        crosses = crosses | over_parts
        if level == "token":
            units, unit_of = Units(encoded.bounds, encoded.spans), np.arange(len(row_of))
            crossed = np.zeros(len(row_of), bool)
        elif level != "sentence":
            units, unit_of, crossed = parts, part_of, touched
    crossed[unit_of[crosses]] = True
    owner = np.repeat(np.arange(len(rows)), np.diff(units.bounds))
    unknown = encoded.sequences.ids[encoded.places] == unk_id
    frame = _sums(unit_of, len(owner), logprob, encoded.scored, unknown).with_columns(
        crosses_boundary=crossed, same_tokens=_same_tokens(encoded)[owner]
    )
    if level != "sentence":
        bits = (0 - pl.col("logprob", "mean_logprob")) / math.log(2)
        surprisal = frame.select(bits.name.keep()).rename(
            lambda name: name.replace("logprob", "surprisal")
        )
        frame = _describe(encoded, level, units, owner, pieces).hstack(surprisal).hstack(frame)
    if request.truncate:
        frame = frame.with_columns(n_truncated=rows["n_truncated"][owner])
    frame = frame.select(rows["_row"][owner], pl.all()).with_columns(status=pl.lit("ok"))
    failed = (
        rows.filter(broken)
        .select("_row")
        .with_columns(status=pl.lit("the model gave no finite score"))
    )
    everything = pl.concat([frame.filter(~broken[owner]), failed, encoded.refused], how="diagonal")
    return everything.sort("_row", maintain_order=True)


def text_scores(encoded: Encoded, scores: Scores, spaced: np.ndarray | None) -> np.ndarray:
    """The float64 scores of the texts' tokens, corrected if the model gave the masses for it."""
    logprob = scores.logprob[encoded.places].astype(np.float64)
    if scores.mass is None or spaced is None:
        return logprob
    return _corrected(logprob, encoded, scores.mass, spaced)
