"""Cells of text to a frame, for delimited text and workbooks."""

from collections.abc import Sequence
from itertools import zip_longest

import polars as pl

from pairscore.io.block import check_width

BLANK = r"^[\s\x1c-\x1f]*$"  # what Python's `strip` would leave nothing of


def grid_frame(header: Sequence[str], rows: Sequence[Sequence[str]], name: str) -> pl.DataFrame:
    """String columns, null where a cell is empty."""
    filled = list(zip_longest(*rows, fillvalue=""))
    filled += [("",) * len(rows)] * (len(header) - len(filled))
    frame = pl.DataFrame(
        {str(place): pl.Series(cells, dtype=pl.String) for place, cells in enumerate(filled)}
    )
    frame = frame.select(pl.when(pl.all() != "").then(pl.all()).name.keep())
    return titled(header, frame.get_columns(), name)


def titled(header: Sequence[str], columns: Sequence[pl.Series], name: str) -> pl.DataFrame:
    """The columns under distinct titles. One without a title is kept unless it is empty."""
    kept: dict[str, pl.Series] = {}
    for place, column in enumerate(columns, 1):
        title = header[place - 1].strip() if place <= len(header) else ""
        if not title and column.str.contains(BLANK).all():
            continue
        title = title or f"column_{place}"
        while title in kept:
            title += f"_{place}"
        check_width(len(kept) + 1, name)
        kept[title] = column
    return pl.DataFrame(kept)
