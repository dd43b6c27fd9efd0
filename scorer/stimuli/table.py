"""Any table of stimuli, long or wide, to the one long form that the engine reads."""

import logging
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.settings import RESULT_COLUMNS, Layout
from pairscore.stimuli.columns import (
    STRINGS,
    Columns,
    as_lists,
    as_text,
    find_columns,
    is_list,
    plain_name,
)
from pairscore.stimuli.join import join_lists
from pairscore.stimuli.messages import as_messages

WORK_SCHEMA: dict[str, Any] = {
    "_row": pl.Int64,  # unique, ascending
    "_item": pl.String,  # equal for the rows of an item, and for no others
    "_condition": pl.String,  # with --word-rows, what tells an item's texts apart; else null
    "_text": pl.String,
    "_context": pl.String,
    "_messages": pl.String,  # JSON of [{role, content}]; `_context` then holds the same, to sort by
    "_region_starts": pl.List(pl.Int32),  # code points into _text; empty regions have entries too
    "_region_ends": pl.List(pl.Int32),
    "_region_names": STRINGS,
    "_words": STRINGS,
    "_status": pl.String,  # why the row must not be scored
}
WORK_COLUMNS = tuple(WORK_SCHEMA)
SCOPED = "\x1f"  # in `_item` only where the user's column made it, so that its rows may lie apart
MAX_CHARACTERS = 1_000_000  # of a context and its text together

_OURS = frozenset((*RESULT_COLUMNS, *WORK_COLUMNS, "item", "condition", "text"))
_log = logging.getLogger("pairscore")


def to_stimuli(
    frame: pl.DataFrame,
    layout: Layout,
    separator: str | None,
    *,
    source: str = "table",
    first_row: int = 0,
    first_item: int = 0,
    scope: str | None = None,
    faults: pl.Series | None = None,
    quiet: bool = False,
) -> pl.DataFrame:
    """One row a sentence: the user's columns, `item`, `condition`, `text`, [`context`] and ours.

    For a chunk of a longer input, `first_row` and `first_item` count the sentences and the table
    rows before it. Equal values of `item` are one item only within a `scope`, by default the
    source. `faults` says, for each row of `frame`, why its reader could not make sense of it.
    """
    columns = find_columns(frame.columns, layout, source)
    count, width = frame.height, max(len(columns.variants), 1)

    def cells(name: str | None) -> pl.Series:
        return as_text(frame[name], source) if name else _nulls(count, pl.String)

    if columns.variants:
        parts = [_variant(cells(name), layout, separator) for name in columns.variants.values()]
        interleaved = np.arange(count * width).reshape(width, count).T.ravel()
        work = pl.concat(parts)[interleaved]
    elif columns.region_columns:
        work = _region_columns([cells(name) for name in columns.region_columns], separator, source)
    else:
        work = _sentences(cells(columns.text), layout, separator)
        if columns.region_list:
            work = _prefer_regions(cells(columns.region_list), work, layout, separator)

    number = pl.int_range(first_item, first_item + count, dtype=pl.Int64, eager=True)
    labels = frame[columns.item] if columns.item and width == 1 else cells(None)
    messages = as_messages(frame[columns.context]) if columns.context else cells(None)
    shared = pl.DataFrame(
        {
            "_item": _item_keys(number, labels, scope or source, source),
            "_condition": cells(None),
            "_context": messages.fill_null(_context(cells(columns.context), separator)),
            "_messages": messages,
            "_words": _words(cells(columns.words)),
            "fault": _nulls(count, pl.String) if faults is None else faults,
        }
    )
    user = _user_columns(frame, columns, source, quiet)
    user["item"] = _trimmed(frame[columns.item]) if columns.item else number
    user["condition"] = _trimmed(frame[columns.condition]) if columns.condition else cells(None)
    user["text"] = cells(None)
    if columns.context:
        user["context"] = frame[columns.context]
    stimuli = pl.DataFrame(user)
    if columns.variants:
        repeated = np.arange(count).repeat(width)
        conditions = pl.Series(list(columns.variants)).gather(np.tile(np.arange(width), count))
        stimuli, shared = stimuli[repeated].with_columns(condition=conditions), shared[repeated]

    size = pl.sum_horizontal(pl.col("_text", "_context").str.len_chars())
    too_long = pl.when(size > MAX_CHARACTERS).then(pl.lit(f"over {MAX_CHARACTERS:,} characters"))
    work = work.hstack(shared).with_columns(
        _row=pl.int_range(first_row, first_row + count * width, dtype=pl.Int64, eager=True),
        _status=pl.coalesce("fault", "_status", too_long),
    )
    return stimuli.with_columns(text=work["_text"]).hstack(work.select(WORK_COLUMNS))


def work_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """Exactly the work columns. Those that an earlier version did not stage are null."""
    return pl.concat([pl.DataFrame(schema=WORK_SCHEMA), rows], how="diagonal").select(WORK_COLUMNS)


