"""Matches a table's columns to their parts. Each layout is a function that returns a `Design`."""

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

from pairscore.errors import PairscoreError
from pairscore.names import KNOWN_PAIRS, RUBLIMP_PAIR, parse_condition
from pairscore.settings import Layout
from pairscore.stimuli.design import Design, Recipe
from pairscore.stimuli.headers import Headers


def _regions(headers: Headers, layout: Layout) -> Design:
    regions = headers.require_distinct(layout.regions, "--regions")
    return Design((Recipe(None, regions, region_names=regions),))


def _variants(headers: Headers, layout: Layout) -> Design:
    variants = headers.require_distinct(layout.variants, "--variants")
    if len(variants) == 1 and (layout.alternate or headers.find("condition")):
        return Design((Recipe(None, variants),))  # a long table whose text has another name
    return Design(tuple(Recipe(name, (name,)) for name in variants))


def _conditions(headers: Headers, layout: Layout) -> Design:
    conditions = [parse_condition(written) for written in layout.condition]
    texts = [
        tuple(headers.require(name, "--condition") if name else None for name in each.regions)
        for each in conditions
    ]
    # An empty region borrows its name from a condition that fills that place.
    borrowed = [next(filter(None, place), None) for place in zip_longest(*texts)]
    recipes = (
        Recipe(
            condition.name,
            text,
            tuple(headers.require(name, "--condition") for name in condition.context or ()),
            tuple(name or borrowed[place] for place, name in enumerate(text)),
        )
        for condition, text in zip(conditions, texts, strict=True)
    )
    return Design(tuple(recipes))


def _choices(headers: Headers, layout: Layout) -> Design:
    column = headers.require(str(layout.choices), "--choices")
    return Design((Recipe(None, (column,)),), cell="choices")


def _word_rows(headers: Headers, layout: Layout) -> Design:
    column = headers.require(str(layout.word_rows), "--word-rows")
    return Design((Recipe(None, (column,)),), cell="word")


def _usual(headers: Headers, layout: Layout) -> Design:
    """Make the design that the headers alone imply."""
    text, region_list = headers.find("text") or headers.find("sentence"), headers.find("regions")
    long = Design((Recipe(None, (text,)),), region_list=region_list)
    has_long = bool(text or region_list)
    if has_long and (layout.alternate or headers.find("condition")):
        return long
    for pair in KNOWN_PAIRS if has_long else (*KNOWN_PAIRS, RUBLIMP_PAIR):
        columns = {condition: headers.find(name) for condition, name in pair.items()}
        if not all(columns.values()):
            continue
        if layout.alternate:
            raise PairscoreError(
                f"{headers.source} has a pair on each row, in {' and '.join(pair.values())}, so "
                "--alternate does not apply"
            )
        return Design(tuple(Recipe(condition, (name,)) for condition, name in columns.items()))
    if not has_long:
        raise headers.unknown_layout()
    return long


# The options that say where the sentences are. At most one is given.
LAYOUTS: dict[str, Callable[[Headers, Layout], Design]] = {
    "regions": _regions,
    "variants": _variants,
    "condition": _conditions,
    "choices": _choices,
    "word_rows": _word_rows,
}


def find_design(headers: Headers, layout: Layout) -> Design:
    """Match the table's headers to their parts, or say what is missing."""
    make = next((make for option, make in LAYOUTS.items() if getattr(layout, option)), _usual)
    design = _with_context(make(headers, layout), headers, layout)
    if "C+S+A" in layout.settings and not design.has_context:
        raise PairscoreError(
            f"{headers.source} has no column 'context', which the setting C+S+A needs; or use "
            "--context"
        )

    def unless_scored(wanted: str) -> str | None:
        name = headers.find(wanted)
        return None if name in design.scored else name

    usual_item = () if layout.alternate else tuple(filter(None, [unless_scored("item")]))
    labelled = not (design.is_wide or design.recipes[0].condition or layout.alternate)
    return replace(
        design,
        item=headers.require_distinct(layout.item, "--item") or usual_item,
        condition=unless_scored("condition") if labelled else None,
        words=None if design.is_wide or design.cell == "word" else unless_scored("words"),
        argument=headers.require("argument", "the setting A") if "A" in layout.settings else None,
    )


def _with_context(design: Design, headers: Headers, layout: Layout) -> Design:
    """Open every context with `--context`, or else with the column `context`."""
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
