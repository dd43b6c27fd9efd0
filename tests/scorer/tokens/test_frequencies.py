"""Reading a table of word counts. test_score_options.py goes on to the scores."""

import math
import zipfile

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.tokens.frequencies import load_frequencies


def share_of_cafe(path):
    logprobs, _ = load_frequencies(str(path)).of(pl.Series(["café"]))
    return math.exp(logprobs[0])


def test_turkish_capitals_find_their_entries(tmp_path):
    (tmp_path / "a.csv").write_text("word,count\niyi,1\nışık,3\nit,4\n", "utf-8")
    logprobs, unseen = load_frequencies(str(tmp_path / "a.csv")).of(
        pl.Series(["İyi", "Işık", "It"])
    )
    assert list(map(math.exp, logprobs)) == pytest.approx([1 / 8, 3 / 8, 4 / 8])
    assert not unseen.any()


def test_a_table_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("en.csv", "word,count\ncafé,1\nthe,3\n")
        archive.writestr("fr.csv", "word,count\ncafé,1\nle,1\n")
    assert share_of_cafe(tmp_path / "a.zip/fr.csv") == pytest.approx(0.5)


@pytest.mark.parametrize("rows", ["the,50 a,30 owl,1 Total,81", "Total,81 the,50 a,30 owl,1"])
def test_a_row_of_totals_is_refused(tmp_path, rows):
    (tmp_path / "a.csv").write_text("\n".join(["word,count", *rows.split()]))
    with pytest.raises(PairscoreError, match="sum of the others"):
        share_of_cafe(tmp_path / "a.csv")


def test_a_point_that_may_mark_thousands_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("word;count\nthe;25.000\nowl;998\ncafé;500\n", "utf-8")
    with pytest.raises(PairscoreError, match=r"row 1 below the header: '25\.000' is ambiguous"):
        share_of_cafe(tmp_path / "a.csv")
