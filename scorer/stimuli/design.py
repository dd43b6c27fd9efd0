"""Which of a table's columns play which part. Every layout comes down to a list of recipes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from pairscore.errors import PairscoreError
from pairscore.names import KNOWN_PAIRS, RUBLIMP_PAIR, parse_condition, plain_name
from pairscore.settings import Layout


@dataclass(frozen=True)
class Recipe:
    """How to make one sentence from a row. A wide table has a recipe for each condition."""

    condition: str | None  # None where each row has its own
    text: tuple[str | None, ...]  # one column, or one for each region; None is empty
    context: tuple[str, ...] = ()  # joined in order
    region_names: tuple[str | None, ...] = ()  # given where the columns of `text` are regions


@dataclass(frozen=True)
class Design:
    """A layout in terms of one table, under the table's own column names."""

    recipes: tuple[Recipe, ...]
    region_list: str | None = None  # lists of regions, which take the place of a row's text
    item: tuple[str, ...] = ()
    condition: str | None = None
    context: str | None = None  # the column `context`, where it is every recipe's whole context
    words: str | None = None
    argument: str | None = None

    @property
    def scored(self) -> list[str]:
        """The columns whose text the model reads."""
        names = (name for recipe in self.recipes for name in (*recipe.context, *recipe.text))
        return list(dict.fromkeys(filter(None, (*names, self.region_list))))

    @property
    def has_context(self) -> bool:
        return any(recipe.context for recipe in self.recipes)


class UnknownColumns(PairscoreError):
    """Neither the options nor the headers say where the sentences are."""


@dataclass(frozen=True)
class _Headers:
    names: Sequence[str]
    source: str

    def find(self, wanted: str) -> str | None:
        if wanted in self.names:
            return wanted
        found = [name for name in self.names if plain_name(name) == plain_name(wanted)]
        if len(found) > 1:
            raise PairscoreError(f"{self.source}: the columns {found} could each be {wanted!r}")
        return found[0] if found else None

    def require(self, wanted: str, flag: str) -> str:
        if (found := self.find(wanted)) is None:
            shown = ", ".join(repr(name[:40]) for name in self.names[:30]) or "none"
            raise PairscoreError(
                f"{self.source} has no column {wanted!r}, which {flag} names. Its columns: {shown}"
            )
        return found

    def require_distinct(self, wanted: Sequence[str], flag: str) -> tuple[str, ...]:
        found = tuple(self.require(name, flag) for name in wanted)
        if len(set(found)) < len(found):
            raise PairscoreError(f"{flag} names a column twice: {','.join(wanted)}")
        return found


def find_design(names: Sequence[str], layout: Layout, source: str) -> Design:
    """Match the table's headers to their parts, or say what is missing."""
    headers = _Headers(names, source)
    design = _named_sentences(headers, layout) or _usual_sentences(headers, layout)
    design = _with_context(design, headers, layout)

    def unless_scored(wanted: str) -> str | None:
        name = headers.find(wanted)
        return None if name in design.scored else name

    sentence_a_row = len(design.recipes) == 1 and not layout.choices
    if layout.alternate:
        item: tuple[str, ...] = ()
    else:
        usual_item = tuple(filter(None, [unless_scored("item")]))
        item = headers.require_distinct(layout.item, "--item") or usual_item
    labelled = sentence_a_row and design.recipes[0].condition is None and not layout.alternate
    if "C+S+A" in layout.settings and not design.has_context:
        raise PairscoreError(
            f"{source} has no column 'context', which the setting C+S+A needs; or use --context"
        )
    return replace(
        design,
        item=item,
        condition=unless_scored("condition") if labelled else None,
        words=unless_scored("words") if sentence_a_row and not layout.word_rows else None,
        argument=headers.require("argument", "the setting A") if "A" in layout.settings else None,
    )


def _named_sentences(headers: _Headers, layout: Layout) -> Design | None:
    """The design where an option names the sentences' columns."""
    if layout.condition:
        return Design(_built_conditions(headers, layout))
    if layout.regions:
        regions = headers.require_distinct(layout.regions, "--regions")
        return Design((Recipe(None, regions, region_names=regions),))
    if layout.choices:
        return Design((Recipe(None, (headers.require(layout.choices, "--choices"),)),))
    if layout.word_rows:
        return Design((Recipe(None, (headers.require(layout.word_rows, "--word-rows"),)),))
    variants = headers.require_distinct(layout.variants, "--variants")
    if len(variants) == 1 and (layout.alternate or headers.find("condition")):
        return Design((Recipe(None, variants),))  # a long table whose text has another name
    return Design(tuple(Recipe(name, (name,)) for name in variants)) if variants else None


def _built_conditions(headers: _Headers, layout: Layout) -> tuple[Recipe, ...]:
    conditions = [parse_condition(written) for written in layout.condition]
    texts = [
        tuple(headers.require(name, "--condition") if name else None for name in each.regions)
        for each in conditions
    ]
    # An empty region borrows its name from a condition that fills that place.
    borrowed = [next(filter(None, place), None) for place in zip_longest(*texts)]
    return tuple(
        Recipe(
            condition.name,
            text,
            tuple(headers.require(name, "--condition") for name in condition.context or ()),
            tuple(name or borrowed[place] for place, name in enumerate(text)),
        )
        for condition, text in zip(conditions, texts, strict=True)
    )


def _usual_sentences(headers: _Headers, layout: Layout) -> Design:
    """The design that the headers alone imply."""
    text, region_list = headers.find("text") or headers.find("sentence"), headers.find("regions")
    long = Design((Recipe(None, (text,)),), region_list) if text or region_list else None
    if long and (layout.alternate or headers.find("condition")):
        return long
    for pair in KNOWN_PAIRS if long else (*KNOWN_PAIRS, RUBLIMP_PAIR):
        columns = {condition: headers.find(name) for condition, name in pair.items()}
        if not all(columns.values()):
            continue
        if layout.alternate:
            raise PairscoreError(
                f"{headers.source} has a pair on each row, in {' and '.join(pair.values())}, so "
                "--alternate does not apply"
            )
        return Design(tuple(Recipe(condition, (name,)) for condition, name in columns.items()))
    if long is None:
        raise UnknownColumns(f"{headers.source} has no column 'text'")
    return long


def _with_context(design: Design, headers: _Headers, layout: Layout) -> Design:
    """`--context` opens every context. The column `context` serves where nothing else is named."""
    named = headers.require_distinct(layout.context, "--context")
    if twice := [name for name in named if name in design.scored]:
        raise PairscoreError(f"the column {twice[0]!r} is in --context, and in the sentences too")
    usual = headers.find("context")
    implied = (usual,) if usual and usual not in design.scored and not layout.no_context else ()
    barred = {
        condition.name
        for condition in map(parse_condition, layout.condition)
        if condition.context is not None
    }
    recipes = []
    for recipe in design.recipes:
        opening = named if named or recipe.condition in barred else implied
        recipes.append(replace(recipe, context=(*opening, *recipe.context)))
    alone = all(recipe.context == (usual,) for recipe in recipes)
    return replace(design, recipes=tuple(recipes), context=usual if alone else None)
