"""The pages' own commands and examples, with a tiny model in place of GPT-2."""

import json
import re
import shlex
import shutil
from pathlib import Path

import polars as pl
from pytest import approx
from scipy import stats

from pairscore import Scorer
from pairscore.suites import run_suites
from tests.scores import run
from tests.tex import tex_complaints

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_three_commands_lead_from_the_spreadsheet_to_a_test_and_a_plot(
    tiny_model, tmp_path, monkeypatch
):
    shutil.copytree(DOCS, tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(block.replace("\\\n", " ")) for block in blocks("tutorial.md", "sh")]
    assert [words[:2] for words in commands] == [
        ["pairscore", c] for c in ("score", "compare", "report")
    ]
    results = [
        run(*(tiny_model if word == "openai-community/gpt2" else word for word in words[1:]))
        for words in commands
    ]
    assert [result.exit_code for result in results] == [0, 0, 0]

    critical = pl.read_csv("regions.csv").filter(region_name="critical")
    assert critical["region"].equals(pl.read_csv(DOCS / "garden-path.csv")["critical"])
    bits = critical.pivot("condition", index="item", values="surprisal")
    expected = stats.ttest_rel(bits["trans"], bits["trans_comma"])
    assert f"{expected.statistic:.3f}" in results[1].stdout and "Interaction" in results[1].stdout
    assert pl.read_csv("figures/contrasts.csv").select("t", "p").row(0) == approx(tuple(expected))
    assert "<svg" in Path("report.html").read_text("utf-8")
    assert ">critical<" in Path("figures/regions.svg").read_text("utf-8")
    assert tex_complaints(sorted(Path("figures").glob("*.tex")), tmp_path) == []


def test_the_example_suite(tiny_model):
    suite, scorer = json.loads(blocks("suites.md", "json")[0]), Scorer(tiny_model, device="cpu")
    verb = scorer.score({"context": ["猫が", "机が"], "text": ["いる。"] * 2})["logprob"]
    assert run_suites(suite, scorer)["correct"].to_list() == [verb[0] > verb[1]]


def test_the_example_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("reports.md", "python")[-1], {})
    assert "3.000 [2.500, 3.500]" in Path("figures/means.md").read_text("utf-8")
    assert "My study" in Path("page.html").read_text("utf-8")
