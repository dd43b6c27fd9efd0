"""Runs a causal LM that the decoder does not fit on its own modules.

They run on the prefix tree, with hooks in place of their attention and recurrences, if that gives
the model's own results. Otherwise its own forward runs on plain batches.
"""

import logging
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.loaders.packing import packed
from pairscore.loaders.probe import Unusable, make_probe, proven
from pairscore.models import device as devices
from pairscore.models.attention import AttentionBody
from pairscore.models.base import Model, ModelInfo
from pairscore.models.budget import Budget, fit_budget
from pairscore.models.hooks import Router
from pairscore.models.linear import LiveRows
from pairscore.models.plain import EVERY_LENGTH, PlainModel, SplitModel
from pairscore.models.readout import Readout, agree
from pairscore.models.tree import TreeModel
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.plan.tree import build_tree
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")
# A kind of layer that is not listed may do something at lengths that the probe does not reach.
_KNOWN_LAYERS = {
    *("full_attention", "sliding_attention", "chunked_attention", "indexed_attention"),
    *("linear_attention", "conv", "hybrid", "mamba", "attention", "mlp", "moe"),
}


def hooked_model(
    readout: Readout,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
) -> Model:
    """Score by the module of `readout`, which is consumed. `fresh` loads another copy of it."""
    budget = fit_budget(readout.module, batch_tokens)
    readout, live = packed(readout, fresh)
    if not (reason := _known_obstacle(readout.module)):
        try:
            return _on_the_tree(readout, live, info, tokenizer, budget.tokens)
        except Unusable as failure:
            reason = str(failure)
    log.warning("%s is scored in plain batches, without prefix reuse: %s.", info.name, reason)
    return plain_model(readout, info, tokenizer, budget)


def plain_model(readout: Readout, info: ModelInfo, tokenizer: Tokenizer, budget: Budget) -> Model:
    """Score by the module's own forward, once it has shown itself to be causal."""
    _require_causal(readout, info.name)
    whole = EVERY_LENGTH if readout.counts_later_tokens() else _read_whole(readout.module.config)
    return PlainModel(info, tokenizer, readout, budget, whole)


def _on_the_tree(
    readout: Readout, live: LiveRows, info: ModelInfo, tokenizer: Tokenizer, tokens: int
) -> Model:
    module = readout.module
    config = module.config.get_text_config()
    # These two count a token's place in the pack as its position, so they bound the pack too.
    selected, unscaled = _keys_selected(config), _unscaled_length(config)
    by_place = [length for length in (selected, unscaled) if length]
    limits, pack = [*switch_lengths(config), *by_place], min([tokens, *by_place])
    router, window = Router(readout, bool(selected)), getattr(config, "sliding_window", None)
    probe = make_probe(info.vocabulary, min(limits, default=info.max_length), window, pack)
    where = (*readout.identity(info), *devices.identity(module.device))

    def own_states(ids: np.ndarray) -> Tensor:
        return readout.states(torch.tensor(ids, device=module.device), use_cache=False)

    def body_on(kernels: str) -> AttentionBody:
        key = ("hooks", kernels, *where, str(module), module.config.to_json_string(), pack)
        body = AttentionBody(module, router, pack, live, kernels)
        try:
            return proven(lambda: body, own_states, probe, key)
        except Unusable as failure:
            raise Unusable(_diagnosis(body, module.dtype) or str(failure)) from None

    kernels = devices.backend(module.device)
    try:
        body = body_on(kernels)
    except Unusable:
        if kernels != "triton":
            raise
        body = body_on("torch")
    # A window may be too wide to probe, so it is trusted only if the layers announce it.
    if window and window not in router.windows:
        limits.append(window)
    tree = TreeModel(replace(info, path="hooks"), tokenizer, body, readout.head)
    if not limits:
        return tree
    plain = PlainModel(info, tokenizer, readout, Budget(tokens), _read_whole(config))
    return SplitModel(tree, plain, min(limits))


def _diagnosis(body: AttentionBody, dtype: torch.dtype) -> str:
    """Say why a body failed its probe, if a text's states depend on the text before it."""

    def last_states(*texts: list[int]) -> Tensor:
        ids, first = np.array(texts, np.int32), np.ones(len(texts), np.int64)
        tree = build_tree(Sequences(ids.ravel(), bounds_of(4 * first), first), after_last=True)
        return torch.cat([states for _, states in body.walk(tree)])[-4:]

    text = [9, 8, 7, 6]
    try:
        with torch.inference_mode():
            alone, after = last_states(text), last_states([4, 5, 6, 7], text)
            after_another = last_states([5, 9, 4, 8], text)
    except Exception:  # the probe's own reason says that it does not run
        return ""
    if not agree(after, after_another, dtype):
        return "its tokens affect each other in a way that pairscore does not know"
    if not agree(after, alone, dtype):
        return "it numbers its tokens' positions by itself"
    return ""


def _require_causal(readout: Readout, name: str) -> None:
    states = readout.trial_states()
    first, second = states.unflatten(0, (2, -1))[:, :2]  # the two rows begin alike
    if not states.isfinite().all():
        raise PairscoreError(
            f"{name} gives values that are not finite: its weights are damaged, or overflow this "
            "dtype"
        )
    if not agree(first, second, readout.module.dtype):
        raise PairscoreError(f"{name} is not a causal LM: its predictions see later tokens")


def _known_obstacle(module: Any) -> str:
    config = module.config.get_text_config()
    if unknown := sorted(set(getattr(config, "layer_types", None) or ()) - _KNOWN_LAYERS):
        return f"pairscore does not know its layers of the kind {unknown[0]}"
    if (
        not getattr(module, "_supports_attention_backend", False)
        and not module._can_set_attn_implementation()
    ):
        return "its attention cannot be replaced"
    return ""


def switch_lengths(config: Any) -> list[int]:
    """List the lengths past which the model does something that the tree does not capture."""
    chunk = getattr(config, "attention_chunk_size", None)
    return [*_rotation_switches(config), *([chunk] if chunk else [])]


def _rotation_switches(config: Any) -> list[int]:
    """List the lengths past which LongRoPE rotates all of a sequence's tokens in another way."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    ropes = (rope, *(value for value in rope.values() if isinstance(value, dict)))
    longropes = (one for one in ropes if one.get("rope_type") == "longrope")
    return [length for one in longropes if (length := one.get("original_max_position_embeddings"))]


def _read_whole(config: Any) -> Container[int]:
    """Give the lengths at which a sequence's last token changes the states before it."""
    switches, selected = _rotation_switches(config), _keys_selected(config.get_text_config())
    if selected:  # which of several equal keys are selected depends on how many there are in all
        return range(min([selected, *switches]) + 1, EVERY_LENGTH.stop)
    return {length + 1 for length in switches}


def _keys_selected(config: Any) -> int | None:
    """Say how many keys a sparse attention selects. Up to that length, it is a dense one."""
    return getattr(config, "index_topk", None) or getattr(config, "indexer_budget", None)


def _unscaled_length(config: Any) -> int | None:
    """Say up to what length Llama 4 leaves the temperature of its attention at 1."""
    return config.floor_scale - 1 if getattr(config, "attn_temperature_tuning", False) else None
