"""The model's stage of `make bench-gpu`, on the GPU if there is one. Imports no polars."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench import gpu
from pairscore.models import device as devices

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [
        ("GPT-2", torch.float32, 1e-3),
        ("Llama-3.2-1B", torch.bfloat16, 1.0),
        ("experts", torch.float32, 1e-3),
        ("hybrid", torch.float32, 1e-3),
    ],
)
def test_random_weights_match_the_transformers_loop(shape, dtype, tolerance):
    found = gpu.time_model_stage(gpu.random_model(shape, DEVICE, tiny=True), dtype, pairs=3)
    assert 0 < found["largest_difference"] < tolerance
    assert "decoder" in found["path"]


def test_the_model_stage_needs_no_polars():
    program = "import sys; sys.modules['polars'] = None; import bench.gpu"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(gpu.__file__).parents[1])


def test_memory_that_torch_keeps_after_an_earlier_model_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _device: (1, 80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _device: 79)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _device: 10)
    assert devices.free_memory(DEVICE) == 70
