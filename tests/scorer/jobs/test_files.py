"""Awkward files through whole commands."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from pairscore.io import read_results
from pairscore.jobs import run

PAIR = {"sentence_good": "the cat sleep", "sentence_bad": "the owls sleep"}


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("kind", ["csv", "tsv"])
def test_dialogues_are_compared_and_merged(cli, score, kind):
    contexts = [f"A: Hi, {name}.\nB: Oh, hello." for name in ("Mia", "Tom", "Sue")]
    write_lines("in.jsonl", [{"context": context} | PAIR for context in contexts])
    for shard in (0, 1):
        assert score("in.jsonl", "--shard", f"{shard}/2", "-o", f"{shard}.{kind}").exit_code == 0
    assert cli("merge", f"0.{kind}", f"1.{kind}", "-o", f"out.{kind}").exit_code == 0
    assert read_results(f"out.{kind}")[0]["context"].gather_every(2).to_list() == contexts
    compared = cli("compare", f"out.{kind}")
    assert compared.exit_code == 0 and "accuracy" in compared.stdout


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_is_several_inputs(score, form):
    Path("set").mkdir()
    write_lines("set/a.jsonl", [PAIR, PAIR])
    write_lines("set/b.jsonl", [PAIR])
    name = Path(shutil.make_archive("set", form, "set")).name
    assert score(name, "-o", "all.parquet").exit_code == 0
    scores, provenance = read_results("all.parquet")
    assert scores["source_file"].to_list() == [f"{name}/a.jsonl"] * 4 + [f"{name}/b.jsonl"] * 2
    assert [entry["name"] for entry in provenance["inputs"]] == [
        f"{name}/a.jsonl",
        f"{name}/b.jsonl",
    ]
    assert score(f"{name}/b.*", "-o", "one.parquet").exit_code == 0
    assert read_results("one.parquet")[0]["source_file"].to_list() == [f"{name}/b.jsonl"] * 2


def test_an_input_that_is_saved_again_after_it_was_hashed_is_refused(score, monkeypatch):
    table, staging = pl.DataFrame([PAIR]), run.staging
    table.write_csv("pairs.csv")

    def save_first(*arguments):
        table.select("sentence_bad", "sentence_good").write_csv("pairs.csv")
        return staging(*arguments)

    monkeypatch.setattr(run, "staging", save_first)
    result = score("pairs.csv", "-o", "out.csv")
    assert result.exit_code == 2 and "pairs.csv changed while" in result.stderr
    assert not list(Path().glob("out*"))


def test_the_widest_table_is_scored(score):
    pl.DataFrame({"text": "the cat"} | {f"x{n}": "1" for n in range(1999)}).write_csv("wide.csv")
    assert score("wide.csv", "-o", "out.csv").exit_code == 0
    assert read_results("out.csv")[0].select("x1998", "status").rows() == [(1, "ok")]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "xlsx"])
def test_the_users_columns_come_back(score, kind):
    table = pl.DataFrame([{"text": "a _x000D_ b", "audio": {"rate": 8000, "path": "a.wav"}}])
    table.write_parquet("in.parquet")
    assert score("in.parquet", "-o", f"out.{kind}").exit_code == 0
    assert read_results(f"out.{kind}")[0].select(table.columns).equals(table)


@pytest.mark.parametrize("files", [1, 2])
def test_big_ids_stay_apart_beside_a_float(score, files):
    records = [{"item": item, "text": "the cat"} for item in (2**53, 2**53 + 1, 1.5)]
    parts = [records] if files == 1 else [records[:2], records[2:]]
    names = [f"{number}.jsonl" for number in range(files)]
    for name, part in zip(names, parts, strict=True):
        write_lines(name, part)
    assert score(*names, "-o", "out.parquet").exit_code == 0
    assert read_results("out.parquet")[0]["item"].to_list() == [str(r["item"]) for r in records]


def test_what_the_output_cannot_hold_is_refused_before_the_model_loads(cli):
    write_lines("in.jsonl", [{"text": "the cat", "notes": "x" * 40_000}])
    result = cli("score", "in.jsonl", "-m", "./no-such-model", "-o", "out.xlsx")
    assert result.exit_code == 2 and "over 32,767 characters" in result.stderr