def attach(stimuli: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """The stimuli with the engine's scores, in the stimuli's order and without work columns."""
    kept = stimuli.drop(WORK_COLUMNS[1:], strict=False)
    return kept.join(scores, on="_row", how="left", maintain_order="left_right").drop("_row")


def free_name(name: str, taken: Iterable[str]) -> str:
    """The name under which a user's column is kept, when we add one called `name`."""
    taken = set(taken)
    while name in taken:
        name = f"input_{name}"
    return name


def _user_columns(
    frame: pl.DataFrame, columns: Columns, source: str, quiet: bool
) -> dict[str, pl.Series]:
    used = {columns.item, columns.condition, columns.context, *columns.variants.values()}
    if not columns.region_list:  # beside regions, `text` may differ from what is scored
        used.add(columns.text)
    scored = filter(None, (columns.text, columns.context, *columns.variants.values()))
    read = {plain_name(name): name for name in scored}
    kept: dict[str, pl.Series] = {}
    for name in frame.columns:
        if name in used:
            continue
        # The readers give a repeated header a number.
        twin = read.get(re.sub(r"_\d+$", "", plain_name(name)), name)
        if twin != name and not quiet:
            _log.warning("%s: the column %r is read, and %r only carried along", source, twin, name)
        new = free_name(name, [*frame.columns, *kept]) if name in _OURS else name
        if new != name and not quiet:
            _log.warning("%s: the column %r is kept as %r, since we add one", source, name, new)
        kept[new] = frame[name]
    return kept


def _trimmed(labels: pl.Series) -> pl.Series:
    return labels.str.strip_chars() if labels.dtype == pl.String else labels


def _nulls(count: int, dtype: Any) -> pl.Series:
    return pl.Series(dtype=dtype).extend_constant(None, count)


def _work(text: pl.Series, **given: pl.Series) -> pl.DataFrame:
    names = ("_region_starts", "_region_ends", "_region_names", "_status")
    rest = {
        name: given[name] if name in given else _nulls(len(text), WORK_SCHEMA[name])
        for name in names
    }
    return pl.DataFrame({"_text": text, **rest})


def _regions(lists: pl.Series, separator: str | None) -> pl.DataFrame:
    joined = join_lists(lists, separator)
    return _work(joined["text"], _region_starts=joined["starts"], _region_ends=joined["ends"])


def _blanks_emptied(lists: pl.Series) -> pl.Series:
    return lists.list.eval(pl.element().str.replace(r"^\s+$", ""))


def _sentences(cells: pl.Series, layout: Layout, separator: str | None) -> pl.DataFrame:
    if is_list(cells):
        return _regions(cells, separator)
    if layout.region_marker is None:
        return _work(cells)
    # Spaces on both sides of a marker only set it off; the joining rule decides what replaces them.
    marker = f"(?:{pl.escape_regex(layout.region_marker)})"
    tight = cells.str.replace_all(rf"(?:^|\s+)({marker}(?:\s*{marker})*)(?:\s+|$)", "${1}")
    return _regions(_blanks_emptied(tight.str.split(layout.region_marker)), separator)


def _variant(cells: pl.Series, layout: Layout, separator: str | None) -> pl.DataFrame:
    """As `_sentences`, but a list may also be written into a cell."""
    work, lists = _sentences(cells, layout, separator), as_lists(cells)
    if is_list(cells) or lists.null_count() == len(lists):
        return work
    return _where(lists.is_not_null(), _regions(lists, separator), work)


def _region_columns(regions: list[pl.Series], separator: str | None, source: str) -> pl.DataFrame:
    for region in filter(is_list, regions):
        raise PairscoreError(f"{source}: the region column {region.name!r} holds lists, not text")
    names = [region.name for region in regions]
    table = pl.DataFrame({str(place): region for place, region in enumerate(regions)})
    work = _regions(_blanks_emptied(table.select(pl.concat_list(pl.all())).to_series()), separator)
    return work.with_columns(_region_names=pl.lit(names, dtype=STRINGS))


def _prefer_regions(
    cells: pl.Series, texts: pl.DataFrame, layout: Layout, separator: str | None
) -> pl.DataFrame:
    """Each row's `regions`, or its `text` where it has no list of them."""
    lists = as_lists(cells)
    regions = _regions(lists, separator)
    if not is_list(cells):
        unparsed = lists.is_null() & (cells.str.strip_chars() != "").fill_null(False)
        other, wanted = _sentences(cells, layout, separator), texts["_text"].is_null()
        if layout.region_marker is not None:
            wanted |= cells.str.contains(layout.region_marker, literal=True).fill_null(False)
        else:
            why = "regions is not a list of strings; name its delimiter with --region-marker"
            other = other.with_columns(_status=pl.lit(why))
        texts = _where(unparsed & wanted, other, texts)
    return _where(regions["_text"].is_not_null(), regions, texts)


def _where(mask: pl.Series, chosen: pl.DataFrame, otherwise: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column.zip_with(mask, otherwise[column.name]) for column in chosen])


def _context(cells: pl.Series, separator: str | None) -> pl.Series:
    lists = as_lists(cells)
    if is_list(cells) or lists.null_count() < len(lists):
        joined = join_lists(lists, separator)["text"]
        cells = joined if is_list(cells) else joined.zip_with(lists.is_not_null(), cells)
    context = pl.first()
    return cells.to_frame().select(pl.when(context.str.contains(r"\S")).then(context)).to_series()


def _words(cells: pl.Series) -> pl.Series:
    """A list, or words with spaces between them. A cell such as `7` is a count, not a word list."""
    lists = as_lists(cells)
    if is_list(cells) or cells.null_count() == len(cells):
        return lists
    spaced = cells.str.contains(r"[^\d\s.]").fill_null(False) & lists.is_null()
    return cells.str.extract_all(r"\S+").zip_with(spaced, lists)


def _item_keys(number: pl.Series, labels: pl.Series, scope: str, source: str) -> pl.Series:
    """A row without an `item` is an item of its own, as is every row of a wide table."""
    keys = number.cast(pl.String)
    if labels.null_count() == len(labels):
        return keys
    items = as_text(labels, source)
    items = items.list.join(SCOPED) if is_list(items) else items.str.strip_chars()
    if labels.dtype.is_float():  # another chunk of the file may hold the same item as an integer
        items = items.str.strip_suffix(".0")
    return (scope + SCOPED + items).zip_with((items != "").fill_null(False), keys)
