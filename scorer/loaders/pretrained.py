"""Loads transformers models, and hands them to the causal or the masked scorer."""

from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from pairscore.errors import PairscoreError
from pairscore.loaders.causal import causal_model
from pairscore.loaders.masked import masked_model
from pairscore.loaders.quiet import loading
from pairscore.loaders.source import Source
from pairscore.loaders.tokenizer import load_tokenizer
from pairscore.models.base import Model, ModelInfo
from pairscore.settings import ModelSettings


def _is_masked(config: Any) -> bool:
    names = " ".join(config.architectures or ())
    if getattr(config, "is_decoder", False) or getattr(config, "causal", False):
        return False
    return (
        "MaskedLM" in names or config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )


def _max_length(module: Any) -> int | None:
    config = module.config.get_text_config()
    names = ("max_position_embeddings", "max_seq_len", "context_length")
    limit = next((n for name in names if (n := getattr(config, name, None) or 0) > 0), None)
    # RoBERTa and its kin count positions from just after their padding index.
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    if limit and (padding := getattr(table, "padding_idx", None)) is not None:
        return limit - padding - 1
    return limit


def load(
    source: Source, settings: ModelSettings, device: torch.device, dtype: torch.dtype
) -> Model:
    where = {
        "pretrained_model_name_or_path": source.path or source.name,
        "revision": None if source.path else source.revision,
        "trust_remote_code": settings.trust_remote_code,
    }
    with loading(source, "configuration"):
        config = transformers.AutoConfig.from_pretrained(**where)
    if config.is_encoder_decoder:
        raise PairscoreError(
            f"{source.name} is an encoder-decoder model ({config.model_type}); "
            "pairscore scores causal and masked language models"
        )
    masked = _is_masked(config)
    tokenizer = load_tokenizer(source, settings, config, masked)

    def fresh() -> Any:
        auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        # transformers' default attention leaves Gemma 2's soft cap out.
        capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
        with loading(source, "weights"):
            module, report = auto.from_pretrained(
                source.path or source.name,
                revision=where["revision"],
                trust_remote_code=settings.trust_remote_code,
                dtype=dtype,
                attn_implementation="eager" if capped else None,
                weights_only=not settings.allow_pickle,
                output_loading_info=True,
            )
            if missing := sorted(report["missing_keys"]):
                raise PairscoreError(
                    f"{source.name} lacks {len(missing)} of a language model's weights, such as "
                    f"{missing[0]}, so its scores would be random"
                )
            return module.to(device).eval().requires_grad_(False)

    module = fresh()
    vocabulary = len(module.get_input_embeddings().weight)
    info = ModelInfo(
        source.name,
        source.revision,
        module.num_parameters(),
        _max_length(module),
        masked,
        vocabulary,
    )
    build = masked_model if masked else causal_model
    return build(module, fresh, info, tokenizer, settings.batch_tokens)
