"""Applies a peft adapter, and gives back a transformers model that needs no wrapper."""

import copy
import importlib.util
import sys
from typing import Any

import torch
from torch import Tensor, nn

from pairscore.cache import cached_verdict
from pairscore.errors import PairscoreError
from pairscore.loaders.source import ADAPTER_CONFIG, Source
from pairscore.loaders.weights import ModuleLoader
from pairscore.models.readout import trial_logits
from pairscore.models.streaming_tensor import Fetch, Mapped, Rows, loaded, replace_weights

_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq")  # peft repeats them when it loads
_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_MERGE_TOLERANCE = 1e-3  # nats


def require_peft(adapter: Source) -> None:
    if importlib.util.find_spec("peft") is None:
        raise PairscoreError(
            f"{adapter.name} holds an adapter, which needs peft: pip install '.[adapters]'"
        )


def adapted(loader: ModuleLoader, adapter: Source, revision: str) -> Any:
    """Load the base with the adapter merged into its weights, or else running beside them."""
    wrapper = _wrap(loader, adapter)
    module = inner_model(wrapper, adapter.name)
    if module.dtype != torch.float32:  # a small change to a 16-bit weight is rounded away
        return module
    merged = None

    def merges_exactly() -> bool:
        nonlocal merged
        expected = trial_logits(module).log_softmax(-1)
        try:
            merged = _merged(wrapper)
            errors = trial_logits(merged).log_softmax(-1) - expected
            return bool(errors.abs().max() <= _MERGE_TOLERANCE)
        except Exception:  # each kind of adapter that cannot merge says so in its own way
            return False

    if cached_verdict(("merge", revision, sys.modules["peft"].__version__), merges_exactly):
        return merged or _merged(wrapper)
    return inner_model(_wrap(loader, adapter), adapter.name)


def inner_model(wrapper: Any, name: str) -> Any:
    """Return the transformers model in a `PeftModel`, whose adapter layers stay in it."""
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


def _wrap(loader: ModuleLoader, adapter: Source) -> Any:
    import peft

    weights = next((name for name in _WEIGHT_FILES if name in adapter.files), None)
    if weights is None:
        raise PairscoreError(f"the adapter {adapter.name} has no {_WEIGHT_FILES[0]}")
    adapter.file(ADAPTER_CONFIG)  # from the hub, both files arrive in one folder
    folder = str(adapter.file(weights).parent)
    base, saved = loader.load(), peft.load_peft_weights(folder, device="cpu")
    _fit_vocabulary(base, saved)
    # peft writes into the weights that the adapter replaces, so those must be in memory.
    names = {key.removeprefix("base_model.model.").replace(".base_layer", "") for key in saved}
    written = {w for name, w in base.named_parameters(remove_duplicate=False) if name in names}
    start = getattr(peft.PeftConfig.from_pretrained(folder), "init_lora_weights", True)
    if str(start).startswith(_CHANGE_THE_BASE):
        loader.require_room(base, f"its adapter's initialization, {start}, changes the base")
        written = set(base.parameters())
    replace_weights(base, lambda weight: loaded(weight).clone() if weight in written else weight)
    return peft.PeftModel.from_pretrained(
        base, folder, torch_device="cpu", strict_adapter_check="error"
    ).eval()


def _fit_vocabulary(base: Any, saved: dict[str, Tensor]) -> None:
    """Lengthen the embeddings and the head for an adapter that was trained with added tokens."""
    paths = {part: path for path, part in base.named_modules()}

    def saved_rows(layer: Any) -> int | None:
        endings = (f".{paths[layer]}.weight", f".{paths[layer]}.base_layer.weight")
        return next((len(saved[key]) for key in saved if key.endswith(endings)), None)

    embeddings, head = base.get_input_embeddings(), base.get_output_embeddings()
    if head is None or (rows := saved_rows(embeddings)) in (None, len(embeddings.weight)):
        return
    # Rows that the adapter does not fill would be random. Unresized, its loading fails.
    if head.weight is embeddings.weight or saved_rows(head) == rows:
        replace_weights(nn.ModuleList([embeddings, head]), loaded)
        base.resize_token_embeddings(rows, mean_resizing=False)


def _merged(wrapper: Any) -> Any:
    """Take the adapter's layers out, and have peft merge each one whenever its weight is read."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    module = wrapper.get_base_model()
    tables = (module.get_input_embeddings(), module.get_output_embeddings())
    for layer in [part for part in module.modules() if isinstance(part, BaseTunerLayer)]:
        base = layer.get_base_layer()
        kept = copy.deepcopy(layer, {id(base.weight): base.weight})
        weight = _merged_weight(kept)
        if getattr(base, "bias", None) is not None:  # which some adapters change as well
            base.bias = _merge(kept).bias
        # A table is read a few rows at a time, and each reading would merge all of it.
        is_table = layer in tables or isinstance(base, nn.Embedding)
        base.weight = nn.Parameter(loaded(weight) if is_table else weight, requires_grad=False)
    return wrapper.unload()


def _merged_weight(layer: Any) -> Tensor:
    weight = layer.get_base_layer().weight

    def read(rows: Rows, fetch: Fetch) -> Tensor:
        return fetch(_merge(layer).weight.detach()[rows])

    files = [*getattr(weight, "files", ()), *(x for x in layer.parameters() if x is not weight)]
    return Mapped.computed(weight.shape, weight.dtype, [file.detach() for file in files], read)


@torch.inference_mode(False)
@torch.no_grad()
def _merge(layer: Any) -> Any:
    """Merge a copy of an adapter's layer, and return the plain layer within it."""
    copied = copy.deepcopy(layer)
    copied.merge()
    return copied.get_base_layer()
