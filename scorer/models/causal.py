"""Drives a transformers causal LM over the prefix tree, once a check shows that this is exact."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from pairscore.cache import cached_answer, cached_verdict
from pairscore.errors import PairscoreError
from pairscore.loaders.source import brief
from pairscore.models.attention import Attend, AttentionBody
from pairscore.models.base import Model, ModelInfo
from pairscore.models.device import fit_budget
from pairscore.models.plain import PlainModel, SplitModel
from pairscore.models.readout import Readout, agree
from pairscore.models.tree import TreeModel
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.plan.tree import build_tree
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")
_NAME = "pairscore_tree"
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class _Router:
    """Runs a model with its attention layers calling `attend`.

    Some models drop extra arguments on the way to their layers, so each layer holds the router.
    """

    def __init__(self, readout: Readout) -> None:
        self._readout = readout
        self.windows: set[int | None] = set()
        for layer in readout.module.modules():
            layer.pairscore_router = self

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        config = self._readout.module.config
        own, config._attn_implementation, self.attend = config._attn_implementation, _NAME, attend
        try:
            return self._readout.states(tokens[None], position_ids=positions[None], use_cache=False)
        finally:
            config._attn_implementation = own
            del self.attend


def _attention(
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
    return router.attend(q, k, v, scale, window, options.get("softcap"))[None], None


AttentionInterface.register(_NAME, _attention)


def _known_obstacle(module: Any) -> str:
    kinds = set(getattr(module.config.get_text_config(), "layer_types", None) or ())
    if getattr(module, "_is_stateful", False) or kinds - _ATTENTION_LAYERS:
        return "it has recurrent layers"
    if (
        not getattr(module, "_supports_attention_backend", False)
        and not module._can_set_attn_implementation()
    ):
        return "its attention cannot be replaced"
    return ""


def _probe(info: ModelInfo, window: int | None, limit: int | None, budget: int) -> list[np.ndarray]:
    """Three sequences that branch, after others that fill a whole pack."""
    length = min(window + 8 if window and 24 < window <= 512 else 32, limit or 2**31)
    random, words = np.random.default_rng(0), min(info.vocabulary or 1000, 1000)
    ids = random.integers(4, words - 2, (3 + budget // (length - 1), length))
    ids[:3, 0] = words - 1  # so they come last, and straddle two packs
    ids[1, : length // 2], ids[2, :2] = ids[0, : length // 2], ids[0, :2]
    filler = [*ids[3:]]
    if filler:
        filler[-1] = filler[-1][: length // 2 + 1]
    return [*ids[:3], *filler]


@torch.inference_mode()
def _mismatch(body: AttentionBody, probe: list[np.ndarray], expected: Tensor) -> str:
    bounds = bounds_of(np.array([len(ids) for ids in probe]))
    first = np.where(np.arange(len(probe)) < 3, 1, np.diff(bounds) - 1)
    tree = build_tree(Sequences(np.concatenate(probe), bounds, first), after_last=True)
    try:
        if body.layers is None:  # the first pack counts the layers; later ones prune the last
            list(body.walk(build_tree(Sequences(probe[0][:2], np.array([0, 2]), first[:1]))))
        nodes, states = zip(*body.budget.attempt(lambda: list(body.walk(tree))), strict=True)
    except PairscoreError:
        raise
    except Exception as error:  # any model's code may fail in any way on inputs it does not expect
        return brief(error)
    rows = np.searchsorted(np.concatenate(nodes), tree.node_of[: bounds[3]])
    same = agree(torch.cat(states)[rows], expected, expected.dtype)
    return "" if same else "its results on a prefix tree differ from its own"


def _switch_lengths(config: Any) -> list[int]:
    """Lengths past which the model does something that depth in the tree does not capture."""
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [getattr(config, "attention_chunk_size", None)]
    for one in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if one.get("rope_type") == "longrope":
            limits.append(one.get("original_max_position_embeddings"))
    return [limit for limit in limits if limit]


def _plain(
    readout: Readout, info: ModelInfo, tokenizer: Tokenizer, batch_tokens: int | None
) -> PlainModel:
    with torch.inference_mode():
        ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 4]], device=readout.module.device)
        first, second = readout.states(ids, use_cache=False).unflatten(0, (2, 4))[:, :2]
    if not agree(first, second, readout.module.dtype):
        raise PairscoreError(f"{info.name} is not a causal LM: its predictions see later tokens")
    return PlainModel(info, tokenizer, readout, fit_budget(readout.module, batch_tokens))


def causal_model(
    module: Any,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
) -> Model:
    """The tree path for `module` if it is exact, else plain batches. `fresh` loads another copy."""
    readout, config = Readout(module), module.config.get_text_config()
    budget, router = fit_budget(module, batch_tokens), _Router(readout)
    window, limits = getattr(config, "sliding_window", None), _switch_lengths(config)
    probe = _probe(info, window, min(limits, default=info.max_length), budget.tokens)
    body: AttentionBody | None = None

    def check() -> str:
        nonlocal body
        with torch.inference_mode():
            expected = readout.states(torch.tensor(np.stack(probe[:3]), device=module.device))
        body = AttentionBody(module.base_model, router, budget.tokens)
        return _mismatch(body, probe, expected)

    key = (*readout.identity(info), budget.tokens)
    if obstacle := _known_obstacle(module) or cached_answer(("tree", *key), check):
        log.warning("%s is scored in plain batches, without prefix reuse: %s.", info.name, obstacle)
        return _plain(readout if body is None else Readout(fresh()), info, tokenizer, batch_tokens)
    body = body or AttentionBody(module.base_model, router, budget.tokens)
    # A window too wide to probe is trusted only if the model's layers announce it.
    if window and not cached_verdict(("window", *key), lambda: window in router.windows):
        limits.append(window)
    tree = TreeModel(info, tokenizer, body, readout.head)
    if not limits:
        return tree
    return SplitModel(tree, PlainModel(info, tokenizer, readout, body.budget), min(limits))
