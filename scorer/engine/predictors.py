"""Makes the columns that options add beside a unit's score: entropy, rank, top tokens and SLOR."""

import math

import numpy as np
import polars as pl

from pairscore.engine.encode import Encoded
from pairscore.engine.rules import Rules
from pairscore.engine.units import Division
from pairscore.models.base import Scores
from pairscore.stimuli.tidy import END_MARK
from pairscore.tokens.align import assign
from pairscore.tokens.characters import Characters
from pairscore.tokens.frequencies import Frequencies


def distribution_columns(
    encoded: Encoded, division: Division, scores: Scores, rules: Rules
) -> list[pl.Series]:
    """Give what `scores` has of the distribution that predicts each unit's first token.

    A unit with no token, or whose first is not scored, gets nulls.
    """
    if scores.entropy is None and scores.rank is None and scores.top_ids is None:
        return []
    text, bounds = encoded.text, division.token_bounds()
    known = np.diff(bounds) > 0
    known[known] = (text.scored | text.is_stand_in)[bounds[:-1][known]]
    firsts = bounds[:-1][known]
    places = text.places[firsts]
    columns = []
    if scores.entropy is not None:
        columns.append(pl.Series("entropy", scores.entropy[places].astype(float) / math.log(2)))
    if scores.rank is not None:
        ranks = pl.Series("rank", scores.rank[places].astype(np.int64))
        columns.append(ranks.set(pl.Series(text.is_stand_in[firsts]), None))
    if scores.top_ids is not None and scores.top_logprobs is not None:
        ids, logprobs = scores.top_ids[places], scores.top_logprobs[places].astype(np.float64)
        # A head may have more rows than the tokenizer has pieces. Those get a null piece.
        pieces = rules.pieces
        named = pieces.extend_constant(None, 1)[np.minimum(ids, len(pieces)).ravel()]
        columns.append(_lists("top_pieces", named, ids.shape[1]))
        columns.append(_lists("top_logprobs", pl.Series(logprobs.ravel()), ids.shape[1]))
    sources = pl.Series(np.cumsum(known) - 1).set(pl.Series(~known), None)
    return [column.gather(sources) for column in columns]


def _lists(name: str, flat: pl.Series, width: int) -> pl.Series:
    return flat.reshape((len(flat) // width, width)).arr.to_list().alias(name)


def frequency_columns(
    encoded: Encoded, division: Division, level: str, logprob: pl.Series, frequencies: Frequencies
) -> list[pl.Series]:
    """Sum the unigram log probabilities of each unit's words, and compute its SLOR."""
    words, rows = encoded.words, encoded.rows
    assert words is not None
    spelled = Characters.of(rows["_text"]).slices(words.rows(), words.spans)
    if (rows["_body"] != rows["_text"]).any():
        spelled = spelled.str.replace(f"{END_MARK}$", "")
    unigram, unseen = frequencies.of(spelled)
    if level == "sentence":
        unit_of, is_empty = words.rows(), np.zeros(len(division), bool)
    else:
        unit_of = assign(words.spans, words.bounds, division.units).unit_of
        is_empty = division.units.spans[:, 0] == division.units.spans[:, 1]
    counted, size = ~np.isnan(unigram), len(division)
    n_words = np.bincount(unit_of[counted], minlength=size)
    totals = np.bincount(unit_of[counted], unigram[counted], size).astype(np.float64)
    # A sum that skips a token is not the probability of all the words.
    undefined = (n_words == 0) | (division.count(~encoded.text.scored) > 0)
    slor = ((logprob - pl.Series(totals)) / pl.Series(n_words)).set(pl.Series(undefined), None)
    return [
        pl.Series("unigram_logprob", totals).set(pl.Series((n_words == 0) & ~is_empty), None),
        slor.alias("slor"),
        pl.Series("n_words", n_words),
        pl.Series("n_unseen", np.bincount(unit_of[unseen], minlength=size)),
    ]
