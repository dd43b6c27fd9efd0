"""The layouts and commands of inputs.md, with a tiny model."""

import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from pairscore.cli.score import score
from tests.scorer.reports.test_tutorial import DOCS, blocks
from tests.scorer.stimuli.reading import stimuli_of_files
from tests.scores import run


def run_page(page, model):
    """The output of each of the page's commands."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    outputs = []
    for program, *words in map(shlex.split, lines):
        if "-m" in words:
            words[words.index("-m") + 1] = model
        result = run(*words)
        assert (program, result.exit_code) == ("pairscore", 0), result.output
        outputs.append(result.stdout)
    return outputs


def layouts():
    section = (DOCS / "inputs.md").read_text("utf-8").split("## Layouts")[1].split("\n## ")[0]
    rows = [re.split(r"(?<!\\)\|", line)[1:4] for line in section.splitlines() if "<br>" in line]
    return [pytest.param(cells, options, id=shape.strip()) for shape, cells, options in rows]


@pytest.mark.parametrize(("rows", "options"), layouts())
def test_each_layout_reads_its_rows_without_a_notice(tmp_path, caplog, rows, options):
    lines = re.findall(r"`(.*?)`", rows)
    path = tmp_path / ("a.csv" if "," in lines[0] else "a.txt")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    words = shlex.split(options.strip(" `").replace(r"\|", "|"))
    parsed = score.make_context("score", [str(path), "-m", "model", *words]).params
    given = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
    result = stimuli_of_files(path, **{name: parsed[name] for name in given})
    assert result.height in (2, 6) and result["item"].n_unique() == 1
    assert result["_text"].n_unique() > 1 or result["_context"].n_unique() > 1
    assert result["_status"].is_null().all() and not caplog.text


def test_the_two_prefix_method(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = {
        "sentence_good": "Only Mia would ever sing.",
        "sentence_bad": "Even Mia would ever sing.",
        "two_prefix_prefix_good": "Only Mia would",
        "two_prefix_prefix_bad": "Even Mia would",
        "two_prefix_word": "ever",
    }
    Path("only_npi_licensor_present.jsonl").write_text(json.dumps(row))
    assert "Accuracy" in run_page("inputs.md", tiny_model)[1]
    scored = pl.read_csv("two-prefix.csv").select("context", "text").rows()
    assert scored == [("Only Mia would", "ever"), ("Even Mia would", "ever")]
