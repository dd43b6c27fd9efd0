"""The parser, against Python's own evaluation of the same expression."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.suites.formula import evaluate, parse

VALUES = {(1, "a"): 3.0, (2, "a"): 0.5, (1, "no-gap_2"): 3.0005, (None, "島"): 8.0}
SPACE = st.sampled_from(["", " ", "  ", "\n"])


def holds(text):
    return evaluate(parse(text), lambda region: VALUES[region.number, region.condition])


# Each strategy gives (a formula, the same in fully bracketed Python).
@st.composite
def chains(draw, operand, symbols, min_size=1, max_size=3):
    formula, python = draw(operand)
    for _ in range(draw(st.integers(min_size, max_size)) - 1):
        symbol, (right, right_python) = draw(st.sampled_from(symbols)), draw(operand)
        formula += draw(SPACE) + symbol + draw(SPACE) + right
        if symbol == "=":
            python = f"(abs({python} - {right_python}) <= 0.001 + 0.00001 * abs({right_python}))"
        else:
            python = f"({python} {symbol} {right_python})"
    return formula, python


@st.composite
def bracketed(draw, inner):
    (formula, python), (left, right) = draw(inner), draw(st.sampled_from(["()", "[]"]))
    return left + draw(SPACE) + formula + draw(SPACE) + right, python


ATOMS = st.sampled_from(
    [(f"({number or '*'};%{name}%)", str(value)) for (number, name), value in VALUES.items()]
    + [(number, f"({number})") for number in ("0", "3", "2.5", ".5", "-1", "1e1")]
)
SUMS = chains(st.recursive(ATOMS, lambda inner: bracketed(chains(inner, "+-")), max_leaves=4), "+-")
COMPARISONS = chains(SUMS, "<>=", 2, 2)
FORMULAS = chains(
    st.recursive(COMPARISONS, lambda inner: bracketed(chains(inner, "&|")), max_leaves=4), "&|"
)


@given(FORMULAS)
def test_formulas_mean_what_python_says(pair):
    formula, python = pair
    assert holds(formula) == eval(python)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"()[]<>=&|+-*;% 1.x", "(1;%a%)", "1<2"])).map("".join) | st.text()
)
def test_any_text_is_a_formula_or_a_plain_error(text):
    with contextlib.suppress(PairscoreError):
        assert isinstance(evaluate(parse(text), lambda region: 1.0), bool)


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("1<2 | 1<2 & 2<1", False),  # one level, from the left
        ("5 - 2 - 1 = 2", True),
        ("(1;%a%) = (1;%no-gap_2%)", True),
        ("3 = 3.002", False),
        ("1000.01 = 1000", True),
        ("( 1 ; %a% ) < 3", False),
        ("[" * 5000 + "1<2" + "]" * 5000, True),
    ],
    ids=range(7),
)
def test_precedence_and_tolerance(formula, expected):
    assert holds(formula) is expected


@pytest.mark.parametrize(
    "formula, message",
    [
        ("1 < 2 < 3", "column 7"),
        ("1 <= 2", "column 4"),
        ("[1 < 2)", "column 7"),
        ("1 <", "ends too early"),
        ("(1;%a%)", "compares nothing"),
        ("[1 < 2] + 1 > 0", "needs a number"),
        ("1 & 2 < 3", "needs a comparison"),
        ("__import__('os')", "column 1"),
        pytest.param("1+" * 5000 + "1>0", "deep", id="deep"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(PairscoreError, match=message):
        parse(formula)
