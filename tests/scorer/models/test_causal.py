"""Each family against its own forward, on the path that it should take."""

import logging

import numpy as np
import polars as pl
import pytest
import torch

from pairscore import Scorer
from pairscore.loaders import causal
from pairscore.models import device, hooks, readout
from pairscore.models.decoder import Decoder
from pairscore.models.head import LogitsHead
from pairscore.models.plain import PlainModel
from tests.tiny import DECODER_FAMILIES, PLAIN_FAMILIES, TREE_FAMILIES, Reference, save_model

CONTEXTS = ["", "The owls hunt.", "The owls hunt, and the cats sleep on the mat. 雨が降った。"]
TEXTS = [" the cat sleeps.", " the cats sleep.", " the cat", " 猫が鳴いた。", " 猫は鳴いた。"]
TABLE = pl.DataFrame([{"context": c, "text": t} for c in CONTEXTS for t in TEXTS])


def expected(folder):
    reference = Reference(folder, attn_implementation="eager")
    return [reference.score(text, context) for context, text in TABLE.iter_rows()]


def scores(scorer, table=TABLE):
    return scorer.score(table)["logprob"].to_list()


@pytest.mark.parametrize("family", [*TREE_FAMILIES, *PLAIN_FAMILIES])
def test_matches_the_models_own_forward(family, tmp_path, caplog):
    folder = save_model(family, tmp_path)
    with caplog.at_level(logging.WARNING, "pairscore"):
        scorer = Scorer(folder, batch_tokens=37)
    assert isinstance(scorer._engine.model, PlainModel) == (family in PLAIN_FAMILIES)
    assert ("plain batches" in caplog.text) == (family in PLAIN_FAMILIES)
    body = getattr(scorer._engine.model, "body", None)
    assert isinstance(body, Decoder) == (family in DECODER_FAMILIES)
    assert scores(scorer) == pytest.approx(expected(folder), abs=1e-3)


def test_the_check_alone_catches_a_recurrent_layer(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(causal, "_known_obstacle", lambda module: "")
    folder = save_model("lfm2", tmp_path)
    for _ in range(2):  # the second load reads the verdict from the cache
        caplog.clear()
        assert scores(Scorer(folder)) == pytest.approx(expected(folder), abs=1e-3)
        assert "plain batches" in caplog.text


def test_a_window_that_the_layers_do_not_announce_is_not_trusted(tmp_path, monkeypatch):
    folder = save_model("mistral", tmp_path, sliding_window=600, max_position_embeddings=700)
    monkeypatch.setattr(causal, "arithmetics", lambda module: [])
    monkeypatch.setitem(
        hooks.AttentionInterface._global_mapping,
        hooks.NAME,
        lambda *args, sliding_window, **options: hooks.attention(*args, **options),
    )
    text = "xyz" * 220
    assert scores(Scorer(folder), [text]) == pytest.approx(
        [Reference(folder).score(text)], abs=1e-3
    )


def test_unknown_work_after_the_head_falls_back_to_the_models_logits(tmp_path, monkeypatch):
    folder = save_model("gemma2", tmp_path)
    monkeypatch.setattr(readout, "logit_transform", lambda *_: None)
    scorer = Scorer(folder)
    assert isinstance(scorer._engine.model.head, LogitsHead)
    assert scores(scorer) == pytest.approx(expected(folder), abs=1e-3)


@pytest.mark.parametrize("budget", [1, 7, 64, 4096])
def test_scores_depend_on_neither_budget_nor_order_nor_neighbours(tiny_model, budget):
    scorer, right = Scorer(tiny_model, batch_tokens=budget), np.array(expected(tiny_model))
    order = np.random.default_rng(budget).permutation(len(TABLE))
    for chosen in (order, order[:4], order[:1]):
        assert scores(scorer, TABLE[chosen]) == pytest.approx(right[chosen], abs=1e-3)


def test_a_long_context_is_encoded_once_under_a_small_budget(tiny_model):
    scorer, reference = Scorer(tiny_model, batch_tokens=128, separator=""), Reference(tiny_model)
    context, texts = "qz" * 200, [digit * 12 for digit in "1234"]
    assert len(reference.ids(context)) == 400
    seen, body = [], scorer._engine.model.body
    forward = body.forward
    body.forward = lambda tokens, *rest: seen.append(len(tokens)) or forward(tokens, *rest)
    found = scores(scorer, {"context": [context] * 4, "text": texts})
    assert sum(seen) == 1 + 400 + 4 * 11
    assert max(seen) == 128
    assert found == pytest.approx([reference.score(text, context) for text in texts], abs=1e-3)


@pytest.mark.parametrize(
    ("backend", "verdict"), [("torch", False), ("triton", False), ("triton", True)]
)
def test_hooks_use_the_gpu_kernels_that_prove_themselves(tmp_path, monkeypatch, backend, verdict):
    """On the CPU, Triton runs in its interpreter."""
    pytest.importorskip(backend)
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(causal, "arithmetics", lambda module: [])
    monkeypatch.setattr(device, "backend", lambda _device: backend)
    monkeypatch.setattr(device, "is_right_and_faster", lambda *_: verdict)
    launches = []
    if backend == "triton":
        from pairscore.kernels import attention_triton

        attend = attention_triton.attend
        monkeypatch.setattr(attention_triton, "attend", lambda *a: launches.append(1) or attend(*a))
    folder = save_model("gemma2", tmp_path / "model", num_attention_heads=2, num_key_value_heads=1)
    assert scores(Scorer(folder, batch_tokens=70)) == pytest.approx(expected(folder), abs=1e-3)
    assert bool(launches) == verdict


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_bodies_keep_the_tree_and_full_precision_sums(tiny_model, dtype):
    scorer = Scorer(tiny_model, dtype=dtype)
    assert not isinstance(scorer._engine.model, PlainModel)
    found = torch.tensor(scores(scorer), dtype=torch.float64)
    assert found.tolist() == pytest.approx(expected(tiny_model), rel=0.01)
    assert (found != found.to(getattr(torch, dtype)).double()).all()


def test_running_out_of_memory_retries_with_smaller_batches(tiny_model, caplog):
    scorer = Scorer(tiny_model, batch_tokens=64)
    body = scorer._engine.model.body
    forward = body.forward

    def cramped(tokens, *rest):
        if len(tokens) > 20:
            raise torch.OutOfMemoryError
        return forward(tokens, *rest)

    body.forward = cramped
    assert scores(scorer) == pytest.approx(expected(tiny_model), abs=1e-3)
    assert body.budget.tokens == 16
    assert "Out of memory" in caplog.text
