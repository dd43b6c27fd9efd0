"""Lists of strings, also where JSON, Python, NumPy or R wrote them into a cell of text."""

import ast
import json
import re
import warnings

import polars as pl

STRINGS = pl.List(pl.String)
# A string that JSON allows, and that has no half of a surrogate pair.
JSON_STRING = (
    r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}'
    r'|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))*"'
)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_MISSING = r"null|None|nan|NaN|<NA>|NA_character_|NA"
_PIECE = rf"{_QUOTED}|{_MISSING}"
_ELEMENT = rf"(?:{_PIECE}|np\.str_\((?:{_QUOTED})\))"
_FORMS = (
    rf"\[\s*(?:{_ELEMENT}\s*,?\s*)*\]",  # NumPy writes no commas
    rf"\(\s*(?:{_ELEMENT}\s*,\s*)+{_ELEMENT}?\s*\)",  # without a comma, it is a quotation
    rf"(?:c|list)\(\s*(?:{_ELEMENT}\s*,?\s*)*\)",
    r"character\(0\)",
)
_OPENING = r"^\s*(?:\[|(?:c|list|character)?\()"
_LIST = rf"^\s*(?:{'|'.join(_FORMS)})\s*$"
_JSON_ELEMENT = rf"[ \t\r\n]*(?:{JSON_STRING}|null)[ \t\r\n]*"
_JSON_LIST = rf"^\[{_JSON_ELEMENT}(?:,{_JSON_ELEMENT})*\]$"


def is_list(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def as_lists(column: pl.Series) -> pl.Series:
    """Lists of strings, also where a program wrote them into a cell; null for other cells."""
    if is_list(column):
        return column
    lists = pl.Series(column.name, dtype=STRINGS).clear(len(column))
    if not column.str.contains(_OPENING).any():
        return lists
    is_json = column.str.contains(_JSON_LIST).fill_null(False)
    others = _only(column, ~is_json)
    printed = others.str.contains(_LIST).fill_null(False)
    escaped = others.str.contains("\\", literal=True).fill_null(False)
    for rows, read in (
        (is_json, _decode_json),
        (printed & ~escaped, _cut_at_quotes),
        (printed & escaped, _evaluate),
    ):
        if rows.any():
            lists = read(_only(column, rows)).zip_with(rows, lists)
    return lists.alias(column.name)


def _only(cells: pl.Series, chosen: pl.Series) -> pl.Series:
    return pl.select(pl.when(chosen).then(cells)).to_series()


def _cut_at_quotes(cells: pl.Series) -> pl.Series:
    piece = pl.element()
    quoted = piece.str.ends_with('"') | piece.str.ends_with("'")
    inside = pl.when(quoted).then(piece.str.slice(1).str.head(-1))
    return cells.str.extract_all(_PIECE).list.eval(inside)


def _decode_json(cells: pl.Series) -> pl.Series:
    return cells.str.json_decode(STRINGS)


def _evaluate(cells: pl.Series) -> pl.Series:
    """Python's escapes need Python, so each distinct cell is read once."""
    distinct = pl.DataFrame({"cell": cells.drop_nulls().unique()})
    with warnings.catch_warnings(action="ignore"):  # of escapes that mean nothing
        written = pl.Series([_as_json(cell) for cell in distinct["cell"]], dtype=pl.String)
    table = distinct.with_columns(pieces=_decode_json(written))
    return cells.to_frame("cell").join(table, "cell", "left", maintain_order="left")["pieces"]


def _as_json(cell: str) -> str | None:
    """One literal at a time, since Python would merge strings that have no comma between them."""
    try:
        literals = re.findall(_PIECE, cell)
        pieces = [ast.literal_eval(piece) if piece[0] in "\"'" else None for piece in literals]
        # Encoding fails where an escape has made half a surrogate pair.
        return json.dumps(pieces, ensure_ascii=False).encode().decode()
    except (ValueError, SyntaxError):
        return None
