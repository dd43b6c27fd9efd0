"""Joins rows of single words into texts, and gives the texts' word scores back to the rows.

Both functions take work rows that hold whole items, and leave other work than words as it is.
"""

import polars as pl

from pairscore.stimuli.join import join_texts
from pairscore.stimuli.tidy import plain_characters

_TEXT = ("_item", "_condition")  # what the rows of one text share
_ORDER = pl.coalesce("_position", "_row").alias("_order")
_SPACE = r"[\s\x1c-\x1f]"  # the same as where a text is divided into its given words
_SETTLE_ORDER = "name each word's place with --position, or pass --verbatim for the file's order"


def gather_texts(work: pl.DataFrame, separator: str | None) -> pl.DataFrame:
    """Make one work row for each text, under the `_row` of its first row.

    A fault in one row refuses the whole text, since every later word would have a wrong context.
    """
    if not work["_is_word"].any():
        return work
    two_contexts = pl.col("_context").drop_nulls().n_unique() > 1
    texts = (
        _distinct_rows(work)
        .group_by(_TEXT)
        .agg(
            pl.col("_row").min(),
            pl.col("_is_word", "_verbatim").first(),
            pl.col("_context", "_messages").drop_nulls().first(),
            _words=pl.col("_word").filter("_counts"),
            _status=pl.coalesce(
                pl.col("_status").drop_nulls().first(),
                pl.when(two_contexts).then(pl.lit("the words of its text have different contexts")),
                pl.when(pl.col("_position").count() > 0)
                .then(_fault_in_positions())
                .when(~pl.col("_verbatim").first())
                .then(_doubt_about_file_order()),
            ),
        )
        .sort("_row")
    )
    texts = texts.with_columns(_text=join_texts(texts["_words"], separator))
    return pl.concat([work.clear(), texts], how="diagonal")


def spread_scores(work: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Make a row of scores for each row of `work`, from those of `gather_texts(work)`."""
    if not work["_is_word"].any():
        return scores
    places = _distinct_rows(work).select(
        *_TEXT,
        "_order",
        "_text",
        _first_row=pl.col("_row").min().over(_TEXT),
        _index=pl.when(pl.col("_word").is_not_null()).then(
            pl.col("_counts").cast(pl.Int64).cum_sum().over(_TEXT) - 1
        ),
    )
    scores = scores.rename({"_row": "_first_row"})
    scored = scores.with_columns(_index=pl.col("index").cast(pl.Int64))
    refused = scores.filter(pl.col("index").is_null()).select("_first_row", _refusal="status")
    key = [*_TEXT, "_order", "_text"]
    by_place = (
        places.unique(key)
        .join(scored, on=["_first_row", "_index"], how="left")
        .join(refused, on="_first_row", how="left")
        .with_columns(word="_text", status=pl.coalesce("status", "_refusal", pl.lit("empty word")))
    )
    rows = work.select("_row", *_TEXT, _ORDER, "_text").sort("_row")
    spread = rows.join(by_place, on=key, how="left", nulls_equal=True, maintain_order="left")
    return spread.select("_row", *scores.drop("_first_row").columns)


def _distinct_rows(work: pl.DataFrame) -> pl.DataFrame:
    """Leave out the readers' copies, and put the rest in reading order.

    `_word` is the word as it is scored, or null. `_counts` marks one row for each place's word.
    """
    rows = (
        work.group_by(*_TEXT, _ORDER, "_text", "_context", "_status")
        .agg(pl.min("_row"), pl.first("_position", "_messages", "_is_word", "_verbatim"))
        .sort("_order", "_row")
    )
    words = rows["_text"]
    if not rows["_verbatim"].any():
        words = plain_characters(words).str.replace_all(f"^{_SPACE}+|{_SPACE}+$", "")
    is_word = ~words.str.contains(f"^{_SPACE}*$").fill_null(True)
    return rows.with_columns(
        _word=pl.when(is_word).then(words),
        _item_is_apart=_lie_apart().over("_item"),
    ).with_columns(_counts=is_word & pl.struct(*_TEXT, "_order", "_word").is_first_distinct())


def _fault_in_positions() -> pl.Expr:
    """Make the status of a text that has two words in one place, or none."""
    places, filled = pl.col("_position").drop_nulls(), pl.col("_position").filter("_counts")
    contested = filled.filter(filled.diff() == 0).first()
    before_gap = places.filter(places.diff(-1) < -1).first()
    two_words = pl.format(
        "its text has two words in one place: at {}. If these are several texts, name them with "
        "--item",
        contested,
    )
    gap = pl.format("its text lacks a word: no row has place {}", before_gap + 1)
    late_start = pl.format(
        "its text lacks a word: its first place is {}. If the places run on from text to text, "
        "pass --verbatim",
        places.min(),
    )
    starts_late = (places.min() > 1) & ~pl.col("_verbatim").first()
    return pl.coalesce(two_words, gap, pl.when(starts_late).then(late_start))


def _doubt_about_file_order() -> pl.Expr:
    """Make the status of a text without positions, whose rows are not plainly its words."""
    words = pl.col("_word").drop_nulls()
    # A string is made of copies of one part if it also lies inside itself doubled.
    spelled = (words + "\n").str.join("")
    doubled = spelled.str.slice(1) + spelled.str.head(-1)
    copies = doubled.str.contains(spelled, literal=True)
    each_word_repeats = words.rle().struct.field("len").min() > 1
    return (
        pl.when(_lie_apart() & pl.col("_item_is_apart").first())
        .then(pl.lit(f"the rows of its text lie apart: {_SETTLE_ORDER}"))
        .when((words.len() > 1) & (copies | each_word_repeats))
        .then(pl.lit(f"its text is made of copies: {_SETTLE_ORDER}"))
    )


def _lie_apart() -> pl.Expr:
    return pl.col("_row").max() - pl.col("_row").min() >= pl.len()
