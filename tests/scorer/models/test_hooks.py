"""Models that run their own modules: a few of each kind, against their own forward."""

import threading

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from bench import census
from pairscore import Scorer
from pairscore.models.linear import direct_feeds, pack_linears
from pairscore.models.parts import tree_attention
from pairscore.models.plain import build_rows
from tests.tiny import Reference, byte_tokenizer, random_model, save_model
from tests.tiny_trees import sequences_of

WINDOW = 48  # the longest context outruns it


@pytest.mark.parametrize(
    "name",
    [
        "minicpm3",  # latent attention, whose values are narrower than its keys
        "granite_swa",  # sinks and a window
        "deepseek_v32",  # sparse attention
        "olmo_hybrid",  # the delta rule
        "qwen4_text",  # the delta rule, sparse attention and several residual streams
        "falcon_h1",  # Mamba 2 beside attention
        "jamba",  # Mamba, path by path; it reads a linear layer's weight
        "kimi_linear",  # a delta rule with a decay for each term, path by path
        "llama4_text",  # chunks, and a temperature by position
    ],
)
def test_a_kind_of_layer_shares_prefixes_and_matches_its_own_forward(name):
    if name not in census.configurations():
        pytest.skip(f"transformers {transformers.__version__} lacks {name}")
    found = census.check(census.build(name, WINDOW), WINDOW, batch_tokens=37)
    assert found == {"path": "hooks", "error": pytest.approx(0, abs=1e-3), "note": ""}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mpt", "its attention cannot be replaced"),
        ("doge", "its attention has a mask of its own"),
        ("pegasus", "it numbers its tokens' positions by itself"),
        ("minimax", "its tokens affect each other in a way that pairscore does not know"),
    ],
)
def test_plain_batches_match_too_and_name_their_cause(name, cause):
    found = census.check(census.build(name, WINDOW), WINDOW, batch_tokens=37)
    notice = f"It is scored in plain batches, without prefix reuse: {cause}."
    assert found == {"path": "plain", "error": pytest.approx(0, abs=1e-3), "note": notice}


def test_the_notice_has_no_exceptions_text(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))  # no verdict is shared
    folder, modeling = (
        save_model("cohere", tmp_path / "model"),
        transformers.models.cohere.modeling_cohere,
    )
    forward = modeling.CohereModel.forward

    def wants_rising_positions(self, *given, position_ids=None, **named):
        assert position_ids is None or (position_ids.diff() == 1).all(), "gibberish"
        return forward(self, *given, position_ids=position_ids, **named)

    monkeypatch.setattr(modeling.CohereModel, "forward", wants_rising_positions)
    found = Scorer(folder).score(["the cat"])["logprob"][0]
    assert found == pytest.approx(Reference(folder).score("the cat"), abs=1e-3)
    assert "its code fails on tokens that branch" in caplog.text
    assert "gibberish" not in caplog.text


def test_attention_may_be_called_by_its_arguments_names(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))  # no verdict is shared
    interface = type(transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS)
    get = interface.get_interface

    def by_name(*arguments):
        def call(module, q, k, v, mask, **options):
            return get(*arguments)(module, query=q, key=k, value=v, attention_mask=mask, **options)

        return call

    monkeypatch.setattr(interface, "get_interface", by_name)
    assert Scorer(save_model("cohere", tmp_path / "model")).provenance["path"] == "hooks"


def test_other_threads_keep_their_own_recurrences(monkeypatch):
    from pairscore.models import recurrent_hooks

    model, other, seen = random_model("mamba"), random_model("mamba").eval(), []
    ids, convolve = torch.tensor([[5, 6, 7]]), recurrent_hooks.recurrences.convolve
    right = other(ids).logits

    def while_another_thread_runs(*arguments):
        if not seen:
            thread = threading.Thread(target=lambda: seen.append(other(ids).logits))
            thread.start()
            thread.join()
        return convolve(*arguments)

    monkeypatch.setattr(recurrent_hooks.recurrences, "convolve", while_another_thread_runs)
    assert Scorer(model, tokenizer=byte_tokenizer()).provenance["path"] == "hooks"
    torch.testing.assert_close(seen, [right])
    torch.testing.assert_close(other(ids).logits, right)


