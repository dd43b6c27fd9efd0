"""The decoder against each family's own forward, and what takes over when it fails.

Without a GPU, the GPU's arithmetics run in Triton's interpreter. Imports no polars.
"""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.loaders import causal, probe
from pairscore.loaders.borrow import borrow
from pairscore.loaders.families import Reader
from pairscore.loaders.network import body_of
from pairscore.models import device as devices
from pairscore.models.arithmetic_cpu import Float32Arithmetic
from pairscore.models.arithmetic_torch import TorchArithmetic
from pairscore.models.attention import AttentionBody
from pairscore.models.base import ModelInfo, NoLowPrecision, Wanted
from pairscore.models.budget import Budget
from pairscore.models.decoder import Decoder
from pairscore.models.parts.pack import packs
from pairscore.models.parts.router import Router
from pairscore.models.plain import PlainModel
from pairscore.networks.transformer import Transformer, TransformerShape
from pairscore.plan.tree import build_tree
from tests.tiny import DECODER_FAMILIES, MORE_DECODER_FAMILIES, random_model
from tests.tiny_trees import branching, sequences_of

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
INFO = ModelInfo("tiny", "1", 0, 512, vocabulary=304)
# They branch, and outrun the windows. Their first tokens are only read, so those rows are pruned.
LISTS = [[5, *range(9, 21)], [5, *range(9, 16), 40, 41, 42], [6, 7, 8, 9]]
FIRST = 3
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
PARTLY_ROTARY = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
GEMMA_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0,
}
NEW_PARTS = [
    *("bloom", "gpt_oss", "deepseek_v3", "qwen3_5_text", "granitemoehybrid", "lfm2", "gemma4_text")
]
VARIANTS = [
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"}),
    ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False}),
    ("llama", {"rope_parameters": YARN, "attention_bias": True, "mlp_bias": True}),
    ("llama", {"sliding_window": 3}),  # which Llama ignores
    ("phi3", {"rope_parameters": PARTLY_ROTARY, "sliding_window": 5}),
    ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False, "rope_parameters": YARN}),
    ("deepseek_v3", {"n_group": 1, "topk_group": 1, "norm_topk_prob": False}),
    ("mixtral", {"num_experts_per_tok": 3}),  # all of them
    ("qwen3_5_text", {"layer_types": ["full_attention", "linear_attention"]}),
    ("granitemoehybrid", {"num_local_experts": 0, "position_embedding_type": "rope"}),
    ("gemma4_text", GEMMA_EXPERTS),
]


@pytest.fixture(autouse=True)
def no_earlier_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))


def tiny(family, **changes):
    module = random_model(family, **changes).eval().requires_grad_(False)
    module.set_attn_implementation("eager")
    # Vectors start as ones or zeros, which would hide one that is swapped or dropped.
    for name, weight in module.state_dict().items():
        if weight.ndim == 1 or name.endswith("_proj_bias"):
            weight += 0.3 * torch.randn_like(weight)
        if name.endswith("A_log"):  # slow decays let a wrong state show
            weight -= 3
    return module


def gpu_arithmetic(name):
    pytest.importorskip("triton")
    from pairscore.models.arithmetic_gpu import GpuArithmetic, SplitArithmetic

    if name == "split":
        return SplitArithmetic(DEVICE)
    return GpuArithmetic(getattr(torch, name), DEVICE)


def decoder_of(module, arithmetic, tokens=9):
    on_cpu = isinstance(arithmetic, Float32Arithmetic)
    reader = Reader(borrow(module, None if on_cpu else DEVICE))
    return Decoder(reader.ends(), map(reader.layer, range(len(reader))), arithmetic, Budget(tokens))


def states(body):
    sequences = sequences_of(LISTS, [FIRST] * len(LISTS))
    tree = build_tree(sequences)
    nodes, found = zip(*body.budget.attempt(lambda: list(body.walk(tree))), strict=True)
    predicting = tree.node_of[np.flatnonzero(tree.edge_of >= 0) - 1]
    return torch.cat(found).cpu().float()[np.searchsorted(np.concatenate(nodes), predicting)]


def own_states(forward):
    return torch.cat([forward(torch.tensor([ids]))[0][FIRST - 1 : -1] for ids in LISTS])


def assert_matches(body, module, tolerance=2e-5):
    expected = own_states(lambda ids: module.base_model(ids).last_hidden_state)
    torch.testing.assert_close(states(body), expected, atol=tolerance, rtol=tolerance)


