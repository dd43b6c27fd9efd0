"""Decides what goes between a context and its text, and between regions."""

from dataclasses import dataclass

import numpy as np
import polars as pl

# Hangul is left out: Korean is written with spaces.
UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\x{3001}-\x{30FF}\x{3200}-\x{3257}\x{3280}-\x{33FF}\x{FF01}-\x{FF9F}\x{FFE0}-\x{FFE6}]"
)
# A point or comma before a digit opens a number. A quotation mark closes unless a word follows.
_CLOSING = (
    r"""[\p{Pe};:!?%…‥،؛؟।॥]|[.,](?:\D|$)|["'](?:[\s.,;:!?]|$)|\p{Pf}(?:\W|$)|“[.,;:!?]"""
    r"|(?:['’](?:s|t|d|m|re|ve|ll)|n['’]t)\b"  # English clitics
)
_OPENING = r"[\p{Ps}¿¡]|(?:^|[\s\p{Ps}])[«‹‘]"
_QUOTE = r'["„“”]'
# The words that French, Italian and Catalan elide. After others, as in boys', a space follows.
_ELIDED = (
    "[cdjlmnst]|(?:jus|lors|puis|quoi|quel|pres)?qu|(?:a|da|de|ne|su|co|que|be)ll"
    "|quest|sant|(?:ness|ciasc|alc|qualc)?un|buon|co[ms]|dov|anch|senz|tutt|mezz|quant|qualcos"
)
_CLOSED_QUOTATION = r"(?:^|\s)['‘]\w(?:[^'’]|['’]\w)*['’]$"  # rock 'n', or 'that is all'
# After these, a hyphen stands for a part that two compounds share: Warenankauf und -verkauf
_CONJUNCTION = r"\b(?:and|or|und|oder|sowie|en|of|och|og|eller|ja|tai|és|vagy)$"
_TURKISH_SUFFIX = (
    "y?[aeıiuü]|y?l[ae]|n?[dt][ae](?:n|ki)?|n?[ıiuü]n|n[aeıiuü]|l[ae]r\\w*|l[ıiuü]|[dt][ıiuü]r"
)
# How the left side ends and the right side begins, where it takes both to tell. A third pattern
# gives the left sides that are exceptions.
_BOUND_PAIRS: tuple[tuple[str, ...], ...] = (
    (rf"(?i)(?:^|[^\w'’])(?:{_ELIDED})['’]$", r"^\w", _CLOSED_QUOTATION),
    (r"\w$", r"^-\p{L}", _CONJUNCTION),  # dira-t-il
    (r"(?:\p{Lu}\w*|\d)$", rf"^['’](?:{_TURKISH_SUFFIX})(?:$|[^\w'’])"),  # after names only
    (r"(?:^|\D)\p{Sc}$", r"^\.?\d"),
    # Digits and ASCII punctuation belong to no script, so look past them: です! + 3月に
    (rf"{UNSPACED}\P{{L}}*$", rf"^\P{{L}}*{UNSPACED}"),
)
_PLAIN_END, _PLAIN_START = r"[a-zA-Z.,;:!?]$", r"^[a-zA-Z][a-zA-Z ]"


def separators(
    left: pl.Series, right: pl.Series, separator: str | None, in_quote: pl.Series | None = None
) -> pl.Series:
    """Give what goes between each `left` and `right`: nothing if either is null or empty.

    `in_quote` tells whether a quotation is open after `left`, if `left` alone does not show that.
    """
    before, after = left.cast(pl.String), right.cast(pl.String)
    bare = ((before == "") | (after == "")).fill_null(True)
    if separator is None and not bare.all():
        # Most joins are between plain words, and need no closer look.
        plain = before.str.contains(_PLAIN_END) & after.str.contains(_PLAIN_START)
        if len(rows := (~bare & ~plain).arg_true()):
            quoted = None if in_quote is None else in_quote[rows]
            bare = bare.scatter(rows, _touch(before[rows], after[rows], quoted))
    between = pl.lit(" " if separator is None else separator)
    return pl.select(separator=pl.when(bare).then(pl.lit("")).otherwise(between)).to_series()


