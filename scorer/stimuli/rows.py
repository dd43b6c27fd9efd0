"""What the result shows of each sentence before its scores: the user's columns, and ours."""

from collections.abc import Collection

import polars as pl

from pairscore.names import plain_name
from pairscore.settings import Layout
from pairscore.stimuli.cells import trimmed, where
from pairscore.stimuli.design import Design
from pairscore.stimuli.items import Items
from pairscore.stimuli.table import free_name


def carried_names(
    names: list[str], design: Design, layout: Layout, reserved: Collection[str]
) -> dict[str, str]:
    """The user's columns that the result carries along, each with its name there."""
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
    """The columns whose cells the result has in `item`, `condition`, `context` and `text`."""
    shown = {design.condition, design.context}
    if [plain_name(name) for name in design.item] == ["item"]:
        shown.add(design.item[0])
    whole_texts = {recipe.text[0] for recipe in design.recipes if not recipe.region_names}
    if design.cell == "word":
        return shown | (whole_texts & {"word"})  # the scores have that column, with the same cells
    return shown if design.region_list else shown | whole_texts  # regions may spell another text


def result_rows(
    frame: pl.DataFrame,
    carried: dict[str, str],
    design: Design,
    layout: Layout,
    items: Items,
    sentences: pl.DataFrame,
) -> pl.DataFrame:
    """A row for each of `sentences`, from the block `frame` that they were made of."""
    own = {new_name: frame[name] for name, new_name in carried.items()} | {"item": items.labels}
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
    if layout.settings:
        made.append(sentences["setting"])
    if layout.settings and design.context:
        made.append(where(sentences["setting"] == "C+S+A", rows["context"]).alias("context"))
    return rows.with_columns(made)


def beside(rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Put each row of scores after the row of `Stimuli.rows` in the same place."""
    return rows.hstack(scores)
