"""Reads cells as their author meant them, or says why that is in doubt. `--verbatim` skips this."""

import polars as pl

from pairscore.io.values import is_list

END_MARK = "<(?:eos|EOS)>"
MASKS = r"\[MASK\]|<mask>"

_SPACES = " \t\xa0\u2002\u2003\u2009\u200a\u202f\u3000"  # line breaks are not among them
_SEPARATE_ACCENT = r"[\u0300-\u036f\u1160-\u11ff\u3099\u309a]"
_REWRITES = (
    (r"\r\n?", "\n"),
    (r"[\xad\u2060\ufeff]", ""),
    # These scripts divide their words by zero-width spaces.
    (r"(^|[^\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u200b])\u200b+", "${1}"),
    # A no-break space between words. French means those inside numbers and before punctuation.
    (r"\b\xa0(\p{L})", " ${1}"),
    (r"([\p{L},.;:!?)])\xa0\b", "${1} "),
)
_TO_REWRITE = rf"[\r\xa0\xad\u200b\u2060\ufeff]|{_SEPARATE_ACCENT}"

_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_LIST = (
    r"""^\s*(?:\[\s*(?:["'{\[]|np\.)(?s:.*)\]"""
    r"""|(?:c|list|array)\(\s*["'\[](?s:.*)\)|\(\s*["'].*["'],\s*["'].*["']\s*\))\s*$"""
)
_OBJECT = r"""^\s*\{\s*(?:["'](?s:.*))?\}\s*$"""
_BESIDE_BLANK = r"[^\p{L}\p{N}_]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]"
_BLANK = rf"{MASKS}|___|(?:^|{_BESIDE_BLANK})_+(?:$|{_BESIDE_BLANK})"
_AS_WRITTEN = "pass --verbatim to score it as written"
# Each pattern, with the status of a row that has it.
_DOUBTS = {
    _CONTROL: f"it has a control character: remove that, or {_AS_WRITTEN}",
    f"{_LIST}|{_OBJECT}": f"it looks like a list or an object: mend the cell, or {_AS_WRITTEN}",
}
_CONTEXT_DOUBTS = _DOUBTS | {
    END_MARK: f"its context has <eos>: write the model's own end token, or {_AS_WRITTEN}"
}
TEXT_DOUBTS = _DOUBTS | {
    _BLANK: f"its text has a blank: name the columns that fill it with --fill, or {_AS_WRITTEN}",
}

_SPREADSHEET_ERRORS = ["#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"]
_MISSING = [*_SPREADSHEET_ERRORS, "N/A", "NaN", "nan", "<NA>", "NULL"]
_VALUES = ["None", "null", "true", "false", "True", "False", "TRUE", "FALSE"]
# What programs write in place of a value, by the part that the cell plays.
PLACEHOLDERS = {"word": _SPREADSHEET_ERRORS, "text": _MISSING, "context": _MISSING + _VALUES}
PLACEHOLDER_STATUS = f"a cell looks like a missing value: empty it, or {_AS_WRITTEN}"


def without_na(cells: pl.Series) -> pl.Series:
    """Empty the cells that are just `NA`, as R writes a missing value."""
    if is_list(cells) or not (is_na := cells.str.contains(r"^\s*NA\s*$")).any():
        return cells
    return cells.set(is_na.fill_null(False), None)


def without_outer_spaces(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_SPACES)


def plain_characters(cells: pl.Series) -> pl.Series:
    """Undo what a word processor adds and nobody sees, in strings or in lists of them."""
    strings = cells.explode() if is_list(cells) else cells
    is_ascii = strings.str.len_bytes().equals(strings.str.len_chars())  # then the search is quick
    if not strings.str.contains("\r" if is_ascii else _TO_REWRITE).any():
        return cells
    text = pl.element() if is_list(cells) else pl.first()
    for pattern, replacement in _REWRITES:
        text = text.str.replace_all(pattern, replacement)
    text = pl.when(text.str.contains(_SEPARATE_ACCENT)).then(text.str.normalize()).otherwise(text)
    return cells.list.eval(text) if is_list(cells) else cells.to_frame().select(text).to_series()


def doubts(texts: pl.Series, patterns: dict[str, str]) -> pl.Series:
    """Give each text the status of the first pattern that it has, or null."""
    if not texts.str.contains("|".join(patterns)).any():  # one pass clears most blocks
        return texts.clear(len(texts))
    found = (pl.when(texts.str.contains(each)).then(pl.lit(why)) for each, why in patterns.items())
    return pl.select(pl.coalesce(found)).to_series()


def read_contexts(texts: pl.Series, separator: str | None) -> tuple[pl.Series, pl.Series]:
    """Tidy the cells of a context's column, and give a status to those in doubt."""
    status = texts.clear(len(texts))
    if texts.str.contains("|".join([_TO_REWRITE, *_CONTEXT_DOUBTS])).any():  # in one pass
        texts = plain_characters(texts)
        status = doubts(texts, _CONTEXT_DOUBTS)
    # Under an empty separator, the cells' own spaces are the only ones.
    return texts if separator == "" else without_outer_spaces(texts), status


def trim_texts(sentences: pl.DataFrame, separator: str | None) -> pl.DataFrame:
    """Drop the spaces at the ends of each `_text`, and move its regions to match.

    After a context, a line break stays. So does a space that an empty separator relies on.
    """
    texts = sentences["_text"]
    if not (texts.str.contains(r"^\s").any() or texts.str.contains(r"\s$").any()):
        return sentences
    after_context = texts if separator == "" else texts.str.strip_chars_start(_SPACES)
    opened = texts.str.strip_chars_start().zip_with(sentences["_context"].is_null(), after_context)
    trimmed = opened.str.strip_chars_end()
    dropped = (texts.str.len_chars() - opened.str.len_chars()).cast(pl.Int32)
    length = trimmed.str.len_chars().cast(pl.Int32)

    def moved(offsets: pl.Series) -> pl.Series:
        from_end = (offsets - dropped).list.eval(pl.element().clip(lower_bound=0)) - length
        return from_end.list.eval(pl.element().clip(upper_bound=0)) + length

    offsets = (moved(sentences[name]).alias(name) for name in ("_region_starts", "_region_ends"))
    return sentences.with_columns(*offsets, _text=trimmed)
