"""Each family against its own forward, on the path that it should take."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from pairscore import Scorer
from pairscore.loaders import hooked
from pairscore.models import device, hooks, recurrent_hooks
from pairscore.models.decoder import Decoder
from tests.tiny import TREE_FAMILIES, Reference, save_model

CONTEXTS = ["", "The owls hunt.", "The owls hunt, and the cats sleep on the mat. 雨が降った。"]
TEXTS = [" the cat sleeps.", " the cats sleep.", " the cat", " 猫が鳴いた。", " 猫は鳴いた。"]
TABLE = pl.DataFrame([{"context": c, "text": t} for c in CONTEXTS for t in TEXTS])


def expected(folder):
    reference = Reference(folder, attn_implementation="eager")
    return [reference.score(text, context) for context, text in TABLE.iter_rows()]


def scores(scorer, table=TABLE):
    return scorer.score(table, verbatim=True)["logprob"].to_list()


@pytest.mark.parametrize("family", TREE_FAMILIES)
def test_matches_the_models_own_forward(family, tmp_path, caplog):
    folder = save_model(family, tmp_path)
    scorer = Scorer(folder, batch_tokens=37)
    assert scorer.provenance["path"] == ("hooks" if family in ("cohere", "phi") else "decoder")
    assert not [record for record in caplog.records if record.name == "pairscore"]
    assert scores(scorer) == pytest.approx(expected(folder), abs=1e-3)


def test_the_check_alone_catches_a_recurrent_layer(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))  # no verdict is shared
    monkeypatch.setattr(hooked, "_known_obstacle", lambda module: "")
    monkeypatch.delitem(recurrent_hooks._STAND_INS, "mamba_selective_scan")
    folder = save_model("mamba", tmp_path / "model", initializer_range=0.5)
    for _ in range(2):  # the second load reads the verdict from the cache
        caplog.clear()
        assert scores(Scorer(folder)) == pytest.approx(expected(folder), abs=1e-3)
        assert "plain batches" in caplog.text


def test_a_window_that_the_layers_do_not_announce_is_not_trusted(tmp_path, monkeypatch):
    # The decoder lacks this activation.
    sizes = {"sliding_window": 600, "max_position_embeddings": 700, "hidden_act": "tanh"}
    folder = save_model("mistral", tmp_path, **sizes)
    monkeypatch.setitem(
        hooks.AttentionInterface._global_mapping,
        hooks.NAME,
        lambda *args, sliding_window, **options: hooks.attention(*args, **options),
    )
    scorer, text = Scorer(folder), "xyz" * 220
    assert scorer.provenance["path"] == "hooks"
    assert scores(scorer, [text]) == pytest.approx([Reference(folder).score(text)], abs=1e-3)


def test_unknown_work_after_the_head_falls_back_to_the_models_logits(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))  # no verdict is shared
    folder = save_model("gemma2", tmp_path / "model")
    kind = type(Reference(folder).model)
    forward = kind.forward

    def bent(self, *given, **named):
        output = forward(self, *given, **named)
        output.logits = 5 * output.logits.sin()
        return output

    monkeypatch.setattr(kind, "forward", bent)
    scorer = Scorer(folder)
    assert scorer.provenance["path"] == "hooks"
    assert scores(scorer) == pytest.approx(expected(folder), abs=1e-3)


@pytest.mark.parametrize("budget", [1, 7, 64, 4096])
def test_scores_depend_on_neither_budget_nor_order_nor_neighbours(tiny_model, budget):
    scorer, right = Scorer(tiny_model, batch_tokens=budget), np.array(expected(tiny_model))
    order = np.random.default_rng(budget).permutation(len(TABLE))
    for chosen in (order, order[:4], order[:1]):
        assert scores(scorer, TABLE[chosen]) == pytest.approx(right[chosen], abs=1e-3)


def before_each_pack(monkeypatch, watch):
    embed = Decoder.embed
    monkeypatch.setattr(
        Decoder, "embed", lambda self, ops, pack: watch(len(pack)) or embed(self, ops, pack)
    )


def test_a_long_context_is_encoded_once_under_a_small_budget(tiny_model, monkeypatch):
    scorer, reference = Scorer(tiny_model, batch_tokens=128, separator=""), Reference(tiny_model)
    context, texts, seen = "qz" * 200, [digit * 12 for digit in "1234"], []
    assert len(reference.ids(context)) == 400
    before_each_pack(monkeypatch, seen.append)
    found = scores(scorer, {"context": [context] * 4, "text": texts})
    assert sum(seen) == 1 + 400 + 4 * 11
    assert max(seen) == 128
    assert found == pytest.approx([reference.score(text, context) for text in texts], abs=1e-3)


@pytest.mark.parametrize("kernel_is_right", [False, True])
def test_hooks_use_tritons_attention_only_if_it_is_right(tmp_path, monkeypatch, kernel_is_right):
    """On the CPU, Triton runs in its interpreter."""
    attention_triton = pytest.importorskip("pairscore.kernels.attention_triton")
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(hooked, "devices", SimpleNamespace(**vars(device)))
    monkeypatch.setattr(hooked.devices, "backend", lambda _device: "triton")
    launches, attend = [], attention_triton.tree_attention

    def launch(q, *others):
        launches.append(len(q))
        return attend(q, *others) if kernel_is_right else q

    monkeypatch.setattr(attention_triton, "tree_attention", launch)
    folder = save_model("cohere", tmp_path / "model", num_attention_heads=2, num_key_value_heads=1)
    scorer = Scorer(folder, batch_tokens=70)
    launches.clear()
    assert scores(scorer) == pytest.approx(expected(folder), abs=1e-3)
    assert (scorer.provenance["path"], bool(launches)) == ("hooks", kernel_is_right)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_bodies_keep_the_tree_and_full_precision_sums(tiny_model, dtype):
    scorer = Scorer(tiny_model, dtype=dtype)
    assert scorer.provenance["path"] != "plain"
    found = torch.tensor(scores(scorer), dtype=torch.float64)
    assert found.tolist() == pytest.approx(expected(tiny_model), rel=0.01)
    assert (found != found.to(getattr(torch, dtype)).double()).all()


def test_running_out_of_memory_retries_with_smaller_batches(tiny_model, caplog, monkeypatch):
    scorer = Scorer(tiny_model, batch_tokens=64)

    def cramped(nodes):
        if nodes > 20:
            raise torch.OutOfMemoryError

    before_each_pack(monkeypatch, cramped)
    assert scores(scorer) == pytest.approx(expected(tiny_model), abs=1e-3)
    assert "16 tokens" in caplog.text
