"""Finds a table's columns by name, and shows them when none is recognised."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.header import HeaderHint
from pairscore.names import optional_columns, plain_name, sentence_columns
from pairscore.settings import Layout

_MOST_COLUMNS, _MOST_CHARACTERS = 30, 60
_LAYOUTS = """\
Say where the sentences are:
  A sentence a row            --variants COL
  A pair, or more, a row      --variants COL,COL
  One context, some endings   --context COL --variants COL,COL
  Some contexts, one ending   --condition 'A=COL|COL' --condition 'B=COL|COL'
  A region a column           --regions COL,COL,...
  A blank to fill             --fill COL,COL
  A list of answers           --context COL --choices COL
  Pairs on consecutive rows   --variants COL --alternate good,bad
  A word a row                --word-rows COL --item COL
  No header                   --columns NAME,NAME,...
  Only a sentence a line      --input-format txt
--dry-run shows the first item as it will be scored"""


def header_hint(layout: Layout) -> HeaderHint:
    """Tell a file's reader which names mark the header's row."""
    return HeaderHint(sentence_columns(layout), optional_columns(layout), layout.columns)


@dataclass(frozen=True)
class Headers:
    frame: pl.DataFrame
    source: str
    nested_before: Collection[str] = ()  # the dotted names that the input's earlier blocks had
    nested: dict[str, pl.Series] = field(default_factory=dict)  # the dotted names found so far

    def find(self, wanted: str) -> str | None:
        """Find the column of this name, whatever its case, width and stray spaces."""
        found = _matching(wanted, self.frame.columns)
        if len(found) > 1:
            raise PairscoreError(f"{self.source}: the columns {found} could each be {wanted!r}")
        may_lack = wanted in self.nested_before
        if not found and (cells := nested_column(self.frame, wanted, may_lack)) is not None:
            self.nested[wanted] = cells
            return wanted
        return found[0] if found else None

    def require(self, wanted: str, flag: str) -> str:
        if (found := self.find(wanted)) is None:
            shown = ", ".join(repr(_short(name)) for name in self.frame.columns[:_MOST_COLUMNS])
            raise PairscoreError(
                f"{self.source} has no column {wanted!r}, which {flag} names. "
                f"Its columns: {shown or 'none'}"
            )
        return found

    def require_distinct(self, wanted: Sequence[str], flag: str) -> tuple[str, ...]:
        found = tuple(self.require(name, flag) for name in wanted)
        if len(set(found)) < len(found):
            raise PairscoreError(f"{flag} names a column twice: {','.join(wanted)}")
        return found

    def unknown_layout(self) -> PairscoreError:
        """Make the error that shows the columns with their first cells, and the layouts."""
        lines = [f"{self.source} has no column 'text'. Its columns, with their first cells:"]
        for column in self.frame.head(2).get_columns()[:_MOST_COLUMNS]:
            cells = (_short("" if cell is None else str(cell)) for cell in column.to_list())
            lines.append(f"  {_short(column.name)!r}: {' | '.join(cells)}")
        if self.frame.width > _MOST_COLUMNS:
            lines.append(f"  and {self.frame.width - _MOST_COLUMNS} more")
        return PairscoreError("\n".join([*lines, _LAYOUTS]))


def nested_column(frame: pl.DataFrame, name: str, may_lack: bool = False) -> pl.Series | None:
    """Read the field `a.b` of a column of objects, of lists of objects, or of their JSON.

    With `may_lack`, objects of which none has the field give nulls.
    """
    outer, *fields = name.split(".")
    if not fields or len(found := _matching(outer, frame.columns)) != 1:
        return None
    cells, absent = frame[found[0]], pl.Series(name, dtype=pl.String).clear(frame.height)
    if cells.dtype == pl.String:
        cells = cells.set(cells.str.contains(r"^\s*(?:NA\s*)?$").fill_null(False), None)
        with contextlib.suppress(pl.exceptions.PolarsError):
            cells = cells.str.json_decode(infer_schema_length=None)
    if cells.null_count() == len(cells):  # a block of a file may lack the objects
        return absent
    for wanted in fields:
        inner = cells.dtype.inner if isinstance(cells.dtype, pl.List) else cells.dtype
        names = [each.name for each in inner.fields] if isinstance(inner, pl.Struct) else []
        if len(found := _matching(wanted, names)) != 1:
            return absent if may_lack and inner in (pl.Struct, pl.Null) and not found else None
        if isinstance(cells.dtype, pl.List):
            cells = cells.list.eval(pl.element().struct.field(found[0]))
        else:
            cells = cells.struct.field(found[0])
    return cells.alias(name)


def _matching(wanted: str, names: Sequence[str]) -> list[str]:
    if wanted in names:
        return [wanted]
    return [name for name in names if plain_name(name) == plain_name(wanted)]


def _short(text: str) -> str:
    text = "".join(each if each.isprintable() else " " for each in text[: _MOST_CHARACTERS + 1])
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
