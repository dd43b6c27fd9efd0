"""Reading a table of word counts. test_score_options.py goes on to the scores."""

import math
import zipfile

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.settings import Dialect
from pairscore.tokens.frequencies import load_frequencies
from tests.scores import run


def share_of_cafe(path, **dialect):
    logprobs, _ = load_frequencies(str(path), Dialect(**dialect)).of(pl.Series(["café"]))
    return math.exp(logprobs[0])


def test_the_dialect_flags_apply(tmp_path):
    (tmp_path / "a.csv").write_text("word^count\ncafé^1\nthe^3\n", "mac_roman")
    found = share_of_cafe(tmp_path / "a.csv", delimiter="^", encoding="mac_roman")
    assert found == pytest.approx(0.25)


@pytest.mark.parametrize("flag", [{"format": "txt"}, {"delimiter": ";"}, {"encoding": "cp1252"}])
def test_a_flag_that_is_meant_for_the_stimuli_does_no_harm(tmp_path, flag):
    (tmp_path / "a.csv").write_text("word,count\ncafé,1\nthe,3\n", "utf-8")
    assert share_of_cafe(tmp_path / "a.csv", **flag) == pytest.approx(0.25)


def test_the_dialect_flags_reach_the_frequencies(tiny_model, tmp_path):
    (tmp_path / "a.csv").write_text("item^text\n1^cat\n")
    (tmp_path / "counts.csv").write_text("word^count\ncat^1\ndog^3\n")
    flags = ("--delimiter", "^", "--frequencies", tmp_path / "counts.csv")
    result = run("score", tmp_path / "a.csv", "-m", tiny_model, "-o", tmp_path / "a.arrow", *flags)
    assert result.exit_code == 0, result.output
    assert pl.read_ipc(tmp_path / "a.arrow")["unigram_logprob"].exp().item() == pytest.approx(0.25)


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


def test_a_point_that_may_mark_thousands_gets_a_notice(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("word;count\nthe;1.002\nowl;998\n")
    share_of_cafe(tmp_path / "a.csv")
    assert "'1.002' is read as a decimal point" in caplog.text
