"""Results that lack the facts which the scorer now stores give the same tables."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pairscore import PairscoreError, Scorer
from pairscore.io import write_results
from pairscore.stats import compare
from tests.scores import pair_scores


def test_older_word_scores_lie_in_the_regions_that_were_scored(tiny_model, tmp_path):
    stimuli = {"item": [1, 1], "condition": ["a", "b"], "x": ["the cat", "a"], "y": ["", "the cat"]}
    now = Scorer(tiny_model, device="cpu").score(
        stimuli | {"z": ["sat down", "ran"]}, level="word", regions="x,y,z"
    )
    older = now.drop("item_named", "region", "region_index", "region_name")
    write_results(older, tmp_path / "s.parquet", {"options": {"regions": list("xyz")}})
    for region in ("x", "y,z"):
        found = [compare(each, region=region)["means"] for each in (now, tmp_path / "s.parquet")]
        assert_frame_equal(*found)


@pytest.mark.parametrize(
    "first, shard, named", [(0, None, False), (4, "1/2", False), (1, None, True)]
)
def test_older_row_numbers_are_told_from_names(tmp_path, first, shard, named):
    scores = pair_scores([1, 2, 3], text=list("abcdef")).with_columns(pl.col("item") + first)
    write_results(scores, path := tmp_path / "s.csv", {"options": {"shard": shard}})
    human = {"item": range(first, first + 3), "r": [1, 2, 3]}
    if named:
        assert compare(path, human=human, ratings="r")["correlation"]["rho"].item() == 1
    else:
        with pytest.raises(PairscoreError, match="only row numbers"):
            compare(path, human=human, ratings="r")
