"""Finds the sentences whose score says more about their tokens than about the model.

Unknown tokens, a context that was cut, or a token across the tested span's edge can each decide a
comparison. `--keep` clears the work column of a reason, so that it finds nothing here.
"""

from collections.abc import Sequence

import polars as pl

from pairscore.stats.states import CROSSED, OK, TRUNCATED, UNKNOWN

_SENTENCE = ["_id", "_condition"]


def with_doubts(sentences: pl.DataFrame, rows: pl.DataFrame, by_region: bool) -> pl.DataFrame:
    """Add each sentence's `_doubt`, a state. Its `rows` say whether they are `_in` the span."""
    found = [
        doubted.select(*_SENTENCE, _doubt=state)
        for state, column, find in (
            (UNKNOWN, "_unknown", lambda: _unknown(rows, by_region)),
            (TRUNCATED, "_cut", lambda: _truncated(rows)),
            (CROSSED, "_crosses", lambda: _crossed(rows)),
        )
        if rows[column].sum() and (doubted := find()).height
    ]
    if not found:
        return sentences.with_columns(_doubt=OK)
    worst = pl.concat(found).group_by(_SENTENCE).max()
    joined = sentences.join(
        worst, on=_SENTENCE, how="left", nulls_equal=True, maintain_order="left"
    )
    return joined.with_columns(pl.col("_doubt").fill_null(OK))


def of_each_unit() -> pl.Expr:
    """Give the `_doubt` of a word or region that is used by itself."""
    unknown = pl.when(pl.col("_unknown") > 0).then(UNKNOWN).otherwise(OK)
    return pl.when("_crosses").then(CROSSED).otherwise(unknown)


def _unknown(rows: pl.DataFrame, by_region: bool) -> pl.DataFrame:
    """Find sentences with unknown tokens, unless those can lie in what their item's have in common.

    They can if every sentence has as many, none is in a tested region, and the tokens still differ.
    """
    unknown, place = pl.col("_unknown"), pl.col("_index")
    sentences = (
        rows.filter(unknown.sum().over("_id") > 0)
        .group_by(_SENTENCE)
        .agg(
            pl.col("_same", "_text").max(),
            count=unknown.filter(place <= place.filter("_in").max()).sum(),
            tested=unknown.filter("_in").sum() > 0,
        )
    )
    items = sentences.group_by("_id").agg(
        pl.col("_text").drop_nulls(),
        pl.col("count").max(),
        alike=(pl.len() > 1)
        & (pl.col("count").n_unique() == 1)
        & ~pl.col("_same").any()
        & ~(pl.col("tested").any() & by_region),
    )
    harmless = [
        item
        for item, texts, count in items.filter("alike").select("_id", "_text", "count").iter_rows()
        if not texts or count <= _characters_in_common(texts)
    ]
    return sentences.filter(pl.col("count") > 0, ~pl.col("_id").is_in(harmless))


def _common_start(texts: Sequence[str]) -> str:
    pairs = enumerate(zip(min(texts), max(texts), strict=False))
    return min(texts)[: next((place for place, (a, b) in pairs if a != b), None)]


def _characters_in_common(texts: Sequence[str]) -> int:
    """Count the characters with which the texts all begin or all end."""
    start = len(_common_start(texts))
    return start + len(_common_start([text[start:][::-1] for text in texts]))


def _truncated(rows: pl.DataFrame) -> pl.DataFrame:
    """Find the items whose contexts differ where they may have been cut.

    A word is at least one token. So the cut is harmless if the contexts begin with more words
    in common than tokens were cut.
    """
    cut = rows.filter(pl.col("_cut").max().over("_id") > 0)
    items = cut.group_by("_id").agg(pl.col("_context").fill_null("").unique(), pl.col("_cut").max())
    doubted = [
        item
        for item, contexts, tokens in items.iter_rows()
        if len(contexts) > 1 and len(_common_start(contexts).split()) <= tokens
    ]
    return cut.filter(pl.col("_id").is_in(doubted))


def _crossed(rows: pl.DataFrame) -> pl.DataFrame:
    """Find the sentences with a token across an edge of the span. One inside it does no harm.

    The scorer flags the words or regions on both sides of such a token, or the token itself.
    """
    is_token, flagged, inside = pl.col("_level") == "token", pl.col("_crosses"), pl.col("_in")
    filled = pl.col("_unit").str.strip_chars().ne_missing("") | is_token
    units = rows.filter(flagged.any().over(_SENTENCE), filled).sort("_index")
    next_flagged = flagged.shift(-1).over(_SENTENCE).fill_null(False)
    at_edge = inside != inside.shift(-1).over(_SENTENCE)
    follows_context = (pl.int_range(pl.len()).over(_SENTENCE) == 0) & (pl.col("_context") != "")
    into_context = follows_context & inside & (is_token | ~next_flagged)
    return units.filter(flagged, at_edge & (next_flagged | is_token) | into_context)
