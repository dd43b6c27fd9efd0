"""What the probe at load time accepts and refuses, above all in 16 bits."""

from types import SimpleNamespace

import pytest
import torch

from pairscore.loaders import probe
from pairscore.loaders.borrow import borrow
from pairscore.loaders.load import load_model
from pairscore.models.precision import InFloat32
from pairscore.plan.tree import build_tree
from pairscore.settings import ModelSettings
from tests.hub import hub_model
from tests.machines.runs import load, tiny
from tests.tiny_trees import sequences_of


@pytest.fixture(autouse=True)
def no_earlier_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))


@pytest.mark.parametrize("pack", [37, 768, 65_536])
def test_the_probe_straddles_two_packs(pack):
    made = probe.make_probe(50_000, None, None, pack)
    lists = [list(ids) for ids in (*made.checked, *made.filler)]
    nodes = build_tree(sequences_of(lists), after_last=True).node_of[: made.checked.size]
    assert nodes.min() < pack <= nodes.max()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "mixtral", "gpt_oss", "mamba"])
@torch.inference_mode()
def test_a_16_bit_forward_can_be_run_in_float32(family):
    narrow, ids = borrow(tiny(family), dtype=torch.bfloat16), torch.arange(5, 25)[None]
    with InFloat32():
        found = narrow(ids, use_cache=False).logits
    assert {weight.dtype for weight in narrow.parameters()} == {torch.bfloat16}
    expected = borrow(narrow, dtype=torch.float32)(ids, use_cache=False).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def passes(errors, own_error, routed=False):
    """Judge 100 rows with these relative errors, for a forward that errs by `own_error`."""
    exact = torch.ones(100, 4)

    def own(_ids):
        states = exact.bfloat16() * 1  # which stays float32 when the forward is widened
        if routed:
            states.topk(1)
        return states * (1 + own_error) if states.dtype == torch.bfloat16 else states

    sample = SimpleNamespace(checked=None, states=lambda _: exact * (1 + errors[:, None]))
    try:
        probe.proven(object, own, sample, (errors.tolist(), own_error, routed), warm_up=False)
    except probe.Unusable as reason:
        assert "differ" in str(reason)
        return False
    return True


def test_16_bits_are_judged_against_float32_and_beside_the_models_own_error():
    everywhere = torch.ones(100)
    assert passes(0 * everywhere, own_error=0.5)  # far from its own forward, but right
    assert passes(-0.4 * everywhere, own_error=0.25)
    assert not passes(0.4 * everywhere, own_error=0.01)
    assert not passes(torch.nan * everywhere, own_error=0.25)


def test_only_a_router_excuses_a_few_rows():
    few, many = (torch.arange(100) < 10).float(), (torch.arange(100) < 40).float()
    assert not passes(few, own_error=0.01)
    assert passes(few, own_error=0.01, routed=True)
    assert not passes(many, own_error=0.01, routed=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "granitemoehybrid"])
def test_experts_keep_the_decoder_in_16_bits(family, dtype):
    assert load(tiny(family), dtype).info.path == "decoder"


@pytest.mark.parametrize(("wrong_walks", "path"), [(1, "decoder"), (2, "hooks")])
def test_in_float32_a_router_gets_a_second_probe(wrong_walks, path, monkeypatch):
    states, asked = probe.Probe.states, []

    def one_row_off(sample, body):
        asked.append(sample.checked)
        found = states(sample, body)
        found[5] += len(asked) <= wrong_walks
        return found

    monkeypatch.setattr(probe.Probe, "states", one_row_off)
    assert load(tiny("mixtral")).info.path == path
    assert (asked[0] != asked[1])[:, 1:].all()


def test_real_weights_that_are_noisy_in_16_bits_keep_the_decoder():
    name = hub_model("EleutherAI/pythia-70m")
    settings = ModelSettings(name, device="cpu", dtype="float16", batch_tokens=32)
    assert load_model(settings).info.path == "decoder"
