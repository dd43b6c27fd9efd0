"""The joining rule: what goes between a context and its text, and between regions."""

import polars as pl

# Hangul is left out: Korean is written with spaces.
UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\x{3001}-\x{30FF}\x{3200}-\x{3257}\x{3280}-\x{33FF}\x{FF01}-\x{FF9F}\x{FFE0}-\x{FFE6}]"
)
# A point or comma before a digit opens a number. A quotation mark closes unless a word follows.
_CLOSING = (
    r"""[\p{Pe};:!?%…‥،؛؟।॥]|[.,](?:\D|$)|["'](?:[\s.,;:!?]|$)|\p{Pf}(?:\W|$)"""
    r"|(?:['’](?:s|t|d|m|re|ve|ll)|n['’]t)\b"  # English clitics
)


def separators(left: pl.Series, right: pl.Series, separator: str | None) -> pl.Series:
    """For each row, what goes between `left` and `right`: nothing if either is null or empty."""
    before, after = pl.col("left"), pl.col("right")
    bare = (before.str.len_bytes() == 0) | (after.str.len_bytes() == 0)
    if separator is None:
        bare |= (
            before.str.contains(rf"(?:\s|{UNSPACED})$")
            | after.str.contains(rf"^(?:\s|{UNSPACED}|{_CLOSING})")
            # Digits and ASCII punctuation belong to no script, so look past them: です! + 3月に
            | before.str.contains(rf"{UNSPACED}\P{{L}}*$")
            & after.str.contains(rf"^\P{{L}}*{UNSPACED}")
        )
    between = pl.lit(" " if separator is None else separator)
    chosen = pl.when(bare.fill_null(True)).then(pl.lit("")).otherwise(between)
    sides = pl.DataFrame({"left": left.cast(pl.String), "right": right.cast(pl.String)})
    return sides.with_columns(separator=chosen)["separator"]


def join_lists(lists: pl.Series, separator: str | None) -> pl.DataFrame:
    """Join each list of strings: `text`, and the `starts` and `ends` of its pieces in code points.

    An empty or null piece gets an empty span where the piece before it ends. A null or empty list
    gives a row of nulls.
    """
    rows = pl.DataFrame({"piece": lists}).with_row_index("row")
    piece = pl.col("piece")
    flat = rows.filter(piece.list.len() > 0).explode("piece").with_columns(piece.fill_null(""))
    filled = pl.when(piece != "")
    flat = flat.with_columns(
        previous=pl.when(filled.then("row").forward_fill().shift() == pl.col("row")).then(
            filled.then(piece).forward_fill().shift()
        )
    )
    between = separators(flat["previous"], flat["piece"], separator)
    size = piece.str.len_chars().cast(pl.Int64)
    joined = (
        flat.with_columns(text=between + piece)
        .with_columns(ends=pl.col("text").str.len_chars().cast(pl.Int64).cum_sum())
        .with_columns(starts=pl.col("ends") - size)
        # The running sum is taken over all rows at once; a row's first piece has no separator.
        .with_columns(
            origin=pl.when(pl.col("row").ne_missing(pl.col("row").shift()))
            .then("starts")
            .forward_fill()
        )
        .with_columns((pl.col("starts", "ends") - pl.col("origin")).cast(pl.Int32))
        .group_by("row", maintain_order=True)
        .agg("text", "starts", "ends")
        .with_columns(pl.col("text").list.join(""))
    )
    return rows.select("row").join(joined, on="row", how="left", maintain_order="left").drop("row")
