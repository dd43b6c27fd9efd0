"""The pages' own commands and examples, with a tiny model in place of the real ones."""

import json
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from pairscore import Scorer
from pairscore.suites import run_suites
from tests.scores import run
from tests.tex import tex_complaints

ROOT = Path(__file__).parents[3]
DOCS = ROOT / "docs"
STORY = "The old ferry left at dawn, and nobody on the quay saw it go through mist."
WORDS = STORY.split()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def commands(page, model):
    """The arguments of each of the page's commands."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [
        [model if before == "-m" else word for before, word in pairwise(words)]
        for words in map(shlex.split, lines)
    ]


def printed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    for folder in ("docs", "experiments/data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


def by_condition(scores, *regions):
    chosen = pl.read_csv(scores).filter(pl.col("region_name").is_in(regions))
    return chosen.pivot("condition", index="item", values="surprisal", aggregate_function="sum")


def test_three_commands_lead_from_the_spreadsheet_to_a_test_and_a_plot(tiny_model, in_a_clone):
    score, compare, report = commands("tutorial.md", tiny_model)
    printed(*score), printed(*report, "--formats", "csv,tex")
    bits = by_condition("regions.csv", "critical")
    expected = stats.ttest_rel(
        bits["trans"] - bits["trans_comma"], bits["intrans"] - bits["intrans_comma"]
    )
    assert re.search(rf"verb_type:comma .* {expected.statistic:.3f}", printed(*compare))
    assert pl.read_csv("figures/effects.csv").select("t", "p").row(2) == approx(tuple(expected))
    assert ">critical<" in Path("report.html").read_text("utf-8")
    assert tex_complaints(sorted(Path("figures").glob("*.tex")), Path.cwd()) == []


def test_islands(tiny_model, in_a_clone):
    score, compare, report = commands("islands.md", tiny_model)
    printed(*score), printed(*report)
    bits = by_condition("islands.csv", "head", "main")
    expected = stats.ttest_rel(bits["ext_isl"], bits["ext_noisl"])
    tables = printed(*compare, "--keep", "crossed")
    assert re.search(rf"ext_isl − ext_noisl +24 .* {expected.statistic:.3f}", tables)
    assert re.search(r"condition +24 +[\d.]+ +2 +46 ", tables)
    assert "Highest: item" in Path("islands.html").read_text("utf-8")


def test_topic_marking(tiny_model, in_a_clone):
    _, tables = (printed(*words) for words in commands("topic-marking.md", tiny_model))
    scores = pl.read_csv("topic.csv").filter(given="yes")
    means = scores.pivot("condition", index=["item", "setting"], values="mean_logprob")
    ratios = means.select("setting", ratio=1 / (1 + (pl.col("NOM") - pl.col("TOP")).exp()))
    ratio = dict(ratios.group_by("setting").mean().rows())
    assert scores.height == 36
    assert f"{abs(ratio['C+S+A'] - ratio['S+A']):.3f} [" in tables


def test_reading_times(tiny_model, in_a_clone):
    score, compare, _, score_sap, compare_sap = commands("reading-times.md", tiny_model)
    stories = [{"word": WORDS[::way], "zone": range(1, 17), "item": way + 2} for way in (1, -1)]
    corpus = pl.concat(map(pl.DataFrame, stories))
    corpus.write_csv("all_stories.tok", separator="\t")
    printed(*score)
    # Times that depend on surprisal alone, sorted by word as the published ones are.
    surprisal = pl.read_parquet("words.parquet")["surprisal"]
    noise = np.random.default_rng(0).normal(0, 0.1, corpus.height)
    times = corpus.with_columns(meanItemRT=300 + 4 * surprisal + noise).sort("word")
    times.write_csv("processed_wordinfo.tsv", separator="\t")
    found = pl.read_csv(printed(*compare, "--format", "csv").encode())
    assert found.select("n", "slope", "slope_1").row(0) == approx((30, 4, 0), abs=0.05)

    sentences = [" ".join(WORDS[start : start + 7]) for start in range(4)]
    sap = {"item": [1, 1, 2, 2], "condition": ["NPZ_AMB", "NPZ_UAMB"] * 2, "Sentence": sentences}
    pl.DataFrame({**sap, "disambPosition_0idx": [3, 4] * 2}).write_csv("items_ClassicGP.pivot.csv")
    printed(*score_sap)
    after = pl.read_csv("sap.csv").filter(pl.col("index") == pl.col("disambPosition_0idx") + 1)
    mean = after.filter(condition="NPZ_AMB")["surprisal"].mean()
    assert re.search(rf"spillover 1 +NPZ_AMB +2 +{mean:.3f}", printed(*compare_sap))


def test_the_recipe_that_crosses_a_lexicon_with_factors(tiny_model, in_a_clone):
    exec(blocks("r.md", "python")[0], {})
    stimuli = pl.read_csv("agreement.csv")
    assert len(stimuli) == stimuli.n_unique(["subject", "verb"]) == 24
    assert (6, "plural", "mismatch", "The nurses beside the cars", "is", "tired.") in stimuli.rows()
    _, tables = (printed(*words) for words in commands("r.md", tiny_model)[-2:])
    assert re.search(r"number:agreement +6 ", tables)


def test_the_example_suite(tiny_model):
    suite, scorer = json.loads(blocks("suites.md", "json")[0]), Scorer(tiny_model, device="cpu")
    verb = scorer.score({"context": ["猫が", "机が"], "text": ["いる。"] * 2})["logprob"]
    assert run_suites(suite, scorer)["correct"].to_list() == [verb[0] > verb[1]]


def test_the_example_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("reports.md", "python")[-1], {})
    assert "3.000 [2.500, 3.500]" in Path("figures/means.md").read_text("utf-8")
    assert "My study" in Path("page.html").read_text("utf-8")
