"""Builds a transformers module whose weight matrices stay in the checkpoint's files."""

import copy
import json
import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.loaders import quantized
from pairscore.loaders.allowance import allowance
from pairscore.loaders.gguf import GgufFile
from pairscore.loaders.module import auto_class, caps_attention
from pairscore.loaders.quiet import loading
from pairscore.loaders.source import Source, brief
from pairscore.loaders.unchanged import MappedFiles
from pairscore.models.streaming_tensor import Mapped, loaded, replace_weights
from pairscore.settings import ModelSettings

log = logging.getLogger("pairscore")


class ModuleLoader:
    """Reads the configuration at once, and refuses an unknown quantization before any download."""

    def __init__(self, source: Source, settings: ModelSettings) -> None:
        self._source, self._settings = source, settings
        self._dtype: torch.dtype = getattr(torch, settings.dtype)
        self.quantization: str | None = None
        self.files = MappedFiles()
        self._quantized: dict[str, Any] | None = None
        with loading(source, "configuration"):
            self.gguf = GgufFile(self.files.add(source.file(source.gguf))) if source.gguf else None
            if self.gguf:
                self.config, self.quantization = self.gguf.config(), self.gguf.quantization
                return
            self.config = transformers.AutoConfig.from_pretrained(
                **source.location, trust_remote_code=settings.trust_remote_code
            )
            # Without this entry, transformers builds the plain model.
            for config in (self.config.get_text_config(), self.config):
                self._quantized = vars(config).pop("quantization_config", None) or self._quantized
            if self._quantized:
                self.quantization = quantized.format_of(self._quantized)

    def load(self) -> Any:
        """Return the language model on the CPU, with `Mapped` matrices if its code allows."""
        with loading(self._source, "weights"):
            auto, skeleton = auto_class(self.config, self._settings.method), None
            try:
                skeleton = self._skeleton(auto)
                module, report = self._mapped(skeleton)
            except PairscoreError:
                raise
            except Exception as error:  # a model's own code may do anything to its weights
                if self.quantization or self.gguf:
                    raise
                log.info("%s is loaded whole: %s.", self._source.name, brief(error))
                if skeleton is not None:
                    self.require_room(skeleton, brief(error))
                module, report = auto.from_pretrained(
                    **self._source.location,
                    # Else transformers 5.17 looks for an adapter on the hub, even while offline.
                    adapter_kwargs={
                        key: self._source.location[key] for key in ("revision", "local_files_only")
                    },
                    trust_remote_code=self._settings.trust_remote_code,
                    weights_only=not self._settings.allow_pickle,
                    **self._options(),
                )
        if missing := sorted(report["missing_keys"]):
            raise PairscoreError(
                f"{self._source.name} lacks {len(missing)} of a language model's weights, such as "
                f"{missing[0]}, so its scores would be random"
            )
        return module.eval().requires_grad_(False)

    def require_room(self, module: Any, reason: str) -> None:
        """Refuse a module that must be loaded whole, for this `reason`, and would not fit."""
        needed = module.num_parameters() * self._dtype.itemsize
        on_cpu = self._settings.device == "cpu" or not torch.cuda.is_available()
        limit = allowance(torch.device("cpu"), self._settings.max_memory if on_cpu else None)
        if needed > limit.room:
            raise PairscoreError(
                f"{self._source.name} cannot be read a layer at a time ({reason}). Whole, it needs "
                f"{(limit.taken + needed) / 1e9:.1f} GB of memory, and {limit.cause} allows "
                f"{limit.total / 1e9:.1f} GB"
            )

    def _options(self) -> dict[str, Any]:
        attention = "eager" if caps_attention(self.config) else None
        return {"dtype": self._dtype, "attn_implementation": attention, "output_loading_info": True}

    def _skeleton(self, auto: Any) -> Any:
        """Build the model without weights, to learn its class."""
        options = {"trust_remote_code": self._settings.trust_remote_code}
        if auto.__name__ in getattr(self.config, "auto_map", ()) and options["trust_remote_code"]:
            options["code_revision"] = self._source.location["revision"]
        with torch.device("meta"):
            return auto.from_config(copy.deepcopy(self.config), **options)

    def _mapped(self, skeleton: Any) -> tuple[Any, dict[str, Any]]:
        tensors = self.gguf.tensors(skeleton) if self.gguf else self._tensors()
        if self._quantized:
            has_conv1d = any(type(part).__name__ == "Conv1D" for part in skeleton.modules())
            quantized.expand(tensors, self._quantized, has_conv1d)
        quantized.refuse_leftovers(tensors)
        for name, tensor in tensors.items():
            if tensor.ndim > 1 and tensor.is_floating_point() and not isinstance(tensor, Mapped):
                tensors[name] = Mapped.of(tensor)
        module, report = type(skeleton).from_pretrained(
            None, config=skeleton.config, state_dict=tensors, **self._options()
        )
        module.name_or_path = module.config.name_or_path = self.config.name_or_path
        _replace_buffers(module, torch.device("cpu"))
        if self.gguf:
            self.gguf.scale_rotation(module)
        return module, report

    def _tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for file in self._files():
            tensors |= transformers.modeling_utils.load_state_dict(
                self.files.add(file), weights_only=not self._settings.allow_pickle
            )
        return {name: value for name, value in tensors.items() if isinstance(value, Tensor)}

    def _files(self) -> list[Path]:
        source = self._source
        named = getattr(self.config, "transformers_weights", None)
        for name in [named] if named else ["model.safetensors", "pytorch_model.bin"]:
            name = name.removesuffix(".index.json")
            if name in source.files:
                return [source.file(name)]
            if (index := f"{name}.index.json") in source.files:
                shards = json.loads(source.file(index).read_bytes())["weight_map"].values()
                return [source.file(shard) for shard in sorted(set(shards))]
        raise FileNotFoundError("it has no model.safetensors and no pytorch_model.bin")


def _replace_buffers(module: Any, device: torch.device) -> None:
    for part in module.modules():
        for name, buffer in list(part.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(part, name, loaded(buffer).to(device))


def to_device(module: Any, device: torch.device) -> Any:
    """Move a module. Its `Mapped` weights stay in the checkpoint, and will be read to there."""
    if device.type != "cpu":
        replace_weights(module, lambda weight: weight.to(device))
        _replace_buffers(module, device)
    return module
