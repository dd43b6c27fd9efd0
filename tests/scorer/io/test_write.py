import csv
import errno
import json
import os

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pairscore import PairscoreError
from pairscore.io import check_output, read_results, read_table, write_results
from pairscore.io.write import OUTPUT_FORMATS, write_frames

RESULT = pl.DataFrame(
    {
        "rating": [1, None, 3],
        "item": ["007", "007", "1.0"],
        "text": ['"Go,"\tshe\nsaid', "=1+1", "NA"],
        "context": [["雨だ。", "b"], None, []],
        "logprob": [-1.2345678901234, None, -1e-9],
        "same_tokens": [True, False, None],
    }
)
PROVENANCE = {"model": "模型", "separator": None, "inputs": [{"name": "a"}]}


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
@pytest.mark.parametrize("rows", [1, 3])
def test_results_come_back_with_their_types_and_provenance(tmp_path, kind, rows):
    write_frames(RESULT.iter_slices(rows), tmp_path / f"out.{kind}", PROVENANCE, False)
    frame, provenance = read_results(tmp_path / f"out.{kind}")
    assert_frame_equal(frame, RESULT, check_exact=True)
    assert provenance == PROVENANCE


def test_scores_have_their_types_without_the_sidecar(tmp_path):
    (tmp_path / "out.csv").write_text(
        "item,logprob,n_tokens,same_tokens\n007,-1.5,3,TRUE\n8,NA,,\n"
    )
    frame, provenance = read_results(tmp_path / "out.csv")
    assert (frame.rows(), provenance) == ([("007", -1.5, 3, True), ("8", None, None, None)], {})


def test_a_newer_result_format_is_refused(tmp_path):
    write_results(RESULT, tmp_path / "out.csv", {})
    (tmp_path / "out.csv.provenance.json").write_text(json.dumps({"result_format": 3}))
    with pytest.raises(PairscoreError, match="result format 3"):
        read_results(tmp_path / "out.csv")


def test_standard_output_is_tsv(capsysbinary):
    write_results(pl.DataFrame({"text": ["=猫"], "logprob": [-1.5]}), None, {})
    assert capsysbinary.readouterr().out.decode() == "text\tlogprob\n=猫\t-1.5\n"


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, kind):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / f"out.{kind}").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PairscoreError, match="No space left"):
        write_results(RESULT, path, {}, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("name", "overwrite", "message"),
    [
        ("out.txt", False, "must end in"),
        ("absent/out.csv", False, "does not exist"),
        ("old.csv", False, "--overwrite"),
        ("in.csv", True, "is an input"),
        ("link.csv", True, "is an input"),
        ("folder.csv", True, "not a regular file"),
    ],
)
def test_outputs_that_are_refused(tmp_path, name, overwrite, message):
    for made in ("in.csv", "old.csv"):
        (tmp_path / made).touch()
    (tmp_path / "link.csv").hardlink_to(tmp_path / "in.csv")
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(PairscoreError, match=message):
        check_output(tmp_path / name, [tmp_path / "in.csv"], overwrite)


def test_a_score_that_is_no_number_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "scores.csv").write_text("item,logprob\n1,-2.5\n2,low\n")
    with pytest.raises(PairscoreError, match="line 3: 'low'"):
        read_results(path)


@pytest.mark.parametrize(("kind", "mark"), [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize("plain", [False, True])
def test_no_text_is_a_formula_unless_the_csv_is_plain(tmp_path, kind, mark, plain):
    risky, harmless = ["=1+1", "+wh", "- Who left?", "@Mia", "\t=1", "'=1"], ["-1.5", "'Tis"]
    table = pl.DataFrame({"+wh": risky + harmless, "logprob": -1.5, "same_tokens": True})
    write_results(table, path := tmp_path / f"out.{kind}", {}, plain_csv=plain)
    rows = list(csv.reader(path.read_text().splitlines(), delimiter=mark))
    escape = "" if plain else "'"
    assert [row[0] for row in rows] == [escape + cell for cell in ["+wh", *risky]] + harmless
    assert rows[1][1:] == ["-1.5", "TRUE"]
    assert read_results(path)[0].equals(table)
    assert read_table(path)["+wh"].equals(table["+wh"])
    if not plain:
        path.with_name(f"out.{kind}.provenance.json").unlink()
        assert read_results(path)[0].equals(table)
