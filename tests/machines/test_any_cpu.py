"""The decoder without our tile, in 16 bits, and in plain torch, as Apple's GPUs run it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pairscore.kernels.simd import IS_NEON
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.models import device as devices
from pairscore.models import kernel_choice
from pairscore.models.arithmetic_cpu import BlasArithmetic
from pairscore.models.base import low_precision
from pairscore.models.weights import Linear
from tests.machines.runs import largest_error, load, tiny
from tests.tiny import DECODER_FAMILIES, MORE_DECODER_FAMILIES


@pytest.mark.parametrize("family", ["gpt2", "gpt_oss", "qwen3_5_text", "granitemoehybrid"])
def test_a_tiny_model_takes_the_decoder(family):
    model = load(module := tiny(family))
    assert model.info.path == "decoder"
    assert largest_error(model, module) < 1e-4


@pytest.fixture(scope="module")
def without_avx2():
    """Runs with no vector extension past SSE2, and with the threading layer that Macs get."""
    if IS_NEON:
        pytest.skip("needs x86")
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_THREADING_LAYER": "workqueue"}
    settings |= {"ATEN_CPU_CAPABILITY": "default", "PAIRSCORE_PRODUCTS": ""}
    command, root = [sys.executable, "-m", "tests.machines.without_avx2"], Path(__file__).parents[2]
    return json.loads(subprocess.check_output(command, cwd=root, env=os.environ | settings))


@pytest.mark.parametrize("family", DECODER_FAMILIES | MORE_DECODER_FAMILIES)
def test_without_avx2_a_family_matches_its_forward_on_the_decoder(family, without_avx2):
    path, error = without_avx2["families"][family]
    assert path == "decoder"
    assert error < 1e-4


def test_without_avx2_torch_multiplies_and_there_is_no_int16(without_avx2):
    assert without_avx2["kernels"] == {"layers": "torch", "head": "torch"}
    assert "AVX2" in without_avx2["fast"]


def test_two_models_run_on_two_threads_without_openmp(without_avx2):
    assert without_avx2["threads"] == ["workqueue", True]


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.03), (torch.bfloat16, 0.25)])
def test_16_bit_weights_take_the_decoder_on_a_cpu(dtype, tolerance, native, monkeypatch):
    monkeypatch.setattr(
        kernel_choice, "cpu_multiplies_in", lambda d: d if native else torch.float32
    )
    model = load(module := tiny("llama"), dtype)
    assert (model.info.path, f"torch.{model.arithmetic}") == ("decoder", str(dtype))
    assert largest_error(model, module) < tolerance


@pytest.mark.skipif(not INSTRUCTIONS, reason="needs AVX2")
def test_a_model_on_torchs_products_still_has_an_int16_twin(monkeypatch):
    monkeypatch.setenv("PAIRSCORE_PRODUCTS", "torch")
    twin = low_precision(load(module := tiny("gpt2")))
    assert twin.arithmetic == "int16"
    assert 1e-5 < largest_error(twin, module) < 5e-3


def test_reusing_a_layers_memory_leaves_the_models_own_weight_alone():
    ops, first, second = BlasArithmetic(torch.float32), torch.ones(3, 4), torch.zeros(3, 4)
    earlier = ops.prepare(Linear(first))
    assert ops.prepare(Linear(second), reuse=earlier).weight is earlier.weight
    assert first.all()
    assert not earlier.weight.any()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_device_with_no_kernels_of_ours_takes_the_decoder(family, monkeypatch):
    for home in (devices, kernel_choice):
        monkeypatch.setattr(home, "backend", lambda _device: "torch")
    model = load(module := tiny(family))
    assert model.body.arithmetic.kernels == "torch"
    assert largest_error(model, module) < 1e-4