def load(module):
    return causal.causal_model(borrow(module), lambda: borrow(module), INFO, None, 40)


def assert_scores_as_its_forward(model, module):
    found = model.run(model.plan(sequences_of(LISTS[:1]), Wanted()), lambda _: None).logprob[1:]
    ids = torch.tensor(LISTS[0])
    with torch.no_grad():
        logprobs = copy.deepcopy(module).eval()(ids[None]).logits[0].log_softmax(-1)
    assert found == pytest.approx(logprobs[range(len(ids) - 1), ids[1:]].numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "changes"), [*((f, {}) for f in DECODER_FAMILIES | MORE_DECODER_FAMILIES), *VARIANTS]
)
def test_the_cpu_kernels_match_the_models_own_forward(family, changes):
    module = tiny(family, **changes)
    assert_matches(decoder_of(module, Float32Arithmetic()), module)


@pytest.mark.parametrize("family", NEW_PARTS)
def test_each_part_in_plain_torch_matches_the_models_own_forward(family):
    module = tiny(family)
    exact = decoder_of(module, TorchArithmetic(torch.float32, DEVICE))
    assert_matches(exact, module)
    errors = (states(exact.low_precision()) - states(exact)).abs().amax(1)
    assert 0 < errors.median() < 2e-2  # in float16, where a router may choose otherwise for a few


@pytest.mark.parametrize("family", ["gpt_neox", "gemma2", "olmo2", "deepseek_v3", "qwen3_5_text"])
def test_split_float32_in_triton_matches_the_models_own_forward(family):
    module = tiny(family)
    assert_matches(decoder_of(module, gpu_arithmetic("split")), module)


@pytest.mark.parametrize("family", ["gpt2", "gemma3_text"])
def test_the_float16_twin_is_close_and_leaves_its_model_exact(family):
    module = tiny(family)
    exact = decoder_of(module, gpu_arithmetic("split"))
    twin = exact.low_precision()
    assert twin.layers[0].mixer.qkv.weight.dtype == torch.float16
    assert_matches(twin, module, 2e-2)
    assert_matches(exact, module)
    with pytest.raises(NoLowPrecision, match="already"):
        twin.low_precision()


@pytest.mark.skipif(not INSTRUCTIONS, reason="this CPU has no int16 tile")
@pytest.mark.parametrize("family", [*NEW_PARTS, "nemotron_h"])
def test_each_parts_int16_twin_is_close_and_gives_each_nodes_noise(family):
    module = tiny(family)
    exact = decoder_of(module, Float32Arithmetic())
    twin = exact.low_precision()
    assert_matches(twin, module, 1e-2)
    states(exact)
    assert exact.noise is None
    assert len(twin.noise) == len(build_tree(sequences_of(LISTS)))
    assert (twin.noise > 0).all()
    assert np.isfinite(twin.noise).mean() > 0.1


@pytest.mark.skipif(not INSTRUCTIONS, reason="this CPU has no int16 tile")
def test_a_routers_close_call_puts_its_node_and_the_nodes_below_in_doubt():
    module = tiny("mixtral", num_hidden_layers=1, num_experts_per_tok=1)
    layer, embedding = module.model.layers[0], module.model.embed_tokens.weight
    layer.self_attn.o_proj.weight.zero_()  # so the router sees each token's own embedding
    layer.mlp.gate.weight.zero_()[:2, 0] = torch.tensor([1.0, -1.0])
    embedding[:, 0], embedding[12, 0] = 1.0, 1e-6
    twin = decoder_of(module, Float32Arithmetic(), tokens=3).low_precision()
    tree = build_tree(sequences_of([[10, 11, 12, 13, 14, 15], [10, 11, 16, 17]]))
    list(twin.walk(tree))
    assert tree.token[np.isinf(twin.noise)].tolist() == [12, 13, 14]


@pytest.mark.parametrize("options", [{}, {"sigmoid": True, "groups": 4, "active_groups": 2}])
def test_no_change_within_a_routers_leeway_changes_its_choice(options):
    torch.manual_seed(0)
    router = Router(torch.eye(16), None, 3, preference=0.1 * torch.randn(16), **options)
    logits = torch.randn(4000, 16)
    routes = router.route(logits)
    pushes = torch.randn_like(logits).sign() * routes.leeway[:, None]

    def changed(times):
        experts = router.route(logits + times * pushes).experts
        return (experts.sort().values != routes.experts.sort().values).any(1).float().mean()

    assert changed(0.99) == 0
    assert changed(3) > 0.1


