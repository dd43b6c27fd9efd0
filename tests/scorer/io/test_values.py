import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.io.values import numbers


def parse(cells, **options):
    return numbers(pl.Series("n", cells), lambda row: f"row {row}", **options).to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " -2 ", "1e3", ".5", "-inf"], [1.5, -2, 1000, 0.5, float("-inf")]),
        (["NA", "n/a", "", None, "#N/A", "3"], [None] * 5 + [3]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["\u22121\xa0002,5", "1'000", "１２"], [-1002.5, 1000, 12]),
        (["4.125", "3"], [4.125, 3]),
        (["50%", "12,5 %", None], [0.5, 0.125, None]),
        ([None], [None]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    assert parse(cells) == expected


@pytest.mark.parametrize(
    ("cells", "counts", "message"),
    [
        (["7", "1,234"], False, "row 1: '1,234' is ambiguous"),
        (["25.000", "998"], False, "row 0: '25.000' is ambiguous"),
        (["25.000", "9"], True, "row 0: '25.000' is ambiguous"),
        (["1.5", "2,5"], False, "row 1: '2,5' is not a number"),
        (["1", "low"], False, "row 1: 'low' is not a number"),
        (["5%", "3"], False, "row 0: '5%' is not a number"),
    ],
)
def test_what_is_no_number_or_may_be_two_is_refused(cells, counts, message):
    with pytest.raises(PairscoreError, match=message):
        parse(cells, counts=counts)
