"""What delimited text and workbooks share: finding the header, and rows of cells to a frame."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import polars as pl

from pairscore.columns import header_score
from pairscore.io.chunk import check_width
from pairscore.settings import Layout

HEAD_ROWS = 200  # the header must be among them


def stimulus_header(rows: Sequence[Sequence[str]], layout: Layout) -> tuple[int, int] | None:
    """The place and score of the first row that names the sentences."""
    for place, row in enumerate(rows):
        if header_score(row, layout):
            # A title, or a group name above the real header, may itself be "Sentence".
            scores = [header_score(near, layout) for near in rows[place : place + 4]]
            return place + scores.index(max(scores)), max(scores)
    return None


def any_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The place of the first row that spans the table, as a title or a note does not."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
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
