"""Describes the parts that a table's columns play. Every layout comes down to one `Design`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """How to make one sentence from a row. A wide table has a recipe for each condition."""

    condition: str | None  # None where each row has its own
    text: tuple[str | None, ...]  # one column, or one for each region; None is empty
    context: tuple[str, ...] = ()  # joined in order
    region_names: tuple[str | None, ...] = ()  # given where the columns of `text` are regions
    filler: str | None = None  # the column whose cell fills the text's blank


@dataclass(frozen=True)
class Design:
    """A layout in terms of one table, under the table's own column names."""

    recipes: tuple[Recipe, ...]
    cell: Literal["text", "choices", "word"] = "text"  # what a recipe's text column holds
    region_list: str | None = None  # lists of regions, which take the place of a row's text
    item: tuple[str, ...] = ()
    condition: str | None = None
    context: str | None = None  # the column `context`, where it is every recipe's whole context
    words: str | None = None
    argument: str | None = None
    position: str | None = None

    @property
    def scored(self) -> list[str]:
        """List the columns whose text the model reads."""
        names = (name for each in self.recipes for name in (*each.context, *each.text, each.filler))
        return list(dict.fromkeys(filter(None, (*names, self.region_list))))

    @property
    def used(self) -> set[str]:
        """List the columns that play any part."""
        others = (self.condition, self.words, self.argument, self.position)
        return {*self.scored, *self.item, *filter(None, others)}

    @property
    def has_context(self) -> bool:
        return any(recipe.context for recipe in self.recipes)

    @property
    def is_wide(self) -> bool:
        """Tell whether each row holds a whole item."""
        return len(self.recipes) > 1 or self.cell == "choices"