@pytest.mark.parametrize("clamps", [False, True])
def test_an_activation_is_fused_only_with_the_layer_that_feeds_it_directly(clamps):
    class Mlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate_proj, self.act_fn = nn.Linear(8, 8), nn.SiLU()

        def forward(self, x):
            gate = self.gate_proj(x)
            return self.act_fn(gate.clamp(max=5) if clamps else gate)

    mlp, small = Mlp().requires_grad_(False), torch.rand(3, 8)
    right = mlp(100 * small)
    with direct_feeds(mlp) as fusable:
        mlp(small)  # which the clamp leaves as it is
    pack_linears(mlp, fusable)
    assert len(fusable) == (not clamps)
    torch.testing.assert_close(mlp(100 * small), right, atol=1e-4, rtol=1e-5)


def test_experts_are_known_by_their_place_and_not_by_their_name():
    layer = nn.Module()
    layer.expert_norm, layer.cooks = nn.Linear(4, 4), nn.ModuleList([nn.Linear(4, 4)])
    x = torch.rand(3, 4)
    pack_linears(nn.Sequential(nn.ModuleList([layer]))).keep(torch.tensor([1]), 3)
    assert layer.expert_norm(x).any(1).tolist() == [False, True, False]
    assert layer.cooks[0](x).any(1).all()


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 1), min_size=2, max_size=5), min_size=1, max_size=8))
def test_sequences_that_differ_only_in_their_last_token_share_a_row(lists):
    first = [1 + number % (len(ids) - 1) for number, ids in enumerate(lists)]
    sequences = sequences_of(lists, first)
    tree = build_rows(sequences, sequences.lengths - 1)
    rows = np.split(tree.token, np.flatnonzero(tree.depth == 0)[1:])
    assert sorted(map(tuple, rows)) == sorted({tuple(ids[:-1]) for ids in lists})
    for ids, origin, start in zip(lists, sequences.bounds, first, strict=False):
        assert (tree.edge_of[origin : origin + start] == -1).all()
        for place in range(start, len(ids)):
            edge = tree.edge_of[origin + place]
            node = np.searchsorted(tree.edge_bounds, edge, "right") - 1
            path = tree.token[node - tree.depth[node] : node + 1]
            assert [*path, tree.targets[edge]] == ids[: place + 1]
            assert tree.predicts[node]


def test_longrope_switches_at_the_same_length_as_in_one_pass_over_the_text(tmp_path):
    folder = save_model("phi3", tmp_path, hidden_act="tanh")  # which the decoder lacks
    texts, reference = ["q" * size for size in range(18, 23)], Reference(folder)
    found = Scorer(folder).score(texts)["logprob"].to_list()
    assert found == pytest.approx([reference.score(text) for text in texts], abs=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["phimoe", "falcon_h1"])
def test_experts_and_recurrences_keep_the_tree_in_16_bits(name, dtype):
    found = census.check(census.build(name, WINDOW), WINDOW, batch_tokens=37, dtype=dtype)
    assert found["path"] == "hooks"
    assert found["error"] < 1.5  # of about 35 nats; rounding tips some of the routers' calls


def test_a_lack_of_memory_in_the_probe_is_not_remembered(tmp_path, monkeypatch):
    folder = save_model("cohere", tmp_path, intermediate_size=41)
    with monkeypatch.context() as patch:
        patch.setattr(tree_attention, "attend", lambda *_: torch.empty(2**58))
        assert Scorer(folder).provenance["path"] == "plain"
    assert Scorer(folder).provenance["path"] == "hooks"
