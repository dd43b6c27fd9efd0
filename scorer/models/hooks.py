"""Runs a transformers model's own modules on the prefix tree, by standing in for its attention."""

import traceback
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.attention import Mixing
from pairscore.models.readout import Readout
from pairscore.models.recurrent_hooks import find_recurrences, standing_in

NAME = "pairscore_tree"
# Some models drop extra arguments on the way to their layers, so the layers find these here.
_running: ContextVar[tuple["Router", Mixing]] = ContextVar("running")


class Router:
    """Runs a model with its attention and its recurrences done by a `Mixing`.

    `selects_keys` says that the model's masks only choose among more keys than it will be given.
    """

    def __init__(self, readout: Readout, selects_keys: bool = False) -> None:
        self._readout, self.selects_keys = readout, selects_keys
        self._recurrences = find_recurrences(readout.module)
        self.windows: set[int | None] = set()  # those that the layers have asked for

    def __call__(self, tokens: Tensor, positions: Tensor, mixing: Mixing) -> Tensor:
        config = self._readout.module.config
        own, config._attn_implementation = config._attn_implementation, NAME
        running = _running.set((self, mixing))
        try:
            with standing_in(self._recurrences, mixing):
                inputs = {"position_ids": positions[None], "use_cache": False}
                states = self._readout.states(tokens[None], **inputs)
        except (NotImplementedError, torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            if _is_from_a_kernel(error) or "allocate memory" in str(error):  # as a CPU says it
                raise
            raise NotImplementedError("its code fails on tokens that branch") from error
        finally:
            _running.reset(running)
            config._attn_implementation = own
        if not mixing.calls:
            raise NotImplementedError("its attention cannot be replaced")
        return states


def _is_from_a_kernel(error: Exception) -> bool:
    modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.startswith("pairscore.kernels") for name in modules)


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Attend as transformers asks to, under its names. Tensors are [1, heads, nodes, size]."""
    router, mixing = _running.get()
    if attention_mask is not None and not router.selects_keys:
        raise NotImplementedError("its attention has a mask of its own")
    if options.get("position_bias") is not None:
        raise NotImplementedError("its attention has a bias by position")
    window, sinks = options.get("sliding_window"), options.get("s_aux")
    router.windows.add(window)
    q, k, v = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    scoring = Scoring(
        options.get("scaling") or q.shape[-1] ** -0.5,
        window,
        options.get("softcap"),
        sinks=None if sinks is None else sinks.flatten().float(),
    )
    return mixing.attend(q, k, v, scoring)[None].contiguous(), None


AttentionInterface.register(NAME, attention)
