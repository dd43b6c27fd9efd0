"""Refuses the layout options that cannot be used together, whatever the table."""

from collections.abc import Sequence

from pairscore.errors import PairscoreError
from pairscore.names import parse_condition
from pairscore.settings import Layout
from pairscore.stimuli.layouts import LAYOUTS

_CONFLICTS = (
    ("--regions", "--region-marker", "each column is one region"),
    ("--context", "--no-context", "one adds a context, and the other removes it"),
    ("--alternate", "--item", "each turn is an item"),
    ("--alternate", "--condition", "each gives the conditions"),
    ("--alternate", "--fill", "each gives the conditions"),
    ("--fill", "--region-marker", "the blank divides the regions"),
    ("--alternate", "--choices", "each gives the conditions"),
    ("--alternate", "--word-rows", "a row is a sentence for one, and a word for the other"),
    ("--word-rows", "--region-marker", "each row is one word"),
    ("--word-rows", "--settings", "the result has one row for each of yours"),
)


def check_layout(layout: Layout) -> None:
    given = {_flag(name) for name, value in vars(layout).items() if value not in (None, (), False)}
    naming = [flag for flag in map(_flag, LAYOUTS) if flag in given]
    if layout.fill and len(layout.variants) == 1:
        naming.remove("--variants")  # it names the column that has the blank
    if len(naming) > 1:
        raise _conflict(naming[0], naming[1], "each says where the sentences are")
    for first, second, why in _CONFLICTS:
        if {first, second} <= given:
            raise _conflict(first, second, why)
    if layout.position and not layout.word_rows:
        raise PairscoreError("--position needs --word-rows")
    if layout.alternate and len(layout.variants) > 1:
        raise _conflict("--alternate", "several --variants", "each gives the conditions")
    if layout.no_context and "C+S+A" in layout.settings:
        raise _conflict("--no-context", "the setting C+S+A", "it would be the same as S+A")

    conditions = [parse_condition(written) for written in layout.condition]
    if layout.region_marker and any(len(condition.regions) > 1 for condition in conditions):
        raise _conflict("--region-marker", "a --condition of several regions", "each divides it")
    if layout.region_marker is not None and not layout.region_marker.strip():
        raise PairscoreError("--region-marker cannot be blank; for words, use --level word")
    if layout.alternate and (len(layout.alternate) < 2 or not all(layout.alternate)):
        raise PairscoreError("--alternate needs two or more conditions, such as good,bad")
    _require_distinct("--condition", [condition.name for condition in conditions])
    _require_distinct("--alternate", layout.alternate)
    _require_distinct("--settings", layout.settings)
    _require_distinct("--columns", layout.columns)


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _conflict(first: str, second: str, why: str) -> PairscoreError:
    return PairscoreError(f"{first} cannot be combined with {second}: {why}")


def _require_distinct(flag: str, names: Sequence[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise PairscoreError(f"{flag} names {repeated[0]!r} twice")
