"""Whole models on a pretend card, so that the code which only CUDA reaches runs everywhere."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from pairscore.loaders import hooked, probe
from pairscore.loaders.load import load_model
from pairscore.models import kernel_choice
from pairscore.models.base import low_precision
from pairscore.models.output_gpu import GpuOutput
from pairscore.settings import ModelSettings
from tests.machines.pretend_cuda import Misuse, pretend_cuda
from tests.machines.runs import PACK, scores
from tests.tight import BATCH, limit_memory
from tests.tiny import save_model

pytest.importorskip("triton")
pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="the real card runs these branches"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter's log(0)
]
H100, T4 = (9, 0), (7, 5)
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2}  # the interpreter is slow
TOLERANCES = {"float32": 1e-4, "float16": 0.05, "bfloat16": 0.4}
SUBSETS = np.arange(600).reshape(2, 300) % 3 == 0


@pytest.fixture(autouse=True)
def our_kernels_win(monkeypatch, tmp_path):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_choice, "_verdicts", {})
    monkeypatch.setattr(kernel_choice, "_is_faster", lambda *_: True)
    monkeypatch.setattr(probe, "_USUAL_LENGTH", 6)


def load(folder, device="cuda:1", **settings):
    return load_model(ModelSettings(str(folder), device=device, batch_tokens=PACK, **settings))


def assert_close(found, expected, dtype="float32"):
    for field in ("logprob", "mass", "entropy", "top_logprobs"):
        if (values := getattr(expected, field)) is not None:
            np.testing.assert_allclose(getattr(found, field), values, atol=TOLERANCES[dtype])


def test_the_pretence_notices_mixed_devices(monkeypatch):
    with pretend_cuda(monkeypatch), pytest.raises(Misuse):
        torch.ones(2, device="cuda:1") + torch.ones(2)


def test_float32_is_split_and_has_a_float16_twin(tmp_path, monkeypatch):
    folder = save_model("gpt2", tmp_path, **SMALL)
    requests = [{}, {"subsets": SUBSETS, "entropy": True, "temperature": 2.0}, {"top_k": 40}]
    expected = [scores(load(folder, "cpu"), **request) for request in requests]
    with pretend_cuda(monkeypatch) as card:
        model = load(folder)
        for request, right in zip(requests, expected, strict=True):
            assert_close(scores(model, **request), right)
        assert {"attention_kernel", "sums_kernel"} <= set(card.launches)
        assert model.body.arithmetic.name == "split float32"
        record = kernel_choice.choices(torch.device("cuda:1"), torch.float32)
        assert record == {"layers": "triton", "split product": "used", "fused head": "used"}
        assert_close(scores(low_precision(model)), expected[0], "float16")


def test_kernels_that_lose_their_races_give_way_to_cublas(tmp_path, monkeypatch):
    folder = save_model("llama", tmp_path, **SMALL)
    expected = scores(load(folder, "cpu"))
    monkeypatch.setattr(kernel_choice, "_is_faster", lambda *_: False)
    with pretend_cuda(monkeypatch) as card:
        scores(model := load(folder))
        card.launches.clear()
        assert_close(scores(model), expected)
    assert model.body.arithmetic.name == "float32"
    assert "gather_kernel" in card.launches
    assert "sums_kernel" not in card.launches


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_t4_takes_the_decoder_in_plain_torch(dtype, tmp_path, monkeypatch):
    folder = save_model("gpt2", tmp_path)
    expected = scores(load(folder, "cpu"), entropy=True)
    with pretend_cuda(monkeypatch, T4) as card:
        model = load(folder, dtype=dtype)
        assert_close(scores(model, entropy=True), expected, dtype)
        if dtype == "float32":
            assert_close(scores(low_precision(model), entropy=True), expected, "float16")
    assert (model.info.path, card.launches) == ("decoder", [])


def test_a_triton_that_cannot_compile_costs_only_its_kernels(tmp_path, monkeypatch):
    folder = save_model("llama", tmp_path)
    expected = scores(load(folder, "cpu"))
    with pretend_cuda(monkeypatch), monkeypatch.context() as patch:
        patch.setattr("triton.runtime.interpreter.GridExecutor.__call__", lambda *_, **__: 1 / 0)
        assert_close(scores(model := load(folder)), expected)
    assert model.info.path == "decoder"


@pytest.mark.parametrize("path", ["hooks", "plain"])
def test_the_other_paths_run_on_a_card(path, tmp_path, monkeypatch):
    if path == "plain":
        monkeypatch.setattr(hooked, "_known_obstacle", lambda _module: "the test says so")
    folder = save_model("cohere", tmp_path, **SMALL)
    expected = scores(load(folder, "cpu"))
    with pretend_cuda(monkeypatch):
        assert_close(scores(model := load(folder)), expected)
    assert model.info.path == path


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        ("deepseek_v3", "float32"),
        ("gpt_oss", "float16"),
        ("qwen3_5_text", "float32"),
        ("granitemoehybrid", "float32"),
        ("lfm2", "float32"),
    ],
)
def test_experts_and_recurrences_run_on_a_card(family, dtype, tmp_path, monkeypatch):
    folder = save_model(family, tmp_path)
    expected = scores(load(folder, "cpu"))
    monkeypatch.setattr(GpuOutput, "fusing_pays", lambda *_: False)  # its check is slow
    with pretend_cuda(monkeypatch):
        assert_close(scores(model := load(folder, dtype=dtype)), expected, dtype)
    assert model.body.arithmetic.kernels == "triton"


@pytest.mark.parametrize(
    ("family", "dtype", "capability"), [("llama", "float32", H100), ("mixtral", "float16", T4)]
)
def test_layers_stream_to_a_card(family, dtype, capability, tmp_path, monkeypatch):
    folder = save_model(family, tmp_path, num_hidden_layers=5, num_attention_heads=2)
    expected = scores(load(folder, "cpu"), entropy=True, rank=True)
    with pretend_cuda(monkeypatch, capability) as card:
        limit_memory(monkeypatch, folder, 100_000, device="cuda:1", dtype=dtype)
        settings = ModelSettings(str(folder), device="cuda:1", dtype=dtype, batch_tokens=BATCH)
        model = load_model(settings)
        assert_close(scores(model, entropy=True, rank=True), expected, dtype)
    assert model.info.placement.streamed_head
    assert "second stream" in card.launches


@pytest.mark.parametrize("capability", [H100, T4])
def test_an_overflow_in_float16_spoils_only_its_own_sentence(capability, tmp_path, monkeypatch):
    folder = save_model("llama", tmp_path, num_attention_heads=2)
    weights = load_file(folder / "model.safetensors")
    embedding = weights["model.embed_tokens.weight"]
    embedding[:, 0], embedding[303, 0] = 0, 50  # only this token, which no probe has, uses term 0
    weights["model.layers.0.self_attn.v_proj.weight"][0, 0] = 30_000
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    lists = [[1, 10 + number, 50, 60] for number in range(4)]
    lists[1][2] = 303
    monkeypatch.setattr(probe, "_MOST_WORDS", 300)
    with pretend_cuda(monkeypatch, capability):
        model = load(folder, dtype="float16")
        found = scores(model, lists).logprob.reshape(4, 4)[:, 1:]
    assert model.info.path == "decoder"
    assert np.isfinite(found).all(1).tolist() == [True, False, True, True]
