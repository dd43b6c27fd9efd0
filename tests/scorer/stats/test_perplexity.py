"""Perplexity and LAMBADA's accuracy, against sums worked out apart."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats as scipy_stats

from pairscore import Scorer
from pairscore.io import write_results
from pairscore.stats import compare
from tests.scores import row, sentence_scores, unit_scores

TEXTS = ["the cat sat down", "the owls hunt at night too", "a café"]


def perplexity(scores):
    return row(compare(scores, stats="perplexity")["perplexity"])


def test_every_level_gives_the_same_figures(tiny_model):
    scorer = Scorer(tiny_model, device="cpu")
    whole = scorer.score(TEXTS)
    nats, size = -whole["logprob"].sum(), len("".join(TEXTS).encode())
    expected = [
        math.exp(nats / whole["n_tokens"].sum()),
        math.exp(nats / 12),
        nats / size / math.log(2),
    ]
    rows = [{"item": n, "w": word} for n, text in enumerate(TEXTS) for word in text.split()]
    finer = [scorer.score(TEXTS, level=level) for level in ("word", "token")]
    for scores in (whole, *finer, scorer.score(rows, word_rows="w")):
        found = perplexity(scores)
        assert (found["n"], found["words"], found["bytes"]) == (3, 12, size)
        figures = [found[name] for name in ("token_perplexity", "word_perplexity", "bits_per_byte")]
        assert figures == approx(expected, rel=1e-4)


def test_the_interval_is_near_a_bootstraps():
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 30, 400)
    nats = rng.gamma(3 * tokens)
    found = perplexity(sentence_scores([(n, None, -nats[n], tokens[n]) for n in range(400)]))
    expected = scipy_stats.bootstrap(
        (nats, tokens),
        lambda a, b, axis: np.exp(a.sum(axis) / b.sum(axis)),
        paired=True,
        n_resamples=2000,
        rng=0,
    ).confidence_interval
    bounds = found["token_perplexity_low"], found["token_perplexity_high"]
    assert bounds == approx(expected, abs=0.05 * np.ptp(expected))


def test_every_token_must_be_the_likeliest():
    tokens = unit_scores(np.ones((4, 1, 2)), [None], "ab", "token")
    ranked = tokens.with_columns(rank=pl.Series([1, 1, 1, 2, 3, 1, 1, 1]))
    assert perplexity(ranked)["greedy"] == 0.5
    assert "greedy" not in perplexity(tokens)
    first_only = perplexity(sentence_scores([(1, None, -1, 2)], rank=1))
    assert first_only["greedy"] is None and "--level token" in first_only["note"]


@pytest.mark.parametrize("text, words", [("猫が来た。", None), ("Owls hunt.", 2)])
def test_words_are_not_counted_without_spaces(text, words):
    found = perplexity(sentence_scores([(1, None, -8), (2, None, None)], text=text))
    assert (found["n"], found["unscored"], found["words"]) == (1, 1, words)
    assert found["token_perplexity"] == approx(math.exp(2))


def test_bytes_without_a_score_are_not_counted_as_free(tmp_path):
    record = {"method": "causal", "start_token": None}
    write_results(sentence_scores([(1, None, -8)], text="Owls hunt."), tmp_path / "s.csv", record)
    found = perplexity(tmp_path / "s.csv")
    assert (found["bits_per_byte"], found["word_perplexity"]) == (None, None)
    assert found["token_perplexity"] == approx(math.exp(2)) and "start token" in found["note"]
