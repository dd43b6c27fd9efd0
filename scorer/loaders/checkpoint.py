"""Finds the parts of a model: its weights, an adapter, and a tokenizer's files."""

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
_MODEL_FILES = {*_WEIGHT_FILES, ADAPTER_CONFIG, "pairscore.json", "dict.txt"}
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
    """Locate each part, without downloading or loading anything large."""
    run = Path(settings.model).expanduser()
    in_run = bool(settings.revision) and (run / str(settings.revision)).is_dir()
    named = locate_model(str(run / str(settings.revision))) if in_run else locate(settings)
    if named.path and not named.files & _MODEL_FILES:
        _refuse_run_folder(named.path)
    weights, adapter, tokenizer, revision = named, None, named, named.revision
    if ADAPTER_CONFIG in named.files and not (named.path and named.path.is_file()):
        weights, adapter = _base_of(named), named
        tokenizer = adapter if has_vocabulary(adapter) else weights
        revision += f"+base:{weights.revision}"
    other = None if settings.tokenizer is None else locate_tokenizer(settings.tokenizer)
    if other is None and in_run and not has_vocabulary(named):
        # A Trainer may save its tokenizer only once, beside the checkpoints.
        other = beside if has_vocabulary(beside := locate_tokenizer(str(run))) else None
    if other is not None:
        tokenizer = other
        revision += f"+tokenizer:{tokenizer.revision}"
    return Checkpoint(settings.model, revision, weights, adapter, tokenizer)


def _refuse_run_folder(folder: Path) -> None:
    found = [path.name for path in folder.glob("checkpoint-*") if path.is_dir()]
    if found := sorted(found, key=lambda name: (len(name), name)):
        raise PairscoreError(
            f"{folder} holds the checkpoints of a training run, and no one model. Choose among "
            f"{', '.join(found)} with --revision"
        )


def has_vocabulary(source: Source) -> bool:
    return any(name in _VOCABULARY_FILES or name.endswith(".model") for name in source.files)


def _base_of(adapter: Source) -> Source:
    """Find the model that an adapter names. On the hub, weights beside the adapter are ignored."""
    if adapter.path and "config.json" in adapter.files and adapter.files & _WEIGHT_FILES:
        raise PairscoreError(
            f"{adapter.name} holds both a model's weights and an adapter, and nothing says whether "
            "the adapter is merged into them. If it is, move the adapter_* files out. "
            "If it is not, move them to a folder of their own, set base_model_name_or_path in "
            f"{ADAPTER_CONFIG} to this folder, and score that one"
        )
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
