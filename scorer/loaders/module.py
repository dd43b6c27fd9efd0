"""Reads a checkpoint into a transformers module, and says what kind of model a module is."""

from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from pairscore.errors import PairscoreError
from pairscore.loaders.adapters import adapted, without_adapter
from pairscore.loaders.checkpoint import Checkpoint
from pairscore.loaders.quiet import loading
from pairscore.loaders.source import Source
from pairscore.models.base import ModelInfo
from pairscore.settings import ModelSettings


def read_config(source: Source, settings: ModelSettings) -> Any:
    with loading(source, "configuration"):
        return transformers.AutoConfig.from_pretrained(
            **source.location, trust_remote_code=settings.trust_remote_code
        )


def refuse_encoder_decoder(config: Any, name: str) -> None:
    if config.is_encoder_decoder:
        raise PairscoreError(
            f"{name} is an encoder-decoder model ({config.model_type}); "
            "pairscore scores causal and masked language models"
        )


def is_masked(config: Any) -> bool:
    names = " ".join(config.architectures or ())
    if getattr(config, "is_decoder", False) or getattr(config, "causal", False):
        return False
    return (
        "MaskedLM" in names or config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )


def caps_attention(config: Any) -> bool:
    """Say whether it needs `eager` attention, the only one that applies Gemma 2's soft cap."""
    return bool(getattr(config.get_text_config(), "attn_logit_softcapping", None))


def load_module(
    checkpoint: Checkpoint, config: Any, settings: ModelSettings, dtype: torch.dtype
) -> Any:
    """The language model on the CPU, with the checkpoint's adapter applied."""

    def load_base() -> Any:
        return _load_weights(checkpoint.weights, config, settings, dtype)

    if checkpoint.adapter is None:
        return load_base()
    with loading(checkpoint.adapter, "adapter"):
        return adapted(load_base, checkpoint.adapter)


def _load_weights(source: Source, config: Any, settings: ModelSettings, dtype: torch.dtype) -> Any:
    with loading(source, "weights"), without_adapter(source) as base:
        module, report = _auto_class(config).from_pretrained(
            **base.location,
            # Else transformers 5.17 looks for an adapter on the main branch, even while offline.
            adapter_kwargs={key: base.location[key] for key in ("revision", "local_files_only")},
            trust_remote_code=settings.trust_remote_code,
            dtype=dtype,
            attn_implementation="eager" if caps_attention(config) else None,
            weights_only=not settings.allow_pickle,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise PairscoreError(
            f"{source.name} lacks {len(missing)} of a language model's weights, such as "
            f"{missing[0]}, so its scores would be random"
        )
    return module


def _auto_class(config: Any) -> Any:
    if is_masked(config):
        return transformers.AutoModelForMaskedLM
    # Mistral3 and Qwen-VL have no class for text alone. Given no image, they run only their
    # text model.
    reads_images = config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    has_text_class = (
        config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    )
    if reads_images and not has_text_class:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def describe(module: Any, name: str, revision: str, masked: bool) -> ModelInfo:
    vocabulary = len(module.get_input_embeddings().weight)
    parameters = module.num_parameters()
    return ModelInfo(name, revision, parameters, _max_length(module), masked, vocabulary)


def _max_length(module: Any) -> int | None:
    config = module.config.get_text_config()
    names = ("max_position_embeddings", "max_seq_len", "context_length")
    limit = next((n for name in names if (n := getattr(config, name, None) or 0) > 0), None)
    # RoBERTa and its kin count positions from just after their padding index.
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    if limit and (padding := getattr(table, "padding_idx", None)) is not None:
        return limit - padding - 1
    return limit
