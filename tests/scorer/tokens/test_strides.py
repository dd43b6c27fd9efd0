"""`--stride`, against windows that plain transformers scores one by one."""

import math
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore import PairscoreError, Scorer
from pairscore.engine.windows import Windows
from pairscore.settings import HALF_LIMIT
from tests.tiny import Reference, save_model

LIMIT = 12
TEXT = "Zebras sleep on moss and the owls hunt by night."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model("gpt2", tmp_path_factory.mktemp("short"), max_position_embeddings=LIMIT)


@pytest.fixture(scope="module")
def scorer(folder):
    return Scorer(folder)


@pytest.fixture(scope="module")
def reference(folder):
    return Reference(folder)


def plain_windows(size, first, room, stride):
    """The start, the first scored place and the end of each window."""
    end = min(room if first < room else first + stride, size)
    while first < size:
        yield max(end - room, 0), first, end
        first, end = end, min(end + stride, size)


def distributions(reference, ids, first, stride, start=(0,)):
    """Those that predict `ids[first:]`, and the one after the last."""
    found = []
    for low, scored, high in plain_windows(len(ids), first, LIMIT - len(start), stride):
        window = reference.distributions([*start, *ids[low:high]])
        found += [window[at - low + len(start) - 1] for at in range(scored, high)]
    return [*found, window[-1]]


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 30)), max_size=5),
    st.integers(1, 7),
    st.sampled_from([None, -1]),
)
def test_windows_follow_the_definition(rows, stride, start):
    n_read, n_text = np.array(rows, np.int64).reshape(-1, 2).T
    stops = np.cumsum(n_read + n_text)
    ids, opening = np.arange(sum(map(sum, rows)), dtype=np.int32), [start] * bool(start)
    found = Windows(ids, None, start, stops, n_read + n_text, n_text).strided(8, stride).sequences()
    right = [
        ([*opening, *range(stop - sum(row) + low, stop - sum(row) + high)], scored - low)
        for row, stop in zip(rows, stops, strict=True)
        for low, scored, high in plain_windows(sum(row), row[0], 8 - len(opening), stride)
    ]
    assert found.ids.tolist() == [number for window, _ in right for number in window]
    assert found.first.tolist() == [first + len(opening) for _, first in right]


@pytest.mark.parametrize("stride", [1, 5, HALF_LIMIT, LIMIT - 1])
@pytest.mark.parametrize("context", ["", "Owls", "Owls hunt by day, or so."])
def test_scores_match_plain_windows(scorer, reference, stride, context):
    ids, first = reference.ids(f"{context} {TEXT}".strip()), len(reference.ids(context))
    before = distributions(reference, ids, first, 6 if stride == HALF_LIMIT else stride)
    right = [each[token].item() for each, token in zip(before, ids[first:], strict=False)]
    table = {"context": [context], "text": [TEXT]}
    tokens = scorer.score(table, level="token", stride=stride, predictors="rank")
    assert tokens["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    ranks = [1 + int((each > score).sum()) for each, score in zip(before, right, strict=False)]
    assert tokens["rank"].to_list() == ranks
    words = scorer.score(table, level="word", stride=stride)
    assert words["word"].to_list() == TEXT.split()
    sums = [words["logprob"].sum(), scorer.score(table, stride=stride)["logprob"].item()]
    assert sums == pytest.approx([sum(right)] * 2, abs=1e-3)


def test_without_a_start_token(folder, reference):
    ids = reference.ids(TEXT)
    before = distributions(reference, ids, 1, 4, start=())
    right = [each[token].item() for each, token in zip(before, ids[1:], strict=False)]
    found = Scorer(folder, bos="none").score([TEXT], level="token", stride=4)
    assert found["logprob"].to_list() == pytest.approx([None, *right], abs=1e-4)


def test_the_word_correction_across_windows(scorer, reference):
    ids = reference.ids(" " + TEXT)
    pieces = reference.tokenizer.convert_ids_to_tokens(range(len(reference.tokenizer)))
    ends_word = [n for n, piece in enumerate(pieces) if piece[0] == "Ġ" or piece == "</s>"]
    before = distributions(reference, ids, 0, 3)
    boundary = [math.log(each[ends_word].exp().sum()) for each in before]
    cuts = [at for at, token in enumerate(ids) if token in ends_word] + [len(ids)]
    right = [
        sum(before[at][ids[at]].item() for at in range(low, high)) + boundary[high] - boundary[low]
        for low, high in pairwise(cuts)
    ]
    found = scorer.score([TEXT], level="word", stride=3, word_correction=True, leading_space=True)
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)


@pytest.mark.parametrize("bos", ["auto", "none"])
def test_a_chunk_planned_in_parts_gives_the_same(folder, monkeypatch, bos):
    scorer, options = Scorer(folder, bos=bos), {"level": "word", "word_correction": True}
    table = {"context": [None, "Owls", None, None], "text": [TEXT, TEXT, None, "a b"]}
    whole = scorer.score(table, stride=1, predictors="entropy", **options)
    sizes, plan = [], scorer._engine.model.plan
    monkeypatch.setattr("pairscore.engine.windows._MOST_TOKENS", 1)
    monkeypatch.setattr(
        scorer._engine.model,
        "plan",
        lambda part, wanted: sizes.append(len(part)) or plan(part, wanted),
    )
    in_parts = scorer.score(table, stride=1, predictors="entropy", **options)
    assert len(sizes) > 3
    for name in ("logprob", "entropy"):
        assert in_parts[name].to_list() == pytest.approx(whole[name].to_list(), abs=1e-4)


def test_a_text_that_fits_is_untouched_and_one_that_does_not_needs_it(scorer):
    table = pl.DataFrame({"text": ["the cat", TEXT]})
    plain, strided = scorer.score(table, truncate=True), scorer.score(table, stride=2)
    assert plain["logprob"].to_list() == pytest.approx([strided["logprob"][0], None], abs=1e-5)
    with pytest.raises(PairscoreError, match=f"--stride must be under {LIMIT}"):
        scorer.score(table, stride=LIMIT)


@pytest.mark.parametrize("most", [1, 3, LIMIT - 2])
def test_each_token_sees_at_most_the_max_context(scorer, reference, most):
    found = scorer.score({"context": ["Look."], "text": [TEXT]}, level="token", max_context=most)
    ids = reference.ids("Look. " + TEXT)
    right = [
        reference.token_scores([0, *ids[max(at - most, 0) : at + 1]])[-1]
        for at in range(len(reference.ids("Look.")), len(ids))
    ]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)


def test_a_max_context_past_the_models_limit_changes_nothing(scorer):
    texts = ["the cat", TEXT]
    assert scorer.score(texts, max_context=LIMIT).equals(scorer.score(texts))
