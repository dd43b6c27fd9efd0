"""A result that is undefined names a flag, and that flag defines it."""

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.stats import compare
from tests.scores import pair_scores, sentence_scores, unit_scores

UNPAIRED = sentence_scores(
    [(row, None, -1.0 - row**2) for row in range(4)], pair=[1, 1, 2, 2], kind=["x", "y"] * 2
)
THREE = sentence_scores([(n, c, -n * ord(c)) for n in (1, 2, 3) for c in ("ab" if n < 3 else "ac")])
GAP = unit_scores([[[0, 1], [3, 1]], [[0, 1], [5, 1]]], "ab", "xy", tokens=[[0, 1], [1, 1]])
MODELS = pl.concat([pair_scores([1, 2], model="A"), pair_scores([3, 5], model="B")])


@pytest.mark.parametrize(
    "scores, given, remedy",
    [
        (UNPAIRED, {"factors": "kind"}, {"item": "pair"}),
        (THREE, {"stats": "accuracy", "conditions": "a,b,c"}, {"conditions": "a,b"}),
        (GAP, {"region": "x", "measure": "mean"}, {"measure": "sum"}),
        (MODELS, {"factors": "model"}, {"by": "condition"}),
    ],
)
def test_the_flag_that_is_named_works(caplog, scores, given, remedy):
    def first_table(**options):
        return next(iter(compare(scores, **options).values()))

    (flag,) = remedy
    assert f"--{flag}" in first_table(**given).filter(n=0)["note"][0]
    assert f"--{flag}" in caplog.text
    assert first_table(**given | remedy)["n"].min() > 0


def test_scores_without_conditions_are_refused_with_their_columns():
    with pytest.raises(PairscoreError, match=r"--factors.*--item.*--labels.*pair, kind"):
        compare(UNPAIRED)
