"""Runs a causal LM that the decoder does not fit on its own modules.

They run on the prefix tree, with hooks in place of their attention, if that gives the model's own
results. Otherwise its own forward runs on plain batches.
"""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.loaders.probe import Unusable, make_probe, proven
from pairscore.models import device as devices
from pairscore.models.attention import AttentionBody
from pairscore.models.base import Model, ModelInfo
from pairscore.models.device import Budget, fit_budget
from pairscore.models.hooks import Router
from pairscore.models.plain import PlainModel, SplitModel
from pairscore.models.readout import Readout, agree
from pairscore.models.tree import TreeModel
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def hooked_model(
    readout: Readout,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
) -> Model:
    """Score by the module of `readout`, which is consumed. `fresh` loads another copy of it."""
    tokens = fit_budget(readout.module, batch_tokens).tokens
    if not (reason := _known_obstacle(readout.module)):
        try:
            return _on_the_tree(readout, info, tokenizer, tokens)
        except Unusable as failure:
            reason = str(failure)
        # Our caller still holds the old module, so its memory is freed by emptying it.
        for part in list(readout.module.modules()):
            part._parameters.clear()
            part._modules.clear()
        gc.collect()
        readout = Readout(fresh())
    log.warning("%s is scored in plain batches, without prefix reuse: %s.", info.name, reason)
    _require_causal(readout, info.name)
    return PlainModel(info, tokenizer, readout, Budget(tokens))


def _own_states(readout: Readout, ids: np.ndarray) -> Tensor:
    return readout.states(torch.tensor(ids, device=readout.module.device), use_cache=False)


def _on_the_tree(readout: Readout, info: ModelInfo, tokenizer: Tokenizer, tokens: int) -> Model:
    module = readout.module
    config = module.config.get_text_config()
    window, limits = getattr(config, "sliding_window", None), switch_lengths(config)
    probe = make_probe(info.vocabulary, min(limits, default=info.max_length), window, tokens)
    where = (*readout.identity(info), *devices.identity(module.device))
    key = ("hooks", *where, str(module), module.config.to_json_string(), tokens)
    router = Router(readout)

    def build() -> AttentionBody:
        body = AttentionBody(module.base_model, router, tokens)
        body.kernels = devices.backend(module.device)
        return body

    body = proven(build, lambda ids: _own_states(readout, ids), probe, key)
    # A window may be too wide to probe, so it is trusted only if the layers announce it.
    if window and window not in router.windows:
        limits.append(window)
    tree = TreeModel(replace(info, path="hooks"), tokenizer, body, readout.head)
    if not limits:
        return tree
    return SplitModel(tree, PlainModel(info, tokenizer, readout, body.budget), min(limits))


def _require_causal(readout: Readout, name: str) -> None:
    with torch.inference_mode():
        same_start = _own_states(readout, np.array([[5, 6, 7, 8], [5, 6, 9, 4]]))
    first, second = same_start.unflatten(0, (2, 4))[:, :2]
    if not same_start.isfinite().all():
        raise PairscoreError(
            f"{name} gives values that are not finite: its weights are damaged, or overflow this "
            "dtype"
        )
    if not agree(first, second, readout.module.dtype):
        raise PairscoreError(f"{name} is not a causal LM: its predictions see later tokens")


def _known_obstacle(module: Any) -> str:
    config = module.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    if getattr(config, "attn_temperature_tuning", False):  # Llama 4; too slight for 16-bit probes
        return "it scales its attention by a token's place in the batch"
    if getattr(module, "_is_stateful", False) or kinds - _ATTENTION_LAYERS:
        return "it has recurrent layers"
    if (
        not getattr(module, "_supports_attention_backend", False)
        and not module._can_set_attn_implementation()
    ):
        return "its attention cannot be replaced"
    return ""


def switch_lengths(config: Any) -> list[int]:
    """List the lengths past which the model does something that the tree does not capture."""
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [getattr(config, "attention_chunk_size", None)]
    for one in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if one.get("rope_type") == "longrope":
            limits.append(one.get("original_max_position_embeddings"))
    return [limit for limit in limits if limit]
