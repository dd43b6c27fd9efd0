"""What a statistic counts, and which options it is scored under."""

import polars as pl
import pytest

from pairscore import PairscoreError, Scorer, evaluate
from tests.scorer.benchmarks.test_eval import NOUNS, PAIRS, command, pairs_file, write


def test_babylms_mirrored_copy_of_ewok_counts_each_pair_once(tmp_path, tiny_model):
    rows = [(f"A {noun} came.", f"No {noun} came.", "It is here.", "It is not.") for noun in NOUNS]
    mirrored = [row for a, b, c, d in rows for row in ((a, b, c, d), (b, a, d, c))]
    columns, summaries = ("Context1", "Context2", "Target1", "Target2"), []
    for copy in (rows, mirrored):
        path = write(tmp_path / "e.jsonl", [dict(zip(columns, row, strict=True)) for row in copy])
        summaries.append(evaluate(f"ewok={path}", tiny_model)["summary"])
    assert summaries[0].equals(summaries[1]) and summaries[0]["n"].item() == 16


def test_blimps_groups_are_the_papers(tmp_path, tiny_model):
    terms = ["s-selection", "argument_structure", "binding"]
    rows = [
        {"sentence_good": good, "sentence_bad": bad, "linguistics_term": term}
        for (good, bad), term in zip(PAIRS, terms, strict=False)
    ]
    groups = evaluate(f"blimp={write(tmp_path / 'a.jsonl', rows)}", tiny_model)["breakdown"]
    assert groups.select("group", "n").rows() == [("argument_structure", 2), ("binding", 1)]


def test_an_item_that_is_scored_but_lacks_a_partner_is_reported(tmp_path, tiny_model):
    rows = zip([1, 1, 2], ["good", "bad", "good"], NOUNS, strict=False)
    path = write(tmp_path / "a.jsonl", [{"item": i, "condition": c, "text": t} for i, c, t in rows])
    result = command(f"blimp={path}", "-m", tiny_model, "-o", tmp_path / "out", "-q")
    assert result.exit_code == 3 and "(1 unpaired)" in result.stderr


def test_a_scorer_keeps_its_options_and_fast_serves_only_where_it_protects(tmp_path, tiny_model):
    path, scorer = pairs_file(tmp_path / "a.jsonl"), Scorer(tiny_model, fast=True)
    tables = evaluate([f"blimp={path}", f"zhoblimp={path}"], scorer, tmp_path, name="step-5")
    assert tables["summary"]["model"].to_list() == ["step-5"] * 2
    stored = (pl.read_parquet(tmp_path / name / "step-5.parquet") for name in ("blimp", "zhoblimp"))
    assert ["margin" in scores for scores in stored] == [True, False]
    with pytest.raises(PairscoreError, match="give dtype to the Scorer"):
        evaluate(f"blimp={path}", scorer, dtype="bfloat16")
    with pytest.raises(PairscoreError, match="ray needs a model's name"):
        evaluate(f"blimp={path}", scorer, ray="local")