def _touch(before: pl.Series, after: pl.Series, in_quote: pl.Series | None) -> pl.Series:
    """Tell where spelling puts no space between two strings."""
    touch = before.str.contains(rf"(?:\s|{UNSPACED}|{_OPENING})$")
    if touch.all():
        return touch
    closes = after.str.contains(rf"^(?:\s|{UNSPACED}|{_CLOSING})")
    # The same mark may open and close a quotation, so count those before it.
    is_lone_mark = after.is_in(['"', "“"])
    may_open = before.str.contains(r'(?:^|[\s\p{Ps}—–])["“]$')
    if is_lone_mark.any() or may_open.any():
        if in_quote is None:
            in_quote = before.str.count_matches(_QUOTE) % 2 == 1
        closes = in_quote.zip_with(is_lone_mark, closes)
        touch |= may_open & in_quote
    for ending, beginning, *exceptions in _BOUND_PAIRS:
        if (bound := after.str.contains(beginning)).any():
            bound &= before.str.contains(ending)
            for exception in exceptions if bound.any() else ():
                bound &= ~before.str.contains(exception)
            touch |= bound
    return touch | closes


def join_texts(lists: pl.Series, separator: str | None) -> pl.Series:
    """Join each list of strings. A null or empty list gives null."""
    pieces = _Pieces.of(lists, separator)
    return pieces.regrouped(pieces.with_separators).list.join("")


def join_lists(lists: pl.Series, separator: str | None) -> pl.DataFrame:
    """Join each list of strings: `text`, and the `starts` and `ends` of its pieces in code points.

    An empty or null piece gets an empty span where the piece before it ends. A null or empty list
    gives a row of nulls.
    """
    pieces = _Pieces.of(lists, separator)
    # One running sum over the pieces of all lists, less its value where each list begins.
    running = np.concatenate([[0], np.cumsum(_lengths(pieces.with_separators))])
    ends = running[1:] - running[pieces.bounds[:-1]].repeat(np.diff(pieces.bounds))
    starts = ends - _lengths(pieces.strings)
    return pl.DataFrame(
        {
            "text": pieces.regrouped(pieces.with_separators).list.join(""),
            "starts": pieces.regrouped(pl.Series(starts, dtype=pl.Int32)),
            "ends": pieces.regrouped(pl.Series(ends, dtype=pl.Int32)),
        }
    )


@dataclass(frozen=True)
class _Pieces:
    """The strings of all lists, one after another."""

    strings: pl.Series  # "" for null
    with_separators: pl.Series  # each string, after what joins it to the one before
    bounds: np.ndarray  # [lists + 1]: where each list begins

    @staticmethod
    def of(lists: pl.Series, separator: str | None) -> "_Pieces":
        counts = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
        bounds = np.concatenate([[0], np.cumsum(counts)])
        strings = lists.filter(pl.Series(counts > 0)).explode().fill_null("")
        # A string is joined to the last one before it in its list that is not empty.
        filled_places = np.where((strings != "").to_numpy(), np.arange(len(strings)), -1)
        previous = np.concatenate([[-1], np.maximum.accumulate(filled_places)])[:-1]
        in_list = pl.Series(previous >= bounds[:-1].repeat(counts))
        left = pl.select(pl.when(in_list).then(strings.gather(previous.clip(0)))).to_series()
        in_quote = None
        if separator is None and strings.str.contains(_QUOTE).any():
            marks = np.concatenate([[0], strings.str.count_matches(_QUOTE).cum_sum().to_numpy()])
            in_quote = pl.Series((marks[:-1] - marks[bounds[:-1]].repeat(counts)) % 2 == 1)
        return _Pieces(strings, separators(left, strings, separator, in_quote) + strings, bounds)

    def regrouped(self, values: pl.Series) -> pl.Series:
        """Put a value for each string into lists again. An empty list is null."""
        import pyarrow as pa  # late, so that a mistyped command is refused without it

        flat = values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
        # Through polars, because pyarrow imports pandas to convert NumPy's arrays.
        bounds, empty = pl.Series(self.bounds), pl.Series(np.diff(self.bounds) == 0)
        lists = pa.LargeListArray.from_arrays(bounds.to_arrow(), flat, mask=empty.to_arrow())
        return pl.Series(lists)


def _lengths(strings: pl.Series) -> np.ndarray:
    return strings.str.len_chars().to_numpy().astype(np.int64)
