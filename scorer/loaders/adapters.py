"""Applies a peft adapter, and gives back a transformers model that needs no wrapper."""

import contextlib
import dataclasses
import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.loaders.source import ADAPTER_CONFIG, Source

_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_MERGE_TOLERANCE = 1e-3  # nats


def require_peft(adapter: Source) -> None:
    if importlib.util.find_spec("peft") is None:
        raise PairscoreError(
            f"{adapter.name} holds an adapter, which needs peft: pip install 'pairscore[adapters]'"
        )


@contextlib.contextmanager
def without_adapter(source: Source) -> Iterator[Source]:
    """The base weights alone. transformers would apply an adapter that lies beside them, and then
    say nothing of any that are missing."""
    if source.path is None or ADAPTER_CONFIG not in source.files:
        yield source
        return
    kept = {name for name in source.files if "/" not in name and not name.startswith("adapter_")}
    with tempfile.TemporaryDirectory(prefix="pairscore-base-") as folder:
        for name in kept:
            Path(folder, name).symlink_to(source.file(name).absolute())
        yield dataclasses.replace(source, path=Path(folder), files=frozenset(kept))


def adapted(load_base: Callable[[], Any], adapter: Source) -> Any:
    """The base with the adapter merged into its weights, or else running beside them."""
    merged = _merged(_wrap(load_base(), adapter), adapter.name)
    if merged is not None:
        return merged
    return inner_model(_wrap(load_base(), adapter), adapter.name)


def inner_model(wrapper: Any, name: str) -> Any:
    """The transformers model in a `PeftModel`, whose adapter layers stay in it."""
    config = wrapper.active_peft_config
    needs_wrapper = (
        config.is_prompt_learning
        or config.peft_type in ("XLORA", "POLY")
        or getattr(config, "alora_invocation_tokens", None)
    )
    if needs_wrapper:
        raise PairscoreError(
            f"the adapter of {name} ({type(config).__name__}) adds to the input or is steered by "
            "it; pairscore scores adapters that change only the layers, such as LoRA"
        )
    return wrapper.get_base_model()


def _wrap(base: Any, adapter: Source) -> Any:
    import peft

    weights = next((name for name in _WEIGHT_FILES if name in adapter.files), None)
    if weights is None:
        raise PairscoreError(f"the adapter {adapter.name} has no {_WEIGHT_FILES[0]}")
    adapter.file(ADAPTER_CONFIG)  # from the hub, both files arrive in one folder
    folder = str(adapter.file(weights).parent)
    _fit_vocabulary(base, peft.load_peft_weights(folder, device="cpu"))
    return peft.PeftModel.from_pretrained(
        base, folder, torch_device="cpu", strict_adapter_check="error"
    ).eval()


def _fit_vocabulary(base: Any, saved: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens brings its own, longer embeddings and head."""
    paths = {part: path for path, part in base.named_modules()}

    def saved_rows(layer: Any) -> int | None:
        endings = (f".{paths[layer]}.weight", f".{paths[layer]}.base_layer.weight")
        return next((len(saved[key]) for key in saved if key.endswith(endings)), None)

    embeddings, head = base.get_input_embeddings(), base.get_output_embeddings()
    if head is None or (rows := saved_rows(embeddings)) in (None, len(embeddings.weight)):
        return
    # Rows that the adapter does not fill would be random. Unresized, its loading fails.
    if head.weight is embeddings.weight or saved_rows(head) == rows:
        base.resize_token_embeddings(rows, mean_resizing=False)


def _merged(wrapper: Any, name: str) -> Any | None:
    """Merged weights take the fastest path. None if merging fails or changes the predictions, as
    where the adapted weight is tied to another."""
    module = inner_model(wrapper, name)
    if module.dtype != torch.float32:  # a small change to a 16-bit weight is rounded away
        return module
    expected = _predictions(module)
    try:
        merged = wrapper.merge_and_unload()
        error = (_predictions(merged) - expected).abs().max()
    except Exception:  # each kind of adapter that cannot merge says so in its own way
        return None
    return merged if error <= _MERGE_TOLERANCE else None


@torch.no_grad()
def _predictions(module: Any) -> Tensor:
    ids = torch.arange(5, 13, device=module.device)[None]
    return module(input_ids=ids).logits.log_softmax(-1)
