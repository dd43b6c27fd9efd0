"""The model's stage of `make bench-gpu`, on the GPU if there is one. Imports no polars."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench import gpu
from pairscore.models import device as devices
from pairscore.models import kernel_choice

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 1.0)])
@pytest.mark.parametrize("shape", ["GPT-2", "Llama-3.2-1B"])
def test_random_weights_match_the_transformers_loop(shape, dtype, tolerance):
    found = gpu.time_model_stage(gpu.random_model(shape, DEVICE, tiny=True), dtype, pairs=6)
    assert 0 < found["largest_difference"] < tolerance
    assert ("decoder" in found["path"]) == (DEVICE.type == "cuda" or dtype == torch.float32)


@pytest.mark.parametrize(
    ("error", "seconds", "verdict"),
    [(0, 1, True), (0, 3, False), (1, 1, False), (torch.nan, 1, False)],
)
def test_a_kernel_must_be_right_and_faster_and_is_judged_once(
    error, seconds, verdict, monkeypatch, tmp_path
):
    pytest.importorskip("triton")
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    simple, fast = lambda: torch.ones(2), lambda: torch.ones(2) + error
    monkeypatch.setattr(
        kernel_choice, "elapsed", lambda work, _device: seconds if work is fast else 2
    )
    assert kernel_choice.is_right_and_faster(("test",), fast, simple, 1e-3, DEVICE) == verdict
    assert kernel_choice.is_right_and_faster(("test",), fast, None, 1e-3, DEVICE) == verdict


def test_a_kernel_that_could_not_run_is_tried_again(monkeypatch, tmp_path):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    simple, fast = lambda: torch.ones(2), lambda: torch.ones(2)
    monkeypatch.setattr(kernel_choice, "elapsed", lambda work, _device: 1 if work is fast else 2)
    assert not kernel_choice.is_right_and_faster(("test",), lambda: 1 / 0, simple, 1e-3, DEVICE)
    assert kernel_choice.is_right_and_faster(("test",), fast, simple, 1e-3, DEVICE)
    # Nor does a kept verdict vouch for a machine on which it cannot run.
    assert not kernel_choice.is_right_and_faster(("test",), lambda: 1 / 0, simple, 1e-3, DEVICE)


def test_the_model_stage_needs_no_polars():
    program = "import sys; sys.modules['polars'] = None; import bench.gpu"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(gpu.__file__).parents[1])


def test_memory_that_torch_keeps_after_an_earlier_model_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _device: (1, 80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _device: 79)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _device: 10)
    assert devices.free_memory(DEVICE) == 70


def test_the_checks_of_both_kernels_find_them_right(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    from pairscore.kernels.attention_triton import tree_attention
    from pairscore.kernels.scores import ONLY_LOGPROBS
    from pairscore.models.attention import Options, _best_kernel
    from pairscore.models.head import LinearHead

    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(devices, "backend", lambda _device: "triton")
    times = iter([1, 2, 1, 2])
    monkeypatch.setattr(kernel_choice, "elapsed", lambda *_: next(times))
    qkv = [torch.zeros(5, heads, 16, device=DEVICE) for heads in (2, 1, 1)]
    assert _best_kernel(qkv, Options(0.25, 9, None)) is tree_attention
    assert LinearHead(torch.randn(200, 24, device=DEVICE), softcap=9.0).output.fusing_pays(
        ONLY_LOGPROBS
    )
