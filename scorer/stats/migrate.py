"""Works out, for the results of releases up to 0.2, the facts that the scorer now stores."""

from collections.abc import Sequence
from typing import Any

import polars as pl

_SENTENCE = ("model", "revision", "source_file", "item", "setting", "condition", "text")


def upgraded(frame: pl.DataFrame, level: str, provenance: dict[str, Any]) -> pl.DataFrame:
    """Add `item_named`, `n_words`, `margin` and a word's `region_name`, where they are missing."""
    columns, options = set(frame.columns), provenance.get("options") or {}
    ours = {"item", "logprob", "status"} <= columns and {"text", "word"} & columns
    if ours and "item_named" not in columns:
        frame = frame.with_columns(item_named=not _are_row_numbers(frame["item"], provenance))
    if "slor" in columns and "n_words" not in columns:
        frame = frame.with_columns(n_words=_word_counts(frame, level))
    if ours and {"arithmetic", "n_tokens", "model"} <= columns and "item_named" not in columns:
        frame = frame.with_columns(margin=_margins(frame, provenance))
    regions = options.get("regions")
    unplaced = level in ("word", "token") and "region_name" not in columns
    if unplaced and regions and {*regions, "start", "text"} <= columns:
        frame = frame.with_columns(region_name=_region_at_start(regions))
    return frame


def _are_row_numbers(items: pl.Series, provenance: dict[str, Any]) -> bool:
    """Recognise the scorer's own numbers: integers from 0, or any integers in a shard."""
    if items.dtype == pl.String and not provenance:  # a text file that lost its types
        items = items.cast(pl.Int64, strict=False)
    if not items.dtype.is_integer() or items.has_nulls():
        return False
    return items.min() == 0 or bool((provenance.get("options") or {}).get("shard"))


def _word_counts(frame: pl.DataFrame, level: str) -> pl.Expr:
    """Recover SLOR's divisor. Punctuation and empty regions have no SLOR, and count as 0 words."""
    logprob, unigram, slor = (
        pl.lit(frame.get_column(name, default=pl.Series([None]))).cast(pl.Float64, strict=False)
        for name in ("logprob", "unigram_logprob", "slor")
    )
    words = ((logprob - unigram) / slor).round().fill_nan(1)
    words = words if level == "region" else words.fill_null(1)
    wordless = pl.when((unigram == 0) | (logprob == 0)).then(0.0)
    return pl.when(slor.is_not_null()).then(words).otherwise(wordless)


def _margins(frame: pl.DataFrame, provenance: dict[str, Any]) -> pl.Expr:
    """Give each 16-bit row its model's recorded margin, times the root of its sentence's tokens."""
    recorded = []
    for model in provenance.get("models") or [provenance]:
        fast = model.get("fast") or {}
        shards = fast if isinstance(fast, list) else [fast]
        recorded.append(max(shard.get("margin") or 0.0 for shard in shards))
    # The models' rows come in the order of their records, unless some have been taken out.
    labels = frame.select(pl.col("^(model|revision)$")).with_row_index()
    first_row = pl.col("index").min().over(labels.columns[1:])
    places = labels.select(first_row.rank("dense") - 1).to_series()
    margin = pl.Series(recorded)[places] if places.n_unique() == len(recorded) else max(recorded)
    sentence = [name for name in _SENTENCE if name in frame.columns]
    tokens = pl.col("n_tokens").cast(pl.Float64, strict=False).sum().over(sentence)
    error = pl.lit(margin) * tokens.sqrt()
    return pl.when(pl.col("arithmetic") == "float32").then(0.0).otherwise(error)


def _region_at_start(columns: Sequence[str]) -> pl.Expr:
    """Find the column in which each word begins, where its text was joined from these columns."""

    def visible(text: pl.Expr) -> pl.Expr:  # joining adds nothing but white space
        return text.cast(pl.String).str.count_matches(r"\S").fill_null(0)

    before = visible(pl.col("text").str.slice(0, pl.col("start")))
    end, within = pl.lit(0), []
    for name in columns:
        end += visible(pl.col(name))
        within.append(pl.when(before < end).then(pl.lit(name)))
    return pl.when(end == visible(pl.col("text"))).then(pl.coalesce(within))
