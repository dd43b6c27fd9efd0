"""`--word-rows`: rows of single words become texts, and the texts' word scores go back to the rows.

Both functions take work rows that hold whole items, and leave other work than words as it is.
"""

import polars as pl

from pairscore.stimuli.join import join_texts

_TEXT_KEY = ("_item", "_condition")
# The same test of blankness as the one that divides a text into its given words.
_IS_WORD = pl.col("_text").str.contains(r"[^\s\x1c-\x1f]").fill_null(False)


def gather_texts(work: pl.DataFrame, separator: str | None) -> pl.DataFrame:
    """One work row for each text, under the `_row` of its first word.

    A fault in one row refuses the whole text, since every later word would have a wrong context.
    """
    if not work["_is_word"].any():
        return work
    two_contexts = pl.col("_context").drop_nulls().n_unique() > 1
    texts = (
        work.sort("_row")
        .group_by(_TEXT_KEY, maintain_order=True)
        .agg(
            pl.col("_row").first(),
            pl.col("_context", "_messages").drop_nulls().first(),
            _words=pl.col("_text").filter(_IS_WORD),
            _status=pl.coalesce(
                pl.col("_status").drop_nulls().first(),
                pl.when(two_contexts).then(pl.lit("the words of its text have different contexts")),
            ),
        )
    )
    texts = texts.with_columns(_text=join_texts(texts["_words"], separator))
    return pl.concat([work.clear(), texts], how="diagonal")


def spread_scores(work: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """One row of scores for each row of `work`, from the word scores of `gather_texts(work)`."""
    if not work["_is_word"].any():
        return scores
    words = work.sort("_row").select(
        "_row",
        "_text",
        _first_row=pl.col("_row").first().over(_TEXT_KEY),
        _place=pl.when(_IS_WORD).then(_IS_WORD.cast(pl.Int64).cum_sum().over(_TEXT_KEY) - 1),
    )
    scores = scores.rename({"_row": "_first_row"})
    scored = scores.with_columns(_place=pl.col("index").cast(pl.Int64))
    refused = scores.filter(pl.col("index").is_null()).select("_first_row", _refusal="status")
    return (
        words.join(scored, on=["_first_row", "_place"], how="left", maintain_order="left")
        .join(refused, on="_first_row", how="left", maintain_order="left")
        .with_columns(word="_text", status=pl.coalesce("status", "_refusal", pl.lit("empty word")))
        .select("_row", *scores.drop("_first_row").columns)
    )
