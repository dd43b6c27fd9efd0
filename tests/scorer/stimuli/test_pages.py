"""The commands of inputs.md and of its two tutorials, with a tiny model and made-up corpora."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

from pairscore.cli.score import score
from tests.scorer.reports.test_tutorial import DOCS, blocks
from tests.scorer.stimuli.reading import stimuli_of_files
from tests.scores import run

STORY = "The old ferry left at dawn, and nobody on the quay saw it go through mist."
WORDS = STORY.split()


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


def test_topic_marking(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    shutil.copy(DOCS / "topic-marking.csv", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    printed = run_page("topic-marking.md", tiny_model)[1]
    scores = pl.read_csv("topic.csv").filter(given="yes")
    means = scores.pivot("condition", index=["item", "setting"], values="mean_logprob")
    ratios = means.select("setting", ratio=1 / (1 + (pl.col("NOM") - pl.col("TOP")).exp()))
    ratio = dict(ratios.group_by("setting").mean().rows())
    assert scores.height == 36
    assert f"{abs(ratio['C+S+A'] - ratio['S+A']):.3f} [" in printed


def test_reading_times(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stories = [{"word": WORDS[::way], "zone": range(1, 17), "item": way + 2} for way in (1, -1)]
    corpus = pl.concat(map(pl.DataFrame, stories))
    corpus.write_csv("all_stories.tok", separator="\t")
    sentences = [" ".join(WORDS[start : start + 6]) for start in range(4)]
    sap = {"item": [1, 1, 2, 2], "condition": ["NPZ_AMB", "NPZ_UAMB"] * 2, "Sentence": sentences}
    pl.DataFrame({**sap, "disambPosition_0idx": [3, 4] * 2}).write_csv("items_ClassicGP.pivot.csv")
    printed = run_page("reading-times.md", tiny_model)

    # Times that depend on surprisal alone, sorted by word as the published ones are.
    surprisal = pl.read_parquet("words.parquet")["surprisal"]
    noise = np.random.default_rng(0).normal(0, 0.01, corpus.height)
    times = corpus.with_columns(meanItemRT=300 + 4 * surprisal + noise).sort("word")
    times.write_csv("processed_wordinfo.tsv", separator="\t")
    exec(blocks("reading-times.md", "python")[0], names := {})
    assert names["table"]["ms"].to_list() == approx([300, 4, 0, 0, 0], abs=0.05)

    critical = pl.read_csv("sap.csv").filter(pl.col("index") == pl.col("disambPosition_0idx"))
    assert f"{critical.filter(condition='NPZ_AMB')['surprisal'].mean():.3f}" in printed[2]
