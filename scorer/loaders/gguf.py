"""Reads a GGUF file, llama.cpp's format, as a transformers checkpoint."""

import importlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.loaders.quantized import library
from pairscore.models.streaming_tensor import Fetch, Mapped, Rows

_ARCHITECTURES = ("llama", "qwen2", "qwen3")  # whose every setting is in the file's header
_SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
_DIVISORS = "rope_freqs.weight"  # of the rotary frequencies, as Llama 3.1 has
_ROWS_AT_ONCE = 1024


class GgufFile:
    def __init__(self, path: Path) -> None:
        self._path, self._gguf = path, library("gguf")
        self._reader = self._gguf.GGUFReader(path, "c")  # torch wants memory that it could write
        self._tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        self._architecture = self._field("general.architecture")
        if self._architecture not in _ARCHITECTURES:
            raise self._refusal(f"the architecture {self._architecture}")
        if self._field("split.count", 1) > 1:
            raise PairscoreError(f"{path} is one of several parts; join them with llama-gguf-split")
        kinds = {one.tensor_type.name for one in self._tensors.values() if len(one.shape) > 1}
        self.quantization = " ".join(["gguf", *sorted(kinds)])

    def _field(self, key: str, default: Any = None) -> Any:
        field = self._reader.get_field(key)
        return default if field is None else field.contents()

    def _refusal(self, what: str) -> PairscoreError:
        return PairscoreError(
            f"{self._path} has {what}, which pairscore does not read from GGUF. It reads dense "
            f"models of the architectures {', '.join(_ARCHITECTURES)}; or score the original model"
        )

    def config(self) -> Any:
        """Build the configuration. A setting that would be ignored is refused."""
        prefix = f"{self._architecture}."
        keys = [key for key in self._reader.fields if key.startswith(prefix)]
        given = {key.removeprefix(prefix): self._field(key) for key in keys}
        settings = {name: given.pop(key) for key, name in _SETTINGS.items() if key in given}
        heads = settings["num_attention_heads"]
        settings.setdefault("num_key_value_heads", heads)
        size = settings.setdefault("head_dim", settings["hidden_size"] // heads)
        rope = {"rope_type": "default", "rope_theta": given.pop("rope.freq_base", 10_000.0)}
        if given.get("rope.scaling.type") == "linear":
            rope |= {"rope_type": given.pop("rope.scaling.type")}
            rope |= {"factor": given.pop("rope.scaling.factor")}
        vocabulary = int(self._tensors["token_embd.weight"].shape[1])
        implied = {"rope.dimension_count": size, "attention.value_length": size}
        implied |= {"vocab_size": vocabulary, "rope.scaling.type": "none", "attention.causal": True}
        for key, value in given.items():
            if value != implied.get(key, 0):
                raise self._refusal(f"the setting {prefix}{key} = {value}")
        return transformers.AutoConfig.for_model(
            self._architecture,
            **settings,
            vocab_size=vocabulary,
            rope_parameters=rope,
            tie_word_embeddings="output.weight" not in self._tensors,
            bos_token_id=self._field("tokenizer.ggml.bos_token_id"),
            eos_token_id=self._field("tokenizer.ggml.eos_token_id"),
        )

    def tokenizer(self) -> Any:
        """Build the file's own tokenizer, if transformers knows how that one splits words."""
        kind, splitter = self._field("tokenizer.ggml.model"), self._field("tokenizer.ggml.pre")
        try:
            table = importlib.import_module("transformers.integrations.gguf.gguf_tokenizer_mapping")
            is_plain = kind == "llama" and self._field("tokenizer.ggml.add_space_prefix", True)
            is_known = is_plain or splitter in table.GGUF_PRE_TOKENIZER_SPLITS
        except (ImportError, AttributeError):  # an older transformers, which guesses
            is_known = False
        if not is_known:
            raise PairscoreError(
                f"the tokenizer in {self._path} ({kind}, {splitter}) cannot be rebuilt exactly; "
                "name the original model with --tokenizer"
            )
        return transformers.AutoTokenizer.from_pretrained(
            self._path.parent, gguf_file=self._path.name
        )

    def tensors(self, skeleton: Any) -> dict[str, Tensor]:
        """Give the weights under transformers' names and in its layout."""
        gguf, config = self._gguf, skeleton.config
        architecture = next(k for k, v in gguf.MODEL_ARCH_NAMES.items() if v == self._architecture)
        names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
        left, found = dict(self._tensors), {}
        for name in skeleton.state_dict():
            if (key := names.get_name(name, (".weight", ".bias"))) in left:
                found[name] = self._weight(left.pop(key))
                if self._architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
                    # llama.cpp rotates neighbouring terms, and transformers a head's two halves.
                    pairs = found[name].unflatten(0, (-1, config.head_dim // 2, 2))
                    found[name] = pairs.transpose(1, 2).flatten(0, 2)
        if other := left.keys() - {_DIVISORS}:
            raise self._refusal(f"the weight {min(other)}")
        return found

    def scale_rotation(self, module: Any) -> None:
        if _DIVISORS in self._tensors:
            module.base_model.rotary_emb.inv_freq /= self._weight(self._tensors[_DIVISORS])

    def _weight(self, tensor: Any) -> Tensor:
        shape = [int(size) for size in reversed(tensor.shape)]
        data = torch.from_numpy(tensor.data)
        if tensor.tensor_type.name == "BF16":
            data = data.view(torch.bfloat16)
        if data.is_floating_point():
            return Mapped.of(data) if len(shape) > 1 else data
        expand = partial(self._gguf.dequantize, qtype=tensor.tensor_type)

        def read(rows: Rows, fetch: Fetch) -> Tensor:
            blocks = data[rows].numpy()
            out = np.empty((len(blocks), *shape[1:]), np.float32)
            for start in range(0, len(blocks), _ROWS_AT_ONCE):
                out[start : start + _ROWS_AT_ONCE] = expand(blocks[start : start + _ROWS_AT_ONCE])
            return fetch(torch.from_numpy(out))

        return Mapped.computed(shape, torch.float32, [data], read)
