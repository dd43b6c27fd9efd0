"""Loads transformers models, and hands them to the causal or the masked scorer."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from pairscore.errors import PairscoreError
from pairscore.loaders.masked import masked_model
from pairscore.loaders.source import Source, brief
from pairscore.models.base import Model, ModelInfo
from pairscore.models.causal import causal_model
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Tokenizer
from pairscore.tokens.hub import HubTokenizer
from pairscore.tokens.pieces import for_hub_model


@contextlib.contextmanager
def _loading(source: Source, what: str) -> Iterator[None]:
    """Silence transformers' reports, which we check ourselves, and shorten its errors."""
    logs = transformers.utils.logging
    verbosity, hook = logs.get_verbosity(), logs.set_tqdm_hook(_no_bar)
    logs.set_verbosity_error()
    try:
        yield
    except PairscoreError:
        raise
    except torch.OutOfMemoryError:
        raise PairscoreError(
            f"{source.name} does not fit the device; try --dtype bfloat16"
        ) from None
    except Exception as error:  # a damaged file fails with its own parser's error type
        cause = brief(error)
        if "trust_remote_code" in str(error):
            cause = "it needs to run its own code. If you trust it, pass --trust-remote-code"
        elif "weights_only" in str(error):
            cause = "it holds pickled objects. If you trust it, pass --allow-pickle"
        elif "ignore_mismatched_sizes" in str(error):
            cause = "their shapes do not fit config.json"
        raise PairscoreError(f"cannot load the {what} of {source.name}: {cause}") from error
    finally:
        logs.set_verbosity(verbosity)
        logs.set_tqdm_hook(hook)


def _no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **{**kwargs, "disable": True})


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


def _hub_tokenizer(source: Source, settings: ModelSettings, where: dict[str, Any]) -> HubTokenizer:
    if settings.segmenter not in (None, "none"):
        raise PairscoreError(
            f"--segmenter needs a SentencePiece model, and {source.name} uses none"
        )
    with _loading(source, "tokenizer"):
        loaded = transformers.AutoTokenizer.from_pretrained(**where)
    if not hasattr(loaded, "backend_tokenizer"):
        raise PairscoreError(
            f"the tokenizer of {source.name} ({type(loaded).__name__}) gives no character offsets"
        )
    # Without its files, transformers builds a tokenizer that knows only its special tokens.
    if loaded.backend_tokenizer.get_vocab_size(False) <= len(loaded.all_special_ids) + 1:
        raise PairscoreError(f"{source.name} lacks its tokenizer's files, such as tokenizer.json")
    return HubTokenizer(loaded, type(loaded).__name__)


def load(
    source: Source, settings: ModelSettings, device: torch.device, dtype: torch.dtype
) -> Model:
    where = {
        "pretrained_model_name_or_path": source.path or source.name,
        "revision": None if source.path else source.revision,
        "trust_remote_code": settings.trust_remote_code,
    }
    with _loading(source, "configuration"):
        config = transformers.AutoConfig.from_pretrained(**where)
    if config.is_encoder_decoder:
        raise PairscoreError(
            f"{source.name} is an encoder-decoder model ({config.model_type}); "
            "pairscore scores causal and masked language models"
        )
    masked = _is_masked(config)
    tokenizer: Tokenizer | None = None if masked else for_hub_model(source, settings)
    tokenizer = tokenizer or _hub_tokenizer(source, settings, where)

    def fresh() -> Any:
        auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        # transformers' default attention leaves Gemma 2's soft cap out.
        capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
        with _loading(source, "weights"):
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
