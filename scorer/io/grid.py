"""What delimited text and workbooks share: finding the header, and rows of cells to a frame."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import polars as pl

from pairscore.io.chunk import check_width
from pairscore.settings import Layout
from pairscore.stimuli.columns import OPTIONAL, header_score, plain_name

HEAD_ROWS = 200  # the header must be among them
_DATUM = re.compile(r"\s*\d+\s*|.*[.。!?！？]\s*", re.DOTALL)  # a number or a sentence


def stimulus_header(rows: Sequence[Sequence[str]], layout: Layout) -> tuple[int, int] | None:
    """The place and score of the first row that names the sentences."""

    def score(place: int) -> int:
        found = header_score(rows[place], layout)
        return 0 if found and place and _is_data(rows[place], rows[place - 1], layout) else found

    for place in filter(score, range(len(rows))):
        # A title, or a group name above the real header, may itself be "Sentence".
        best = max(range(place, min(place + 4, len(rows))), key=score)
        return best, score(best)
    return None


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(row: Sequence[str], above: Sequence[str], layout: Layout) -> bool:
    """Whether a row with a cell such as "sentence" only continues the table above it."""
    others = set(row) - {*layout.variants, *layout.regions}
    return _filled(above) >= _filled(row) and any(map(_DATUM.fullmatch, others))


def header_at(rows: Sequence[Sequence[str]], place: int) -> list[str]:
    """The titles in a row. In a header of two rows, a name of ours may stand above a blank."""
    upper = rows[place - 1] if place and _filled(rows[place - 1]) > 1 else ()
    titles = list(rows[place])
    for column, name in enumerate(upper):
        if plain_name(name) in OPTIONAL and not "".join(titles[column : column + 1]).strip():
            titles += [""] * (column + 1 - len(titles))
            titles[column] = name
    return titles


def any_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The place of the first row that spans the table, as a title or a note does not."""
    filled = list(map(_filled, rows))
    if not any(filled):
        return None
    usual = Counter(filter(None, filled)).most_common(1)[0][0]
    for place, (row, count) in enumerate(zip(rows, filled, strict=True)):
        unnamed_index = count > 0 and not row[0].strip()  # as pandas and R write it
        if count and 3 * (count + unnamed_index) > 2 * usual:
            return place
    return None


def grid_frame(header: Sequence[str], rows: Sequence[Sequence[str]], name: str) -> pl.DataFrame:
    """String columns, null where a cell is empty. An unnamed column is kept unless empty."""
    columns: dict[str, pl.Series] = {}
    cells = list(zip_longest(*rows, fillvalue=""))
    for place, (title, values) in enumerate(zip_longest(header, cells), 1):
        title, values = (title or "").strip(), values or [""] * len(rows)
        if not title and not any(map(str.strip, values)):
            continue
        title = title or f"column_{place}"
        while title in columns:
            title += f"_{place}"
        check_width(len(columns) + 1, name)
        columns[title] = pl.Series(values, dtype=pl.String)
    every = pl.all()
    return pl.DataFrame(columns).select(pl.when(every != "").then(every).name.keep())
