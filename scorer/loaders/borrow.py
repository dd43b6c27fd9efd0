"""Copies a module so that it may be changed or consumed, while its owner goes on training it."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def borrow(module: M, device: torch.device | None = None, dtype: torch.dtype | None = None) -> M:
    """Make new modules, hooks and settings, in eval mode, around the same weights.

    A tensor is copied only to put it on another `device` or in another `dtype`.
    """
    # `deepcopy` takes whatever it finds in its memo as already copied.
    memo: dict[int, Any] = {}
    for part in module.modules():
        # Activations that a module keeps from its last forward pass cannot be copied at all.
        for tensor in vars(part).values():
            if isinstance(tensor, Tensor):
                memo[id(tensor)] = tensor.detach().to(device=device)
    own_dtype = next(module.parameters()).dtype
    for name, buffer in module.named_buffers():
        # A table of positions must have the weights' dtype. Rotary frequencies must not be rounded.
        follows = buffer.dtype == own_dtype and "inv_freq" not in name
        memo[id(buffer)] = buffer.detach().to(device, dtype if follows else None)
    for weight in module.parameters():
        converted = weight.detach().to(device, dtype if weight.is_floating_point() else None)
        memo[id(weight)] = nn.Parameter(converted, requires_grad=False)
    return copy.deepcopy(module, memo).eval()


@contextlib.contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    """Let the module itself be run. Then undo the mode, and whatever its passes kept on it."""
    tables = [table for part in module.modules() for table in (vars(part), part._buffers)]
    saved = [dict(table) for table in tables]
    try:
        module.eval()
        yield
    finally:
        for table, entries in zip(tables, saved, strict=True):
            for name in table.keys() - entries.keys():
                del table[name]
            table.update(entries)
