"""Chooses a device, and says which kernels it runs and how much memory it has."""

import contextlib
import importlib.util

import numpy as np
import torch

from pairscore.errors import PairscoreError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, number = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not number.isdecimal()):
        raise PairscoreError(f"unknown device {name!r}; use cpu, cuda, cuda:N or mps")
    if kind == "cpu":
        return torch.device("cpu")
    found = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(number or 0) >= found:
        raise PairscoreError(
            f"device {name!r} is not available: torch {torch.__version__} sees {found} {kind} "
            "devices. Use --device cpu"
        )
    return torch.device(kind, int(number or 0))


def backend(device: torch.device) -> str:
    """Name whose kernels run on this device: `numba`, `triton`, or plain `torch`."""
    if device.type == "cpu":
        return "numba"
    if device.type != "cuda" or not importlib.util.find_spec("triton"):
        return "torch"
    # Before Ampere, as on a T4 or V100, Triton leaves the tensor cores idle and spills registers.
    return "triton" if torch.cuda.get_device_capability(device)[0] >= 8 else "torch"


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def free_memory(device: torch.device) -> int:
    """Count a CUDA device's free bytes, with those that torch keeps from freed tensors."""
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept


def identity(device: torch.device) -> tuple[str, ...]:
    """List what a check of the kernels on this device depends on."""
    kernels = backend(device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    compiler = ""
    with contextlib.suppress(Exception):  # one that cannot be imported fails every check anyway
        compiler = importlib.import_module(kernels).__version__
    return name, torch.__version__, kernels, compiler
