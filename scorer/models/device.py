"""Choosing a device and its kernels, and working within its memory."""

import contextlib
import importlib.util
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from pairscore.cache import cached_verdict
from pairscore.errors import PairscoreError

log = logging.getLogger("pairscore")
T = TypeVar("T")
_CPU_TOKENS = 768  # enough rows to hide reading the weights, few enough to stay in cache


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
    """Whose kernels run on this device: `numba`, `triton`, or plain `torch`."""
    if device.type == "cpu":
        return "numba"
    return "triton" if device.type == "cuda" and importlib.util.find_spec("triton") else "torch"


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def free_memory(device: torch.device) -> int:
    """Bytes on a CUDA device, with those that torch keeps from tensors that it has freed."""
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Suspend autocast and TF32, which a training script may have switched on around us."""
    with contextlib.ExitStack() as stack:
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        backends: Any = torch.backends  # its annotations lack `mkldnn.matmul`
        libraries = [backends.cuda.matmul, backends.mkldnn.matmul]
        if any(library.fp32_precision not in ("none", "ieee") for library in libraries):
            # torch has a setting for each library and an older one for both, which must agree.
            for library in libraries:
                stack.callback(_restore_precision, library, library.fp32_precision)
            with contextlib.suppress(RuntimeError):  # the older one was not used
                older = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")
        yield


def _restore_precision(library: Any, precision: str) -> None:
    """A library that inherited its setting from torch's general one goes on inheriting it."""
    library.fp32_precision = "none"
    if library.fp32_precision != precision:
        library.fp32_precision = precision


class TryAgain(Exception):
    """Work under `Budget.attempt` found its results unusable, and will do better next time."""


@dataclass
class Budget:
    """Tokens per batch. It halves, for good, whenever the device runs out of memory."""

    tokens: int

    def attempt(self, work: Callable[[], T]) -> T:
        """The result of `work`, which every run of a model is. It may be called several times."""
        while True:
            try:
                with full_precision():
                    return work()
            except TryAgain:
                continue
            except torch.OutOfMemoryError:
                if self.tokens == 1:
                    raise PairscoreError(
                        "the device has too little memory for this model and its longest "
                        "sentence; try --dtype bfloat16 or --device cpu"
                    ) from None
            self.tokens //= 2
            torch.cuda.empty_cache()
            log.warning("Out of memory; trying again with %d tokens a batch.", self.tokens)


def fit_budget(module: torch.nn.Module, asked: int | None) -> Budget:
    """The budget asked for, or a power of two whose activations fit in half the free memory."""
    weight = next(module.parameters())
    if asked or weight.device.type != "cuda":
        return Budget(asked or _CPU_TOKENS)
    table = next((m for m in module.modules() if isinstance(m, torch.nn.Embedding)), None)
    # A layer holds about 32 vectors of the model's width for each token, some in float32.
    per_token = 32 * 4 * (table.embedding_dim if table else 4096)
    fits = free_memory(weight.device) // 2 // per_token
    return Budget(2 ** min(max(fits.bit_length() - 1, 6), 16))


def elapsed(work: Callable[[], object], device: torch.device, repeats: int = 5) -> float:
    """The median time of `work` on the device, in seconds, after one warm-up call."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def identity(device: torch.device) -> tuple[str, ...]:
    """What a check of the kernels on this device depends on."""
    kernels = backend(device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    compiler = ""
    with contextlib.suppress(Exception):  # one that cannot be imported fails every check anyway
        compiler = importlib.import_module(kernels).__version__
    return name, torch.__version__, kernels, compiler


def is_right_and_faster(
    key: tuple[object, ...],
    fast: Callable[[], torch.Tensor],
    simple: Callable[[], torch.Tensor],
    tolerance: float,
    device: torch.device,
) -> bool:
    """Whether a kernel gives the simple path's results, and sooner, on this very device.

    `key` is the kernel's name, then whatever else the verdict depends on. The verdict is cached,
    unless the kernel could not run: a missing compiler may yet be installed.
    """
    kernel_name, checked = key[0], False

    def check() -> bool:
        nonlocal checked
        checked = True
        largest_error = float((fast().float() - simple().float()).abs().max())
        is_right = largest_error <= tolerance  # False for NaN
        return is_right and elapsed(fast, device) < elapsed(simple, device)

    try:
        verdict = cached_verdict((*key, *identity(device)), check)
        if verdict and not checked:
            fast()  # the verdict may come from a machine that has a compiler, and this has none
        return verdict
    except torch.OutOfMemoryError:
        raise  # says nothing of the kernel
    except Exception as error:  # a compiler or launch failure, of any of Triton's types
        log.info("The %s kernel does not run here (%s).", kernel_name, type(error).__name__)
        return False
