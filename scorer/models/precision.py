"""Keeps torch's operations in full float32, or lifts a 16-bit model's to it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_NARROW = (torch.float16, torch.bfloat16)
# These read a few rows of what may be a large table, so their result is widened instead.
_LOOK_UPS = (torch.ops.aten.embedding, torch.ops.aten.index, torch.ops.aten.index_select)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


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
    """Put a setting back. One that was inherited from torch's general one is inherited again."""
    library.fp32_precision = "none"
    if library.fp32_precision != precision:
        library.fp32_precision = precision


def _wide_dtype(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value in _NARROW else value


def _wide(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in _NARROW:
        return value.float()
    return _wide_dtype(value)


class InFloat32(TorchDispatchMode):
    """Within this context, a 16-bit model's own forward runs in float32.

    Each weight is widened only for its own operation, so no whole copy of the model is made.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        looks_up = func.overloadpacket in _LOOK_UPS
        args, kwargs = tree_map(_wide_dtype if looks_up or func.is_view else _wide, (args, kwargs))
        result = func(*args, **(kwargs or {}))
        return _wide(result) if looks_up else result