@pytest.mark.parametrize("family", ["granitemoehybrid", "gemma4_text", "bloom"])
def test_the_loader_proves_a_family_with_new_parts(family):
    module = tiny(family)
    model = load(module)
    assert model.info.path == "decoder"
    assert_scores_as_its_forward(model, module)


@pytest.mark.parametrize("lengths", [(20, 21, 30, 4), (20, 4), (21, 30)])  # the limit is 20
def test_long_rope_rotates_each_text_as_its_length_asks(lengths):
    module, lists = tiny("phi3"), [list(range(5, 5 + length)) for length in lengths]
    with torch.no_grad():
        own = [module(torch.tensor([ids])).logits[0].log_softmax(1) for ids in lists]
    expected = torch.cat(
        [p[range(len(ids) - 1), ids[1:]] for p, ids in zip(own, lists, strict=True)]
    )
    model = load(module)
    assert model.info.path == "decoder"

    def scores(model, field="logprob"):
        found = model.run(model.plan(sequences_of(lists), Wanted()), lambda _: None)
        return getattr(found, field)[~np.isnan(found.logprob)]

    assert scores(model) == pytest.approx(expected.numpy(), abs=1e-4)
    if INSTRUCTIONS:
        twin = model.low_precision()
        assert scores(twin) == pytest.approx(expected.numpy(), abs=2e-2)
        assert (scores(twin, "noise") > 0).all()
    if 30 in lengths:
        with pytest.raises(RuntimeError, match="LongRoPE"):
            scores(model.short)


@pytest.mark.parametrize(
    ("family", "place"), [("gpt_neo", "attention_type"), ("gemma2", "attn_logit_softcapping")]
)
def test_a_window_or_a_cap_that_transformers_keeps_elsewhere_is_not_taken_for_none(family, place):
    module = tiny(family)
    for part in module.modules():
        vars(part).pop(place, None)
    with pytest.raises(AttributeError, match=place):
        Reader(module).layer(1)


@pytest.mark.parametrize("kernels", ["numba", "triton"])
def test_a_pack_may_hold_no_node_that_predicts(kernels):
    module = tiny("gpt2", num_hidden_layers=1, num_attention_heads=1)
    arithmetic = Float32Arithmetic() if kernels == "numba" else gpu_arithmetic("float32")
    assert_matches(decoder_of(module, arithmetic, tokens=2), module)


def test_weights_saved_in_16_bits_take_no_more_memory_when_split():
    module = tiny("llama").bfloat16().float()
    body = decoder_of(module, gpu_arithmetic("split"))
    assert (
        body.layers[0].mixer.out.weight.nbytes
        == module.model.layers[0].self_attn.o_proj.weight.nbytes
    )
    assert_matches(body, module)


def test_a_16_bit_model_runs_in_its_own_dtype_with_a_float32_stream():
    module = tiny("llama")
    assert_matches(
        decoder_of(copy.deepcopy(module).half(), gpu_arithmetic("float16")), module, 2e-2
    )


def test_an_overflow_is_rerun_in_float32_but_shows_in_the_float16_twin():
    module = tiny("opt")
    for layer in module.model.decoder.layers:  # ReLU passes the factor on
        layer.fc1.weight *= 2**14
        layer.fc1.bias *= 2**14
        layer.fc2.weight /= 2**14
        layer.final_layer_norm.weight *= 8
    body = decoder_of(module, gpu_arithmetic("split"))
    with np.errstate(all="ignore"):
        assert not states(body.low_precision()).isfinite().any()
        assert_matches(body, module, 1e-4)
    assert body._overflowed is not None


@pytest.mark.parametrize("kernels", ["numba", "triton"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"positions": "learned", "position_rows": 20, "embedding_norm": True, "final_norm": False},
    ],
)
def test_our_own_transformer_runs_on_the_decoder(kernels, options, monkeypatch):
    pytest.importorskip(kernels)
    monkeypatch.setattr(devices, "backend", lambda _device: kernels)
    monkeypatch.setattr(probe, "_USUAL_LENGTH", 6)  # the interpreter is slow
    torch.manual_seed(0)
    shape = TransformerShape(50, 24, 40, 2, 2, **options)
    network = Transformer(shape).eval().requires_grad_(False)
    place = DEVICE if kernels == "triton" else "cpu"
    weights = {name: weight.to(place) for name, weight in network.state_dict().items()}
    body = body_of(lambda: Transformer(shape), weights, "ours", 9)
    assert isinstance(body, Decoder)
    torch.testing.assert_close(states(body), own_states(network), atol=2e-5, rtol=2e-5)


