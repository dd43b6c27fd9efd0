"""Makes what the result shows of each sentence before its scores: the user's columns, and ours."""

from collections.abc import Collection

import polars as pl

from pairscore.io.values import as_lists
from pairscore.names import plain_name
from pairscore.settings import Layout
from pairscore.stimuli.cells import Cells, trimmed, where
from pairscore.stimuli.design import Design
from pairscore.stimuli.items import Items
from pairscore.stimuli.table import free_name

# A column of `Stimuli.rows`, in the blocks whose words or tokens lie in regions.
IN_REGIONS = "_in_regions"
_REGION_COLUMNS = ("region_index", "region", "region_name")


def carried_names(
    names: list[str], design: Design, layout: Layout, reserved: Collection[str]
) -> dict[str, str]:
    """Map each of the user's columns that the result carries along to its name there."""
    if layout.no_context or (design.has_context and not design.context):
        reserved = {*reserved, "context"}  # in a result, that is always what the model read
    shown_as_ours = _shown_as_ours(design)
    carried: dict[str, str] = {}
    for name in names:
        if name not in shown_as_ours:
            taken = [*names, *carried.values()]
            carried[name] = free_name(name, taken) if name in reserved else name
    return carried


def _shown_as_ours(design: Design) -> set[str | None]:
    """List the columns whose cells the result has in `item`, `condition`, `context` and `text`."""
    shown = {design.condition, design.context}
    if [plain_name(name) for name in design.item] == ["item"]:
        shown.add(design.item[0])
    whole_texts = {recipe.text[0] for recipe in design.recipes if not recipe.region_names}
    if design.cell == "word":
        return shown | (whole_texts & {"word"})  # the scores have that column, with the same cells
    return shown if design.region_list else shown | whole_texts  # regions may spell another text


def result_rows(
    cells: Cells,
    carried: dict[str, str],
    design: Design,
    layout: Layout,
    items: Items,
    sentences: pl.DataFrame,
) -> pl.DataFrame:
    """Make a row for each of `sentences`, from the block that they were made of."""
    frame = cells.frame
    own = {new_name: frame[name] for name, new_name in carried.items()}
    own |= {"item": items.labels, "item_named": items.named}
    if design.condition:
        own["condition"] = trimmed(frame[design.condition])
    if design.context:
        own["context"] = frame[design.context]
    rows = pl.DataFrame(own)
    if sentences.height != rows.height:
        rows = rows[sentences["origin"]]

    made = [] if design.condition else [sentences["condition"]]
    if design.cell != "word":
        made.append(sentences["_text"].alias("text"))
    if design.has_context and not design.context:
        made.append(sentences["_context"].alias("context"))
    if design.context and rows["context"].dtype == pl.String and not cells.verbatim:
        rows = rows.with_columns(context=_context_as_read(rows["context"], sentences))
    if layout.settings:
        made.append(sentences["setting"])
    if layout.settings and design.context:
        made.append(where(sentences["setting"] == "C+S+A", rows["context"]).alias("context"))
    return rows.with_columns(made)


def _context_as_read(written: pl.Series, sentences: pl.DataFrame) -> pl.Series:
    """Show the context that the model read, but leave a written list or dialogue as it is."""
    read = sentences["_context"]
    if written.equals(read):
        return written
    is_structured = as_lists(written).is_not_null() | sentences["_messages"].is_not_null()
    return written.zip_with(is_structured, read)


def beside(rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Put each row of scores after the row of `Stimuli.rows` in the same place.

    Words and tokens keep the columns that give their region only if some input has regions.
    """
    if IN_REGIONS in rows.columns:
        return rows.drop(IN_REGIONS).hstack(scores)
    return rows.hstack(scores.drop(_REGION_COLUMNS) if "region_index" in scores else scores)
