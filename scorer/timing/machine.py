"""Describes what a timing ran on, and measures how fast that hardware multiplies matrices."""

import contextlib
import functools
import platform
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from pairscore import __version__
from pairscore.kernels.linear import linear, pack
from pairscore.models.kernel_choice import elapsed

_LIBRARIES = (
    "torch",
    "triton",
    "numba",
    "numpy",
    "polars",
    "transformers",
    "tokenizers",
    "minicons",
    "lm-eval",
    "ctranslate2",
    "llama-cpp-python",
)


def describe(device: torch.device) -> dict[str, Any]:
    versions = {"pairscore": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    hardware = {
        "cpu": cpu,
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "system": platform.system(),
    }
    return {"hardware": hardware, "versions": versions}


def peak_gflops(device: torch.device, dtype: torch.dtype) -> float:
    """Measure the best sustained rate of a matrix product: torch's, NumPy's or our own."""
    rates = []
    shapes = (
        [(8192, 8192, 8192)] if device.type == "cuda" else [(768, 768, 3072), (2048, 2048, 2048)]
    )
    for n, inputs, outputs in shapes:
        x, weight, out = (
            torch.randn(shape).to(device, dtype)
            for shape in [(n, inputs), (outputs, inputs), (n, outputs)]
        )
        products = [functools.partial(torch.mm, x, weight.T, out=out)]
        if device.type == "cpu" and dtype == torch.float32:
            products.append(functools.partial(linear, x, pack(weight)))
            # Last, because OpenBLAS's idle threads spin for a while.
            products.append(functools.partial(np.matmul, x.numpy(), weight.numpy().T, out.numpy()))
        rates += [2e-9 * n * inputs * outputs / elapsed(product, device, 7) for product in products]
    return max(rates)


def peak_memory_mb() -> float:
    """Return the most memory that this process has held."""
    with contextlib.suppress(OSError, IndexError):  # Linux's rusage would count the parent's too
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