def _broken(*_):
    raise RuntimeError("no compiler")


@pytest.mark.parametrize("fault", [_broken, lambda self, x, layer: 0 * x @ torch.ones(32, 56)])
def test_a_decoder_that_fails_or_is_wrong_gives_way_to_hooks_and_those_to_plain(
    fault, monkeypatch, caplog
):
    module = tiny("llama")
    monkeypatch.setattr(Float32Arithmetic, "activate", fault)
    model = load(module)
    assert isinstance(model.body, AttentionBody)
    assert "takes a slower path" in caplog.text
    assert_scores_as_its_forward(model, module)
    monkeypatch.setattr(AttentionBody, "walk", _broken)
    model = load(module)
    assert isinstance(model, PlainModel)
    assert_scores_as_its_forward(model, module)


def test_a_passing_failure_is_not_remembered_and_a_verdict_is(monkeypatch):
    module = tiny("gpt2")
    with monkeypatch.context() as patch:
        patch.setattr(Float32Arithmetic, "activate", _broken)
        assert isinstance(load(module).body, AttentionBody)
    assert isinstance(load(module).body, Decoder)
    monkeypatch.setattr(probe.Probe, "states", _broken)
    assert isinstance(load(module).body, Decoder)


def test_variants_that_the_decoder_lacks_keep_their_own_modules():
    hooked = tiny("llama")
    assert isinstance(load(hooked).body, Decoder)  # that verdict must not cover the hook
    hooked.model.layers[0].mlp.register_forward_hook(lambda _module, _inputs, out: 2 * out)
    dynamic = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
    for module in (
        hooked,
        tiny("llama", rope_parameters=dynamic),
        tiny("opt", word_embed_proj_dim=24, do_layer_norm_before=False),
        tiny("gpt2", activation_function="quick_gelu"),
    ):
        model = load(module)
        assert isinstance(model.body, AttentionBody)
        assert_scores_as_its_forward(model, module)


@pytest.mark.parametrize("family", ["gpt2", "phi", "llama4_text"])
def test_a_borrowed_module_is_left_as_it_was_and_its_new_weights_are_seen(family):
    module = random_model(family).train()

    def snapshot():
        parts = [
            (part, part.training, set(vars(part)), len(part._forward_pre_hooks))
            for part in module.modules()
        ]
        weights = [(w.requires_grad, w.grad, w.tolist()) for w in module.parameters()]
        return parts, weights, module.config.to_dict(), torch.get_rng_state().tolist()

    for _ in range(2):
        before = snapshot()
        assert_scores_as_its_forward(load(module), module)
        assert snapshot() == before
        for weight in module.parameters():
            weight.data += 0.05 * torch.randn_like(weight)


def test_operations_leave_out_what_the_last_layer_prunes():
    tree = build_tree(sequences_of([[5, 6, 7, 8]], [3]))  # three nodes, and the last predicts
    keys_and_values, rest = 2 * 16 * 32, 2 * 32 * 32 + 3 * 56 * 32
    products, pairs = 6 * keys_and_values + 4 * rest, (1 + 2 + 3) + 3
    counted = decoder_of(tiny("llama"), Float32Arithmetic()).operations(tree)
    assert counted == 2 * products + 4 * 32 * pairs


@pytest.mark.parametrize("family", ["gemma4_text", "qwen3_5_moe_text"])
def test_layers_are_read_as_stored_and_each_may_run_over_all_packs_before_the_next(family):
    stored = tiny(family).bfloat16()
    reader, ops = Reader(stored), Float32Arithmetic()
    assert reader.layer(0).mixer.out.weight.dtype == torch.bfloat16
    layers = [reader.layer(number) for number in range(len(reader))]
    body = Decoder(replace(reader.ends(), dtype=torch.float32), layers, ops, Budget(5))
    tree = build_tree(sequences_of(branching(0, 5, 12)))
    all_packs = list(packs(tree, 5, ops.device, ops.kernels))
    streams = [body.embed(ops, pack) for pack in all_packs]
    for number in range(len(reader)):
        layer, state = reader.layer(number).converted(ops.prepare), {}
        streams = [
            layer.forward(ops, *stream, pack, state, number == len(reader) - 1)
            for stream, pack in zip(streams, all_packs, strict=True)
        ]
    by_layer = torch.cat([body.finish(ops, *stream) for stream in streams])
    assert torch.equal(by_layer, torch.cat([found for _, found in body.walk(tree)]))
