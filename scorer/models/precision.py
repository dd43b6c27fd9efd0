"""Keeps torch's operations in full float32."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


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
