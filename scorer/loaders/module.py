"""Says what kind of model a transformers module is."""

from typing import Any, Literal

import torch
import transformers
from transformers.models.auto import modeling_auto

from pairscore.errors import PairscoreError
from pairscore.models.base import ModelInfo

Kind = Literal["causal", "masked", "seq2seq"]
_LIMITS = (
    *("max_position_embeddings", "max_decoder_position_embeddings", "context_length"),
    *("max_seq_len", "max_seq_length", "max_sequence_length"),
)


def kind_of(config: Any, method: str, name: str) -> Kind:
    """Say what kind of LM a checkpoint is. Where its code defines two kinds, `method` decides."""
    auto_map = getattr(config, "auto_map", None) or {}
    if config.is_encoder_decoder:
        known = config.model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        if not known and "AutoModelForSeq2SeqLM" not in auto_map:
            raise PairscoreError(f"the encoder of {name} ({config.model_type}) does not read text")
        return "seq2seq"
    saved_as = {kind for name in config.architectures or () if (kind := _named_kind(name))}
    offered = saved_as | {kind for name in auto_map if (kind := _named_kind(name))}
    if len(offered) > 1 and method != "auto":
        return "causal" if method == "causal" else "masked"
    if len(saved_as or offered) > 1:
        raise PairscoreError(
            f"{name} can be run as a causal LM or as a masked one. Choose with --method causal, "
            "--method pll-word or, for a model such as GPT-BERT, --method mntp"
        )
    return _configured_kind(config, next(iter(saved_as or offered), None))


def kind_of_object(module: Any) -> Kind:
    """Say what kind of LM an object is. Its class counts, and not the one that was saved."""
    if module.config.is_encoder_decoder:
        return kind_of(module.config, "auto", type(module).__name__)
    named = (_named_kind(kind.__name__) for kind in type(module).__mro__)
    return _configured_kind(module.config, next(filter(None, named), None))


def _named_kind(class_name: str) -> Kind | None:
    return "masked" if "MaskedLM" in class_name else "causal" if "CausalLM" in class_name else None


def _configured_kind(config: Any, named: Kind | None) -> Kind:
    if getattr(config, "is_decoder", False) or getattr(config, "causal", False):
        return "causal"
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return "masked"
    return named or "causal"


def caps_attention(config: Any) -> bool:
    """Say whether it needs `eager` attention, the only one that applies Gemma 2's soft cap."""
    return bool(getattr(config.get_text_config(), "attn_logit_softcapping", None))


def auto_class(config: Any, method: str) -> Any:
    """Return the class of transformers that loads this kind of LM."""
    kind = kind_of(config, method, config.name_or_path)
    if kind == "seq2seq":
        return transformers.AutoModelForSeq2SeqLM
    if kind == "masked":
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


def describe(module: Any, name: str, revision: str, kind: Kind) -> ModelInfo:
    return ModelInfo(
        name,
        revision,
        module.num_parameters(),
        _max_length(module),
        masked=kind == "masked",
        seq2seq=kind == "seq2seq",
        vocabulary=_vocabulary(module),
    )


def _vocabulary(module: Any) -> int | None:
    """Count the tokens that the model has embeddings for, if it says."""
    try:
        table = module.get_input_embeddings()
    except (NotImplementedError, AttributeError):  # custom code need not define it
        table = None
    if isinstance(weight := getattr(table, "weight", table), torch.Tensor):
        return len(weight)
    return getattr(module.config.get_text_config(), "vocab_size", None)


def _max_length(module: Any) -> int | None:
    config = module.config.get_text_config()
    # T5's positions are relative, whatever its `n_positions` says.
    names = _LIMITS if module.config.is_encoder_decoder else (*_LIMITS, "n_positions", "n_ctx")
    limit = next((n for name in names if (n := getattr(config, name, None) or 0) > 0), None)
    # RoBERTa and its kin count positions from just after their padding index.
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    if limit and (padding := getattr(table, "padding_idx", None)) is not None:
        return limit - padding - 1
    return limit
