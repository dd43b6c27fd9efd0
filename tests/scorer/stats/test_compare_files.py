"""`compare` on files, from Python and as a command."""

import io
import math
import subprocess
import sys
import zipfile

import polars as pl
import pytest
from pytest import approx
from scipy import stats as scipy_stats

from pairscore.io import read_results, write_results
from pairscore.stats import compare
from tests.scores import pair_scores, pick, row, run, sentence_scores


def test_two_files_of_one_model_are_two_settings(tmp_path):
    for name, margins in {"with": [4, 4], "without": [0, 0]}.items():
        write_results(pair_scores(margins, ("TOP", "NOM")), tmp_path / f"{name}.csv", {})
    found = compare([tmp_path / "with.csv", tmp_path / "without.csv"], delta=["with", "without"])
    assert found["preference"]["run"].to_list() == ["with", "without"]
    assert row(found["delta"])["delta"] == approx(math.e / (1 + math.e) - 0.5)


def test_ratings_of_sentences_from_a_spreadsheet(tmp_path, caplog):
    scores = sentence_scores([(i // 2, "ab"[i % 2], -float(i * i % 11)) for i in range(12)])
    ratings = [3.5, 1, 6, 2, 2, 7, 4.25, 5, 1, 3]
    lines = [f"0{i // 2};{'ab'[i % 2]};{r + d}" for i, r in enumerate(ratings) for d in (-1, 1)]
    text = "\r\n".join(["Item;Condition;Rating", *lines, "5;a;NA", "77;a;3"]).replace(".", ",")
    (tmp_path / "people.csv").write_text(text, "utf-8-sig")
    result = row(compare(scores, human=tmp_path / "people.csv", ratings="rating")["correlation"])
    assert result["rho"] == approx(scipy_stats.spearmanr(scores["logprob"][:10], ratings)[0])
    assert (result["n"], result["unrated"]) == (10, 2)
    assert "1 of 21 rows match no scored item" in caplog.text


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--by", "nope"], "no column 'nope'"),
        (["--by", "condition"], "cannot be in --by"),
        (["--region", "verb"], "--level region"),
        (["--contrast", "good,ugly"], "no condition 'ugly' in the scores. Found: good, bad"),
        (["--contrast", "good"], "takes 2 names"),
        (["--contrast", "good,GOOD"], "twice"),
        (["--delta", "x,y"], "two settings"),
        (["--confidence", "95"], "between 0 and 1"),
        (["--stat", "anova"], "must be one of"),
        (["-o", "s.csv", "--overwrite"], "is an input"),
        (["-o", "old.md"], "--overwrite"),
        (["s.csv"], "given twice"),
        (["absent.csv"], "no such file"),
        (["stimuli.csv"], "holds no scores"),
    ],
)
def test_bad_calls_exit_2(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    pair_scores([1, 2]).write_csv("s.csv")
    (tmp_path / "old.md").write_text("mine")
    (tmp_path / "stimuli.csv").write_text("item,text\n1,Owls hunt.\n")
    result = run("compare", "s.csv", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert (tmp_path / "old.md").read_text() == "mine"


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "xlsx"])
def test_command_reads_any_format_and_writes_tables(tmp_path, kind):
    scores, out, items = tmp_path / f"s.{kind}", tmp_path / "t.parquet", tmp_path / "items.csv"
    write_results(pair_scores([1, 1, 1, -1]), scores, {"model": "m"})
    result = run("compare", scores, "-o", out, "--items", items)
    assert "0.750 [0.301, 0.954]" in result.stdout and "No item was" in result.stdout
    assert pick(read_results(out)[0], "table", "accuracy") == [("accuracy", 0.75)]
    assert pl.read_csv(items)["margin"].to_list() == [1, 1, 1, -1]
    assert pl.read_csv(io.StringIO(run("compare", scores, "--format", "csv").stdout))["n"][0] == 4


@pytest.mark.parametrize("flags, mark", [([], "'"), (["--plain-csv"], "")])
def test_a_label_stays_text_in_a_spreadsheet(tmp_path, flags, mark):
    scores, out, items = (tmp_path / name for name in ("s.parquet", "t.csv", "i.csv"))
    pair_scores([1, -1], kind=["=1+1", "=1+1", "+wh", "+wh"]).write_parquet(scores)
    options = ["--by", "kind", "--format", "csv", "-o", out, "--items", items, *flags]
    printed = run("compare", scores, *options).stdout_bytes
    for table in (printed, out, items):
        assert pl.read_csv(table)["kind"][:2].to_list() == [f"{mark}=1+1", f"{mark}+wh"]
    assert read_results(out)[0]["kind"][:2].to_list() == ["=1+1", "+wh"]


def test_a_list_may_be_given_in_parts(tmp_path):
    pair_scores([1], x=1, y=2, z=3).write_csv(tmp_path / "s.csv")
    printed = run("compare", tmp_path / "s.csv", "--by", "x", "--by", "y,z", "--format", "csv")
    assert printed.stdout.startswith("table,x,y,z,")


def test_models_stand_side_by_side(tmp_path):
    for model, margins in {"big": [1, 1], "small": [1, -1]}.items():
        scores = pair_scores(margins, model=model, field=["x", "x", "y", "y"])
        scores.write_parquet(tmp_path / f"{model}.parquet")
    shown = run("compare", *sorted(tmp_path.iterdir()), "--by", "field").stdout.splitlines()
    assert shown[1].split() == ["field", "big", "small"]
    assert shown[4].split()[:2] == ["y", "1.000"] and shown[4].split()[4] == "0.000"


def test_compare_and_report_never_import_torch(tmp_path):
    pair_scores([1, 2]).write_csv(tmp_path / "s.csv")
    script = (
        "import sys; from pairscore.cli import main\n"
        "for name in ('compare', 'report'): main([name, 's.csv'], standalone_mode=False)\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "report.html").exists()


def test_blimp_files_scored_together_or_apart(tiny_model, tmp_path):
    good, bad = ["Owls hunt.", "It is.", "Same."], ["Owls hunts at night.", "I.", "Same."]
    inputs = [tmp_path / f"{name}.jsonl" for name in ("x", "y")]
    for path in inputs:
        pairs = {"sentence_good": good, "sentence_bad": bad, "UID": path.stem, "pairID": range(3)}
        pl.DataFrame(pairs).write_ndjson(path)
    for out, files in {"both": inputs, "x": inputs[:1], "y": inputs[1:]}.items():
        assert run("score", *files, "-m", tiny_model, "-o", tmp_path / f"{out}.csv").exit_code == 0
    # A random model prefers the shorter sentence.
    for scores in (tmp_path / "both.csv", [tmp_path / "x.csv", tmp_path / "y.csv"]):
        table = compare(scores, by="UID")["accuracy"]
        assert pick(table, "UID", "correct", "ties", "wrong") == [
            ("x", 1, 1, 1),
            ("y", 1, 1, 1),
            ("(all)", 2, 2, 2),
            ("(macro)", 2, 2, 2),
        ]
        assert pick(compare(scores)["accuracy"], "n", "duplicated") == [(6, 0)]


def test_scores_saved_again_with_decimal_commas(tmp_path):
    pair_scores([0.5, -0.25]).write_csv(tmp_path / "s.csv", separator=";", decimal_comma=True)
    assert compare(tmp_path / "s.csv")["items"]["margin"].to_list() == [0.5, -0.25]


def test_ratings_in_cp932_beside_our_own_scores(tmp_path):
    texts = ["猫が鳴いた。", "猫を鳴いた。", "雨が降った。", "雨を降った。"]
    write_results(pair_scores([1, 2], text=texts), scores := tmp_path / "s.csv", {"model": "m"})
    lines = ["text,rating", *map("{},{}".format, texts, (5, 1, 7, 1))]
    (tmp_path / "r.csv").write_text("\n".join(lines), "cp932")
    human = ["--human", tmp_path / "r.csv", "--ratings", "rating"]
    assert "--encoding" in run("compare", scores, *human).stderr
    human += ["--encoding", "cp932"]
    assert "1.000" in run("compare", scores, *human, "--stat", "contrasts").stdout
    assert run("report", scores, *human, "-o", tmp_path / "r.html").exit_code == 0
    found = compare(scores, human=tmp_path / "r.csv", ratings="rating", encoding="cp932")
    assert pick(found["correlation"], "n", "rho") == [(4, 1)]


def test_the_tables_of_an_archive_are_several_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "s.zip", "w") as archive:
        for model in "ab":
            archive.writestr(f"{model}.csv", pair_scores([1, 2], model=model).write_csv())
    assert compare(tmp_path / "s.zip")["accuracy"]["model"].to_list() == ["a", "b"]
