"""Runs a transformers model's own modules on the prefix tree, by standing in for its attention."""

from typing import Any

from torch import Tensor
from transformers import AttentionInterface

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.attention import Mixing
from pairscore.models.readout import Readout

NAME = "pairscore_tree"


class Router:
    """Runs a model with its attention layers calling `Mixing.attend`.

    Some models drop extra arguments on the way to their layers, so each layer holds the router.
    """

    def __init__(self, readout: Readout) -> None:
        self._readout = readout
        self.windows: set[int | None] = set()  # those that the layers have asked for
        for layer in readout.module.modules():
            layer.pairscore_router = self

    def __call__(self, tokens: Tensor, positions: Tensor, mixing: Mixing) -> Tensor:
        config = self._readout.module.config
        own = config._attn_implementation
        config._attn_implementation, self.mixing = NAME, mixing
        try:
            return self._readout.states(tokens[None], position_ids=positions[None], use_cache=False)
        finally:
            config._attn_implementation = own
            del self.mixing


def attention(
    layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(
        options.get(name) is not None for name in ("s_aux", "position_bias")
    ):
        raise NotImplementedError("its attention has a mask, bias or sinks of its own")
    router, window = layer.pairscore_router, options.get("sliding_window")
    router.windows.add(window)
    q, k, v = (tensor[0].transpose(0, 1) for tensor in (q, k, v))
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    if k.shape != v.shape:
        raise NotImplementedError("its keys and values differ in shape")
    scoring = Scoring(scale, window, options.get("softcap"))
    return router.mixing.attend(q, k, v, scoring)[None], None


AttentionInterface.register(NAME, attention)
