"""Matches a table's columns to their parts. Each layout is a function that returns a `Design`."""

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

from pairscore.errors import PairscoreError
from pairscore.names import (
    CONTEXT_NAME,
    KNOWN_PAIRS,
    POSITION_NAMES,
    RUBLIMP_PAIR,
    parse_condition,
    plain_name,
)
from pairscore.settings import Layout
from pairscore.stimuli.cells import Cells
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


def _fill(headers: Headers, layout: Layout) -> Design:
    named = headers.require_distinct(layout.variants, "--variants")
    text = named[0] if named else headers.find("text") or headers.find("sentence")
    if text is None:
        raise PairscoreError(
            f"{headers.source} has no column 'text' or 'sentence' for --fill. Name the column "
            "that has the blank with --variants"
        )
    regions = ("before", "filler", "after")
    fillers = headers.require_distinct(layout.fill, "--fill")
    if len(fillers) == 1 and headers.find("condition"):  # a long table
        return Design((Recipe(None, (text,), (), regions, filler=fillers[0]),))
    return Design(tuple(Recipe(name, (text,), (), regions, filler=name) for name in fillers))


def _choices(headers: Headers, layout: Layout) -> Design:
    column = headers.require(str(layout.choices), "--choices")
    return Design((Recipe(None, (column,)),), cell="choices")


def _word_rows(headers: Headers, layout: Layout) -> Design:
    column = headers.require(str(layout.word_rows), "--word-rows")
    if layout.position:
        position: str | None = headers.require(layout.position, "--position")
    else:
        cells = Cells(headers.frame, headers.source)
        named = (name for name in map(headers.find, POSITION_NAMES) if name and name != column)
        position = next((name for name in named if cells.whole_numbers(name).count()), None)
    return Design((Recipe(None, (column,)),), cell="word", position=position)


def _usual(headers: Headers, layout: Layout) -> Design | None:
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
    return long if has_long else None


# The options that say where the sentences are. The first that is given decides.
LAYOUTS: dict[str, Callable[[Headers, Layout], Design]] = {
    "fill": _fill,
    "regions": _regions,
    "variants": _variants,
    "condition": _conditions,
    "choices": _choices,
    "word_rows": _word_rows,
}


def find_design(headers: Headers, layout: Layout, bare_contexts: bool = False) -> Design:
    """Match the table's headers to their parts, or say what is missing.

    With `bare_contexts`, the table may have contexts and no texts.
    """
    make = next((make for option, make in LAYOUTS.items() if getattr(layout, option)), None)
    found = make(headers, layout) if make else _usual(headers, layout)
    if found is None and bare_contexts and (layout.context or headers.find("context")):
        found = Design((Recipe(None, (None,)),))
    if found is None:
        raise headers.unknown_layout()
    design = _with_context(found, headers, layout)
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
    design = replace(
        design,
        item=headers.require_distinct(layout.item, "--item") or usual_item,
        condition=unless_scored("condition") if labelled else None,
        words=None if design.is_wide or design.cell == "word" else unless_scored("words"),
        argument=headers.require("argument", "the setting A") if "A" in layout.settings else None,
    )
    if not (layout.context or layout.no_context or _barred(layout)):
        _refuse_unread_context(design, headers)
    return design


def _refuse_unread_context(design: Design, headers: Headers) -> None:
    for name in headers.frame.columns:
        if name not in design.used and CONTEXT_NAME.fullmatch(plain_name(name)):
            to_ignore = "--context context" if design.has_context else "--no-context"
            raise PairscoreError(
                f"{headers.source} has a column {name!r}, which the model would not read. If it "
                f"comes before the text, name it with --context. If not, pass {to_ignore}"
            )


def _barred(layout: Layout) -> set[str]:
    """Name the conditions that give their own context, before a bar."""
    conditions = map(parse_condition, layout.condition)
    return {condition.name for condition in conditions if condition.context is not None}


def _with_context(design: Design, headers: Headers, layout: Layout) -> Design:
    """Open every context with `--context`, or else with the column `context`."""
    named = headers.require_distinct(layout.context, "--context")
    if twice := [name for name in named if name in design.scored]:
        raise PairscoreError(f"the column {twice[0]!r} is in --context, and in the sentences too")
    usual = headers.find("context")
    implied = (usual,) if usual and usual not in design.scored and not layout.no_context else ()
    barred = _barred(layout)
    recipes = []
    for recipe in design.recipes:
        opening = named if named or recipe.condition in barred else implied
        recipes.append(replace(recipe, context=(*opening, *recipe.context)))
    alone = all(recipe.context == (usual,) for recipe in recipes)
    return replace(design, recipes=tuple(recipes), context=usual if alone else None)
