"""The parts of the model that was asked for: its weights, an adapter, and a tokenizer's files."""

import json
from dataclasses import dataclass
from pathlib import Path

from pairscore.errors import PairscoreError
from pairscore.loaders.source import ADAPTER_CONFIG, Source, locate, locate_model, locate_tokenizer
from pairscore.settings import ModelSettings

_WEIGHT_FILES = {
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
}
_VOCABULARY_FILES = {"tokenizer.json", "tekken.json", "vocab.json", "vocab.txt"}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str  # changes whenever any part does
    weights: Source
    adapter: Source | None
    tokenizer: Source

    def keep_for_offline(self) -> None:
        for source in {self.weights, self.adapter or self.weights, self.tokenizer}:
            source.keep_for_offline()


def find_checkpoint(settings: ModelSettings) -> Checkpoint:
    """Nothing large is downloaded or loaded."""
    named = locate(settings)
    weights, adapter, tokenizer, revision = named, None, named, named.revision
    if ADAPTER_CONFIG in named.files and not (named.path and named.path.is_file()):
        weights, adapter = _base_of(named), named
        tokenizer = adapter if has_vocabulary(adapter) else weights
        revision += f"+base:{weights.revision}"
    if settings.tokenizer is not None:
        tokenizer = locate_tokenizer(settings.tokenizer)
        revision += f"+tokenizer:{tokenizer.revision}"
    return Checkpoint(named.name, revision, weights, adapter, tokenizer)


def has_vocabulary(source: Source) -> bool:
    return any(name in _VOCABULARY_FILES or name.endswith(".model") for name in source.files)


def _base_of(adapter: Source) -> Source:
    """As in transformers: the weights in a local adapter's folder, else the model that it names.

    On the hub, the weights beside an adapter often have it merged in already.
    """
    if adapter.path and "config.json" in adapter.files and adapter.files & _WEIGHT_FILES:
        return adapter
    try:
        config = json.loads(adapter.file(ADAPTER_CONFIG).read_text("utf-8"))
        name, revision = config.get("base_model_name_or_path"), config.get("revision")
    except (OSError, ValueError, AttributeError):
        raise PairscoreError(f"{ADAPTER_CONFIG} of {adapter.name} is not a JSON object") from None
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to the model it was trained on"
    if not name or not isinstance(name, str):
        raise PairscoreError(f"the adapter {adapter.name} names no base model. {advice}")
    try:
        # peft ignores the revision of a base that lies in a folder.
        base = locate_model(name, None if Path(name).expanduser().exists() else revision)
    except PairscoreError as error:
        raise PairscoreError(f"the adapter {adapter.name} has no base: {error}. {advice}") from None
    if ADAPTER_CONFIG in base.files or "config.json" not in base.files:
        raise PairscoreError(
            f"the base of the adapter {adapter.name}, {name}, is not a transformers model without "
            f"an adapter. {advice}"
        )
    return base
