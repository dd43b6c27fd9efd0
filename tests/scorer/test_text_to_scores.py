"""Start tokens, joining, statuses and truncation, through `Scorer`."""

import math
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import polars as pl
import pytest

from pairscore import PairscoreError, Scorer
from pairscore.engine.engine import Engine
from tests.tiny import Reference, byte_tokenizer, save_model, unigram_tokenizer


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model)


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model)


@pytest.fixture(scope="module")
def unigram(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unigram")
    return Scorer(
        save_model("gpt2", folder, unigram_tokenizer("<s> $A </s>"), max_position_embeddings=12)
    )


@pytest.mark.parametrize("template", ["$A", "<s> $A", "$A </s>", "<s> $A </s>"])
def test_exactly_one_start_token_and_nothing_appended(tmp_path, template):
    folder = save_model("gpt2", tmp_path, byte_tokenizer(template))
    reference = Reference(folder)
    found = Scorer(folder).score(["Owls hunt.", "<s>Owls hunt."])
    assert found["logprob"].to_list() == pytest.approx(
        [reference.score("Owls hunt.")] * 2, abs=1e-4
    )
    assert found["n_tokens"].to_list() == [len(reference.ids("Owls hunt."))] * 2


def test_without_a_start_token_the_first_score_is_null(tiny_model, reference):
    scorer, right = Scorer(tiny_model, bos="none"), reference.token_scores(reference.ids("xyz"))
    assert scorer.score(["xyz"], level="token")["logprob"].to_list() == pytest.approx(
        [None, *right], abs=1e-4
    )
    found = scorer.score(["xyz", "x"])
    assert found["logprob"].to_list() == pytest.approx([sum(right), None], abs=1e-4)
    assert found.select("n_tokens", "status").rows() == [(2, "ok"), (None, "no token to score")]


def test_a_chosen_start_token_is_not_taken_from_the_text(tiny_model, reference):
    found = Scorer(tiny_model, bos="x").score(["xyz"])["logprob"].item()
    assert found == pytest.approx(sum(reference.token_scores(reference.ids("xxyz"))), abs=1e-4)


@pytest.mark.parametrize(
    ("separator", "context", "text", "unscored", "scored"),
    [
        (None, "Owls hunt.", "the cat", "Owls hunt.", " the cat"),
        (None, "Owls hunt. ", "the cat", "Owls hunt.", " the cat"),
        (None, "Owls hunt.\n", "the cat", "Owls hunt.\n", "the cat"),
        (None, "Owls hunt.", "Zebras", "Owls hunt.", " Zebras"),
        (None, "雨が降った。", "鱚", "雨が降った。", "鱚"),
        (" ## ", "Owls", "the cat", "Owls ##", " the cat"),
    ],
)
def test_what_is_scored_after_a_context(
    tiny_model, reference, separator, context, text, unscored, scored
):
    found = Scorer(tiny_model, separator=separator).score({"context": [context], "text": [text]})
    assert found["logprob"].item() == pytest.approx(reference.score(scored, unscored), abs=1e-4)
    assert not found["crosses_boundary"].item()


def test_a_token_across_the_contexts_end_is_scored_and_flagged(unigram):
    table = {"context": ["雨が降っ", "猫が"], "text": ["た。", "鳴いた。"]}
    assert unigram.score(table, level="token")["piece"].to_list() == ["った", "。", *"鳴いた。"]
    assert unigram.score(table).select("n_tokens", "crosses_boundary").rows() == [
        (2, True),
        (4, False),
    ]


def test_unknown_tokens_are_counted_and_equal_ids_tie(unigram):
    found = unigram.score(
        {"item": [1, 1, 2], "text": ["鱧を食べた。", "鱚を食べた。", "鱚を食べた。"]}
    )
    assert found.select("n_unknown", "same_tokens").rows() == [(1, True), (1, True), (1, False)]
    assert found["logprob"][0] == found["logprob"][1]


@pytest.mark.parametrize("level", ["sentence", "token", "word"])
def test_rows_that_cannot_be_scored_keep_their_place(scorer, level):
    texts = [None, "x", "", " \u3000", "x" * 512, "y"]
    found = scorer.score({"text": texts, "note": list("abcdef")}, level=level)
    too_long = "too long: 513 tokens, and the model takes 512"
    assert found["status"].to_list() == [
        "missing text",
        "ok",
        "empty text",
        "empty text",
        too_long,
        "ok",
    ]
    assert found["logprob"].is_null().to_list() == [True, False, True, True, True, False]
    assert found["note"].to_list() == list("abcdef")
    for nothing in (pl.DataFrame({"text": [None]}), pl.DataFrame(schema={"text": pl.String})):
        assert scorer.score(nothing, level=level).schema == found.drop("note").schema


def test_the_longest_sentence_that_fits_is_scored(scorer, reference):
    assert scorer.score(["x" * 511])["logprob"].item() == pytest.approx(
        reference.score("x" * 511), abs=1e-3
    )


def test_truncation_cuts_all_conditions_of_an_item_alike(unigram):
    context = "花子の会社の雨が降"  # with its dummy prefix, 10 tokens
    table = {
        "item": [1, 1, 1, 2],
        "context": [context] * 4,
        "text": ["笑", "笑いた。", "笑" * 12, "笑"],
    }
    assert unigram.score(table)["logprob"].is_null().to_list() == [False, True, True, False]
    found = unigram.score(table, truncate=True)
    assert found["n_truncated"].to_list() == [3, 3, None, 0]
    reference = Reference(unigram.provenance["model"])
    right = reference.token_scores([0, *reference.ids(context + "笑いた。")[3:]])[-4:]
    assert found["logprob"][:2].to_list() == pytest.approx([right[0], sum(right)], abs=1e-4)


def test_a_token_that_the_weights_lack_gets_a_status(tmp_path):
    found = Scorer(save_model("gpt2", tmp_path, vocab_size=260)).score(["x", "the cat"])
    assert found["status"].to_list() == ["ok", "it has a token that the model's weights lack"]


def test_a_score_that_is_not_finite_gets_a_status(scorer, reference, monkeypatch):
    run, (q,), (y,) = Engine.run, reference.ids("q"), reference.ids("y")

    def overflowing(engine, batch, *rest, **named):
        scores, ids = run(engine, batch, *rest, **named), batch.encoded.sequences.ids
        scores.logprob[ids == q], scores.logprob[ids == y] = math.nan, -math.inf
        return scores

    monkeypatch.setattr(Engine, "run", overflowing)
    found = scorer.score(["q" * 30, "xra", "y" * 30, "z"])
    assert found["status"].to_list() == ["the model gave no finite score", "ok"] * 2
    assert found["logprob"][1] == pytest.approx(reference.score("xra"), abs=1e-4)


def test_tables_of_every_library_and_many_chunks_give_one_result(scorer, monkeypatch):
    table = pl.DataFrame(
        {"item": [3, 1, 2, 3, 1, 2], "text": ["b x", "a", "c c", "b x", "a y", "d"]}
    )
    whole = scorer.score(table)
    monkeypatch.setattr("pairscore.engine.chunks.MAX_BYTES", {"cpu": 3, "gpu": 3})
    for given in (table, table.to_arrow(), pd.DataFrame(table.to_dict(as_series=False))):
        found = scorer.score(given)
        assert found["logprob"].to_list() == pytest.approx(whole["logprob"].to_list(), abs=1e-4)
        assert found["same_tokens"].to_list() == [True, False, False] * 2


def test_threads_may_share_a_scorer(scorer):
    tables = [{"context": ["owls " * n] * 2, "text": ["a b", "c" * n]} for n in range(1, 25)]
    alone = [scorer.score(table) for table in tables]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(pl.DataFrame.equals, pool.map(scorer.score, tables), alone))


def test_provenance(scorer, tiny_model):
    assert (
        scorer.provenance.items()
        >= {"model": tiny_model, "start_token": "<s>", "dtype": "float32"}.items()
    )
    assert scorer.provenance["revision"].startswith("sha256:")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "not available"),
        ({"device": "tpu"}, "unknown device"),
        ({"bos": "many tokens"}, "not one token"),
        ({"method": "cloze"}, "is a causal LM"),
        ({"dtype": "int8"}, "dtype must be"),
    ],
)
def test_bad_options_name_their_cause(tiny_model, options, message):
    with pytest.raises(PairscoreError, match=message):
        Scorer(tiny_model, **options)
