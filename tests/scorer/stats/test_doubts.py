"""Items that tokens or rounding decide are counted apart, and `--keep` counts them again."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

from pairscore.io import write_results
from pairscore.stats import compare
from tests.scores import pair_scores, row, run, unit_scores


def statuses(scores, table="accuracy", **options):
    return compare(scores, **options)["items"].filter(table=table)["status"].to_list()


@pytest.mark.parametrize(
    "texts, unknown, same, status",
    [
        (["They sang kumbayah.", "They sang ꙮumbayah."], [0, 1], False, "unknown"),
        (["猫在睡觉。", "猫睡觉在。"], [4, 4], True, "unknown"),
        (["鸭子睡觉。", "睡觉鸭子。"], [3, 3], False, "unknown"),
        (["ꙮ is here.", "ꙮ are here."], [1, 1], False, "ok"),
    ],
)
def test_unknown_tokens_that_could_decide(caplog, texts, unknown, same, status):
    scores = pair_scores([-1], text=texts, n_unknown=unknown, same_tokens=same)
    assert statuses(scores) == [status]
    assert ("--keep unknown" in caplog.text) == (status == "unknown")
    assert statuses(scores, keep="unknown") == ["ok"]


def test_an_unknown_token_spoils_its_region_and_not_those_before(tmp_path):
    scores = unit_scores(np.ones((2, 2, 3)), "ab", "xyz")
    junk = (pl.col("index") == 1) & ((pl.col("item") == 0) | (pl.col("condition") == "a"))
    scores = scores.with_columns(n_unknown=junk.cast(int))
    table = compare(scores)["contrasts"]
    assert table.select("n", "unknown").rows() == [(2, 0), (0, 2), (1, 1)]
    scores.write_csv(tmp_path / "s.csv")
    assert "No item was left out" not in run("compare", tmp_path / "s.csv").stdout


def test_a_contrast_that_truncation_cuts_away():
    story = "It rained all day. " * 10
    contexts = [f"Mia left. {story}", f"They left. {story}", story, story]
    contexts += [f"{story}Mia left.", f"{story}They left.", "Mia left.", "They left."]
    scores = pair_scores([1] * 4, context=contexts, n_truncated=[12] * 6 + [0] * 2)
    assert statuses(scores) == ["truncated", "ok", "ok", "ok"]
    assert statuses(scores, keep="truncated") == ["ok"] * 4


@pytest.fixture
def particles():
    """In item 0, one token holds the noun and は, with an empty region between them."""
    bits = np.random.default_rng(0).gamma(8, size=(3, 2, 4))
    bits[:, :, 1] = bits[0, 0, 2] = 0
    scores = unit_scores(bits, ["wa", "ga"], ["noun", "gap", "particle", "rest"])
    merged, index = (pl.col("item") == 0) & (pl.col("condition") == "wa"), pl.col("index")
    swallowed = merged & (index == 2)
    return bits, scores.with_columns(
        region=pl.when(index == 1).then(pl.lit("")).otherwise("region"),
        crosses_boundary=merged & index.is_in([0, 2]),
        n_tokens=(~swallowed & (index != 1)).cast(int),
        logprob=pl.when(~swallowed).then("logprob"),
    )


@pytest.mark.parametrize("older", [False, True])
def test_a_token_across_the_edge_of_the_tested_span(caplog, particles, older):
    bits, scores = particles
    scores = scores.with_columns(pl.col("logprob").fill_null(0)) if older else scores
    effects = bits[:, 0] - bits[:, 1]
    for region, crossed, expected in (
        ("particle", 1, effects[1:, 2]),
        ("noun", 1, effects[1:, 0]),
        ("particle,rest", 1, effects[1:, 2:].sum(1)),
        ("noun,particle", 0, effects[:, :3].sum(1)),
        ("rest", 0, effects[:, 3]),
    ):
        found = row(compare(scores, region=region)["contrasts"])
        assert (found["crossed"], found["difference"]) == (crossed, approx(expected.mean()))
    assert "--region A,B" in caplog.text and "--method cloze" in caplog.text
    assert statuses(scores, conditions="wa,ga") == ["ok"] * 3


def test_a_token_that_begins_in_the_context():
    scores = pair_scores([1, 1], context="un", crosses_boundary=[True, False, False, False])
    assert statuses(scores) == ["crossed", "ok"]
    assert statuses(scores, keep="crossed") == statuses(scores.drop("context")) == ["ok", "ok"]


def test_a_verdict_within_the_margin_of_fast():
    errors = [0.01] * 4 + [0.0] * 2
    scores = pair_scores([0.019, -0.021, 1e-4], arithmetic="int16", margin=errors, item_named=True)
    assert statuses(scores) == statuses(scores, measure="mean") == ["close", "ok", "ok"]
    assert statuses(scores, keep="close") == statuses(scores.drop("arithmetic")) == ["ok"] * 3
    both = [scores, pair_scores([1, 1, 1], model="exact", item_named=True)]
    found = compare(both, stats="accuracy,preference")
    assert found["versus"].select("n", "close").row(0) == (2, 1)
    assert found["preference"].select("n", "close", "preferred").row(0) == (3, 1, 0.5)
    gold = compare(scores.with_columns(gold=pl.lit("good")), gold="gold")["f1"]
    assert gold.select("n", "close").row(0) == (2, 1)


def test_older_results_have_their_margin_in_the_provenance(tmp_path):
    bits = np.ones((3, 2, 2))
    bits[:, 1, 1] += np.array([0.039, 0.041, 0.001]) / np.log(2)
    arithmetic = pl.when(pl.col("item") < 2).then(pl.lit("int16")).otherwise(pl.lit("float32"))
    scores = unit_scores(bits, ["good", "bad"], ["subject", "verb"], tokens=2)
    scores = pl.concat(scores.with_columns(arithmetic=arithmetic, model=pl.lit(m)) for m in "mn")
    models = [{"fast": [{"margin": 0.005}, {"margin": 0.01}]}, {"fast": {"margin": 0.001}}]
    write_results(scores, tmp_path / "s.parquet", {"models": models})
    assert statuses(tmp_path / "s.parquet", region="verb") == ["close", *["ok"] * 5]
