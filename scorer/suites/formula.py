"""Parse and evaluate SyntaxGym's prediction formulas."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import lark

from pairscore.errors import PairscoreError

# & and | share one level and group from the left, as in SyntaxGym. Brackets may hold a number or a
# truth value, so which operands an operator accepts is checked on the tree.
_GRAMMAR = r"""
?logic: comparison | logic LOGIC comparison -> operation
?comparison: sum | sum COMPARE sum -> operation
?sum: atom | sum SIGN atom -> operation
?atom: REGION -> region
     | NUMBER -> number
     | SIGN NUMBER -> number
     | "(" logic ")"
     | "[" logic "]"
REGION.2: /\(\s*([0-9]{1,6}|\*)\s*;\s*%[^%]+%\s*\)/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
LOGIC: "&" | "|"
COMPARE: "<" | ">" | "="
SIGN: "+" | "-"
%ignore /\s+/
"""
_MAX_DEPTH = 200
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "<": operator.lt,
    ">": operator.gt,
    "=": lambda a, b: abs(a - b) <= 1e-3 + 1e-5 * abs(b),
    "&": operator.and_,
    "|": operator.or_,
}


@dataclass(frozen=True)
class Region:
    """A region's value in a condition. `number` is None for `*`, the whole sentence."""

    number: int | None
    condition: str


@dataclass(frozen=True)
class Operation:
    symbol: str
    left: "Formula"
    right: "Formula"
    depth: int


Formula = Operation | Region | float


def _is_truth(formula: Formula) -> bool:
    return isinstance(formula, Operation) and formula.symbol not in "+-"


@lark.v_args(inline=True)
class _Build(lark.Transformer):
    def number(self, *parts: str) -> float:
        return float("".join(parts))

    def region(self, text: str) -> Region:
        number = text[1 : text.index(";")].strip()
        return Region(None if number == "*" else int(number), text.split("%")[1].strip())

    def operation(self, left: Formula, symbol: lark.Token, right: Formula) -> Operation:
        logical = symbol in "&|"
        if _is_truth(left) != logical or _is_truth(right) != logical:
            needs = "comparison" if logical else "number"
            raise PairscoreError(f"'{symbol}' at column {symbol.column} needs a {needs} each side")
        depth = 1 + max(side.depth if isinstance(side, Operation) else 0 for side in (left, right))
        if depth > _MAX_DEPTH:
            raise PairscoreError(f"it is more than {_MAX_DEPTH} operations deep")
        return Operation(str(symbol), left, right, depth)


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="logic", parser="lalr", transformer=_Build())


def parse(text: str) -> Formula:
    """Make the tree of a formula that is true or false."""
    formula: Any
    try:
        formula = _parser().parse(text)
    except lark.UnexpectedInput as error:
        if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
            raise PairscoreError("it ends too early") from None
        found = text[error.pos_in_stream or 0 :][:12]
        raise PairscoreError(
            f"unexpected {found!r} at column {error.column}. Write a region as (2;%condition%), "
            "compare with <, > or =, and join comparisons with & or |"
        ) from None
    if not _is_truth(formula):
        raise PairscoreError("it compares nothing")
    return formula


def regions(formula: Formula) -> Iterator[Region]:
    """List every region that the formula mentions."""
    if isinstance(formula, Region):
        yield formula
    elif isinstance(formula, Operation):
        yield from regions(formula.left)
        yield from regions(formula.right)


def evaluate(formula: Formula, value: Callable[[Region], float]) -> Any:
    """Give the formula's truth, given each region's value."""
    if isinstance(formula, Operation):
        sides = evaluate(formula.left, value), evaluate(formula.right, value)
        return _OPERATORS[formula.symbol](*sides)
    return value(formula) if isinstance(formula, Region) else formula
