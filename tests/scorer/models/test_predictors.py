"""Entropy, rank and top-k of each kind of model against plain transformers, and the int16 twin."""

import numpy as np
import pytest
import torch
import transformers

from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.loaders.load import load_model
from pairscore.models import arithmetic_int16
from pairscore.models.base import NoLowPrecision, Wanted, low_precision
from pairscore.models.plain import PlainModel, SplitModel
from pairscore.models.readout import Readout
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.settings import ModelSettings
from tests.tiny import save_model

LISTS = [[7, 20, 31, 42, 53], [7, 20, 31, 99], [7, 20], [8, 9, 10, 11, 12, 13, 14]]
FIRST = [1, 3, 1, 4]
SEQUENCES = Sequences(
    np.concatenate(LISTS).astype(np.int32), bounds_of(np.array([*map(len, LISTS)])), np.array(FIRST)
)
ALL = Wanted(entropy=True, rank=True, top_k=3)
needs_int16 = pytest.mark.skipif(not INSTRUCTIONS, reason="needs AVX2")


def load(folder):
    return load_model(ModelSettings(str(folder), device="cpu", batch_tokens=6))


def run(model, sequences=SEQUENCES, wanted=ALL):
    return model.run(model.plan(sequences, wanted), lambda share: None)


def assert_matches(scores, ids, distributions):
    """`distributions` has the log probabilities that predict each scored token, by its place."""
    assert np.flatnonzero(np.isfinite(scores.logprob)).tolist() == list(distributions)
    for place, logprobs in distributions.items():
        own, top = logprobs[ids[place]], logprobs.topk(3)
        assert scores.logprob[place] == pytest.approx(float(own), abs=1e-4)
        entropy = torch.distributions.Categorical(logits=logprobs).entropy()
        assert scores.entropy[place] == pytest.approx(float(entropy), abs=1e-4)
        assert scores.rank[place] == 1 + int((logprobs > own).sum())
        assert scores.top_ids[place].tolist() == top.indices.tolist()
        assert scores.top_logprobs[place] == pytest.approx(top.values.tolist(), abs=1e-4)
    unscored = np.isnan(scores.logprob)
    assert np.isnan(scores.entropy[unscored]).all()
    assert (scores.rank[unscored] == -1).all()


@pytest.mark.parametrize("kind", ["tree", "plain", "split"])
@torch.inference_mode()
def test_a_causal_model_matches_plain_transformers(tiny_model, kind):
    module = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    distributions = {}
    for start, ids, first in zip(SEQUENCES.bounds, LISTS, FIRST, strict=False):
        logprobs = module(torch.tensor([ids])).logits[0].log_softmax(-1)
        distributions |= {start + place: logprobs[place - 1] for place in range(first, len(ids))}
    tree = load(tiny_model)
    plain = PlainModel(tree.info, tree.tokenizer, Readout(module), tree.body.budget)
    model = {"tree": tree, "plain": plain, "split": SplitModel(tree, plain, 4)}[kind]
    assert_matches(run(model), SEQUENCES.ids, distributions)
    assert model.plan(SEQUENCES, ALL).n_tokens == len(SEQUENCES.ids)
    assert run(model, wanted=Wanted()).entropy is None


@torch.inference_mode()
def test_a_masked_model_matches_plain_transformers(tmp_path):
    folder = save_model("bert", tmp_path)
    model, module = load(folder), transformers.AutoModelForMaskedLM.from_pretrained(folder)
    ids, (opening, closing) = [20, 31, 42], model.tokenizer.frame
    distributions = {}
    for place in range(len(ids)):
        masked = [*opening, *ids[:place], model.tokenizer.mask_id, *ids[place + 1 :], *closing]
        logits = module(torch.tensor([masked])).logits[0, len(opening) + place]
        distributions[place] = logits.log_softmax(-1)
    groups = np.arange(3, dtype=np.int32)
    sequences = Sequences(np.array(ids, np.int32), np.array([0, 3]), np.array([0]), groups)
    assert_matches(run(model, sequences), ids, distributions)


@needs_int16
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "opt", "llama", "gemma2", "olmo2"])
def test_the_int16_twin_is_near_float32_and_leaves_it_as_it_was(family, tmp_path):
    model = load(save_model(family, tmp_path))
    wanted = Wanted(np.arange(2 * 300).reshape(2, 300) % 3 == 0, entropy=True)
    plan = model.plan(SEQUENCES, wanted)
    before, twin = model.run(plan, lambda share: None), model.low_precision()
    found = twin.run(plan, lambda share: None)
    assert (model.arithmetic, twin.arithmetic) == ("float32", "int16")
    for field in ("logprob", "mass", "entropy"):
        np.testing.assert_allclose(getattr(found, field), getattr(before, field), atol=5e-3)
    assert np.nanmax(np.abs(found.logprob - before.logprob)) > 1e-5
    np.testing.assert_array_equal(model.run(plan, lambda share: None).logprob, before.logprob)


def test_a_cpu_without_the_instructions_has_no_twin(tiny_model, monkeypatch):
    monkeypatch.setattr(arithmetic_int16, "INSTRUCTIONS", [])
    with pytest.raises(NoLowPrecision, match="AVX2"):
        low_precision(load(tiny_model))
