"""Which of a table's columns hold the sentences, and reading cells as text or lists of text."""

import ast
import contextlib
import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.settings import Layout

STRINGS = pl.List(pl.String)
OPTIONAL = frozenset({"item", "condition", "context", "words"})
# Condition and column, for BLiMP, JBLiMP and the topicalization data.
_KNOWN_PAIRS = (
    {"good": "sentence_good", "bad": "sentence_bad"},
    {"good": "good_sentence", "bad": "bad_sentence"},
    {"TOP": "s_ha", "NOM": "s_ga"},
)
_ELEMENT = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|null|None"""
_LIST = re.compile(rf"\s*\[\s*(?:(?:{_ELEMENT})\s*+,?\s*+)*+\]\s*")


@dataclass(frozen=True)
class Columns:
    """The columns that play each part, under the table's own names."""

    variants: dict[str, str]  # condition -> column; empty for a long table
    text: str | None
    region_list: str | None
    region_columns: tuple[str, ...]
    item: str | None
    condition: str | None
    context: str | None
    words: str | None


def plain_name(name: str) -> str:
    """A header without the differences that people do not mean: case, width and stray spaces."""
    name = unicodedata.normalize("NFKC", name).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def header_score(names: Sequence[str], layout: Layout) -> int:
    """How many of these cells name a column that we know; 0 unless they name the sentences."""
    found = {plain_name(name) for name in names if len(name) < 200}
    groups = [{"text"}, {"sentence"}, {"regions"}, *(set(pair.values()) for pair in _KNOWN_PAIRS)]
    if asked := layout.variants + layout.regions:
        groups = [set(map(plain_name, asked))]
    if not any(map(found.issuperset, groups)):
        return 0
    return len(found & OPTIONAL.union(*groups))


def find_columns(names: Sequence[str], layout: Layout, source: str) -> Columns:
    """Match the table's headers to their parts, or say what is missing."""
    shown = ", ".join(repr(name[:40]) for name in names[:30]) or "none"

    def find(wanted: str) -> str | None:
        if wanted in names:
            return wanted
        found = [name for name in names if plain_name(name) == plain_name(wanted)]
        if len(found) > 1:
            raise PairscoreError(f"{source}: the columns {found} could each be {wanted!r}")
        return found[0] if found else None

    def require(wanted: tuple[str, ...], flag: str) -> tuple[str, ...]:
        found = [find(name) for name in wanted]
        if None in found:
            raise PairscoreError(
                f"{source} has no column {wanted[found.index(None)]!r}, which {flag} names. "
                f"Its columns: {shown}"
            )
        if len(set(found)) < len(found):
            raise PairscoreError(f"{flag} names a column twice: {','.join(wanted)}")
        return tuple(filter(None, found))

    if layout.regions and (layout.variants or layout.region_marker):
        other = "--variants" if layout.variants else "--region-marker"
        raise PairscoreError(f"--regions cannot be combined with {other}")
    if layout.region_marker is not None and not layout.region_marker.strip():
        raise PairscoreError("--region-marker cannot be blank; for words, use --level word")

    variants = {name: name for name in require(layout.variants, "--variants")}
    region_columns = require(layout.regions, "--regions")
    condition, text, region_list = find("condition"), None, None
    if len(variants) == 1 and condition:  # a long table whose text has another name
        text, variants = next(iter(variants)), {}
    elif not variants and not region_columns:
        text, region_list = find("text") or find("sentence"), find("regions")
        pairs = [pair for pair in _KNOWN_PAIRS if all(map(find, pair.values()))]
        if pairs and not (condition and (text or region_list)):
            variants = dict(zip(pairs[0], require(tuple(pairs[0].values()), ""), strict=True))
            text = region_list = None
        elif not text and not region_list:
            raise PairscoreError(
                f"{source} has no column 'text'. Its columns: {shown}. Name the sentence "
                "columns with --variants, or the region columns with --regions"
            )
    taken = {text, *variants.values(), *region_columns}

    def optional(wanted: str) -> str | None:
        name = find(wanted)
        return None if name in taken else name

    return Columns(
        variants=variants,
        text=text,
        region_list=region_list,
        region_columns=region_columns,
        item=optional("item"),
        condition=None if variants else optional("condition"),
        context=optional("context"),
        words=optional("words") if len(variants) < 2 else None,
    )


def is_list(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def as_text(column: pl.Series, source: str) -> pl.Series:
    """The column as String, or as a list of String if it holds lists."""
    if column.dtype.is_float():
        column = column.fill_nan(None)  # as pandas leaves an empty column
    with contextlib.suppress(pl.exceptions.PolarsError):
        if not isinstance(column.dtype, pl.Struct):
            return column.cast(STRINGS if is_list(column) else pl.String)
    raise PairscoreError(f"{source}: the column {column.name!r} holds {column.dtype}, not text")


def as_lists(column: pl.Series) -> pl.Series:
    """Lists of strings, also where JSON or Python wrote them into a cell; null for other cells."""
    if is_list(column):
        return column
    if not column.str.contains(r"^\s*\[").any():
        return pl.Series(column.name, dtype=STRINGS).extend_constant(None, len(column))
    return pl.Series(column.name, [_parse_list(cell) for cell in column], dtype=STRINGS)


def _parse_list(cell: str | None) -> list[str | None] | None:
    if cell is None or not _LIST.fullmatch(cell):
        return None
    try:
        try:
            pieces = json.loads(cell)
        except ValueError:
            # One literal at a time: NumPy writes no commas, and Python would merge the strings.
            with warnings.catch_warnings(action="ignore"):
                found = re.findall(_ELEMENT, cell)
                pieces = [None if piece == "null" else ast.literal_eval(piece) for piece in found]
        "".join(filter(None, pieces)).encode()  # an escape may have made half a surrogate pair
    except (ValueError, SyntaxError):
        return None
    return pieces
