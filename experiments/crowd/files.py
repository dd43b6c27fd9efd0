"""Read the user's tables of instances, answers and judgments, with the place of each row."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.header import HeaderHint
from pairscore.io.read import open_input
from pairscore.io.values import is_list
from pairscore.names import plain_name
from pairscore.settings import Dialect
from pairscore.stimuli.cells import as_text

WHERE = "_where"


def read_columns(
    path: Path, required: Sequence[str], optional: Sequence[str], dialect: Dialect | None
) -> pl.DataFrame:
    """These columns as trimmed text, null where blank or absent, and `WHERE` for messages."""
    frames = []
    hint = HeaderHint(wanted=(tuple(required),), optional=tuple(optional))
    with open_input(path, dialect or Dialect(), hint) as source:
        for block in source.blocks():
            source.require_sound(block)
            where = f"{source.name}, {source.unit} " + block.lines.cast(pl.String)
            columns = {
                name: _column(block.frame, name, name in required, source.name)
                for name in (*required, *optional)
            }
            filled = pl.any_horizontal(pl.exclude(WHERE).is_not_null())
            frames.append(pl.DataFrame(columns | {WHERE: where}).filter(filled))
    if not any(frame.height for frame in frames):
        raise PairscoreError(f"{path} has no rows")
    return pl.concat(frames)


def _column(frame: pl.DataFrame, name: str, required: bool, source: str) -> pl.Series:
    found = [column for column in frame.columns if plain_name(column) == name]
    if len(found) > 1:
        raise PairscoreError(f"{source}: the columns {found} could each be {name!r}")
    if not found:
        if required:
            shown = ", ".join(repr(column[:40]) for column in frame.columns[:30])
            raise PairscoreError(f"{source} has no column {name!r}. Its columns: {shown}")
        return pl.Series([None] * frame.height, dtype=pl.String)
    text = as_text(frame[found[0]], source)
    text = (text.list.join("") if is_list(text) else text).str.strip_chars()
    return text.replace("", None)


def refuse(frame: pl.DataFrame, wrong: pl.Expr, message: str) -> None:
    """Stop at the first row that is `wrong`. `message` may name the row's cells in braces."""
    rows = frame.filter(wrong)
    if rows.height:
        row = rows.row(0, named=True)
        more = f" ({rows.height - 1:,} more rows are like it)" if rows.height > 1 else ""
        raise PairscoreError(f"{row[WHERE]}: {message.format(**row)}{more}")


def refuse_blanks(frame: pl.DataFrame, columns: Sequence[str]) -> None:
    for column in columns:
        refuse(frame, pl.col(column).is_null(), f"{column} is blank")
