"""Scores a tiny random model of every causal family in transformers, against its own forward.

    python -m bench.census [FAMILY ...] [--output FILE]

It prints the path that each takes, and fails if any score is off. Contexts run past the windows.
"""

import argparse
import dataclasses
import json
import logging
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from transformers.models.auto import modeling_auto

from pairscore import PairscoreError, Scorer

TOLERANCE = 1e-3  # nats a sentence
WINDOW = 520  # too wide for pairscore's probe, which so cannot be what gets it right
_VOCABULARY, _MOST_WEIGHTS = 300, 100_000_000
_WINDOWS = """sliding_window window_size attention_window_size attention_chunk_size index_topk
    keep_window_size local_attention indexer_budget"""
# A value, and the settings that get it where a family has them.
_SIZES = {
    2048: "max_position_embeddings n_positions n_ctx max_seq_len context_length",
    _VOCABULARY: "vocab_size vocab_size_per_layer_input",
    96: """intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim dff n_inner d_inner d_ff dim_ff
        ffn_hidden_size intermediate_size_mlp first_dense_intermediate_size
        mlp_only_intermediate_size""",
    64: """hidden_size d_model n_embd emb_dim embedding_dim embedding_size word_embed_proj_dim
        attention_hidden_size lru_width dim_model_base""",
    32: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        q_lora_rank kv_lora_rank o_lora_rank expert_ffn_hidden_size mamba_head_dim index_head_dim
        moe_shared_expert_intermediate_size shared_experts_intermediate_size hc_lowrank
        router_hidden_size""",
    16: """head_dim d_kv kv_channels dim_head qk_nope_head_dim v_head_dim query_pre_attn_scalar
        linear_key_head_dim linear_value_head_dim linear_head_dim state_size ssm_state_size
        laurel_rank mamba_d_state hidden_size_per_layer_input global_head_dim mamba_chunk_size""",
    8: "qk_rope_head_dim rotary_dim num_experts num_local_experts n_routed_experts moe_num_experts",
    4: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks
        num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads
        encoder_attention_heads linear_num_value_heads linear_num_heads mamba_n_heads
        mamba_num_heads index_n_heads""",
    2: """num_key_value_heads num_experts_per_tok moe_k moe_topk linear_num_key_heads o_groups
        eos_token_id""",
    1: "n_group topk_group n_groups first_k_dense_replace bos_token_id",
    0.15: "initializer_range init_std",
    0: "pad_token_id",
}
_MIXED = ["sliding_attention", "full_attention"] * 2
_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
# What a family needs besides, and after a plus sign its variants.
_SPECIAL: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "gemma3n_text": {"num_kv_shared_layers": 2, "layer_types": _MIXED},
    "gemma4_text": {"num_kv_shared_layers": 2, "layer_types": _MIXED},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1, 3]},
    "falcon_h1": {"mamba_d_ssm": 128},
    "mamba2": {"num_heads": 8, "chunk_size": 16},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_heads": 1},
    "zamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_hidden_layers": 6},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2},
    "kimi_linear": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "bailing_hybrid": {"layer_group_size": 2},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": 8},
    "llama+yarn": {"rope_parameters": _YARN | {"rope_theta": 1e4}},
    "phi3+longrope": {
        "original_max_position_embeddings": 256,
        "rope_parameters": _LONGROPE | {"rope_theta": 1e4, "partial_rotary_factor": 0.5},
    },
    "gemma4_text+moe": {
        "enable_moe_block": True,
        "top_k_experts": 2,
        "attention_k_eq_v": True,
        "layer_types": _MIXED,
    },
    "falcon+alibi": {"alibi": True},
    "qwen2_moe+window": {"use_sliding_window": True},
    "qwen3_moe+window": {"use_sliding_window": True},
    "smollm3+window": {"use_sliding_window": True},
}


def configurations() -> list[str]:
    """List every family that transformers has only as a causal LM, and the variants."""
    names = dict.fromkeys([*modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *_SPECIAL])
    return [name for name in names if name not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES]


def _shrunk(kind: Any, special: dict[str, Any], window: int) -> dict[str, Any]:
    small = {name: value for value, names in _SIZES.items() for name in names.split()}
    small |= dict.fromkeys(_WINDOWS.split(), window)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    options: dict[str, Any] = {f.name: small[f.name] for f in fields if f.name in small}
    if "kv_lora_rank" in options:  # latent attention derives its head size, and groups no heads
        options.pop("head_dim", None)
        options["num_key_value_heads"] = 4
    for name in ("text_config", "vision_config", "audio_config"):
        if (part := kind.sub_configs.get(name)) and part is not transformers.AutoConfig:
            options[name] = _shrunk(part, _SPECIAL.get(part.model_type, {}), window)
    return options | special


def build(name: str, window: int = WINDOW, **changes: Any) -> Any:
    """Build one of `configurations`, with a few thousand random weights a layer."""
    kind = transformers.CONFIG_MAPPING[name.partition("+")[0]]
    config = kind(**_shrunk(kind, _SPECIAL.get(name, {}) | changes, window))
    with torch.device("meta"):
        size = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if size > _MOST_WEIGHTS:
        raise ValueError(f"it still has {size:,} weights")
    torch.manual_seed(0)
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    attention = "eager" if capped else None  # the only one that applies the cap
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for weight in model.parameters():  # gains of 1 and biases of 0 would hide mistakes
            weight += 0.03 * torch.randn_like(weight)
    return model.eval()


def _tokenizer() -> Any:
    """Make a tokenizer for which the word `w7` is token 7."""
    pieces = ["<pad>", "<s>", "</s>", "<mask>", *(f"w{n}" for n in range(4, _VOCABULARY))]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<pad>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    specials = dict(zip(("pad_token", "bos_token", "eos_token"), pieces, strict=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **specials)


@torch.no_grad()
def _own_score(model: Any, context: list[int], text: list[int]) -> float:
    logits = model(input_ids=torch.tensor([[1, *context, *text]]), use_cache=False).logits
    logprobs = logits[0, len(context) : -1].double().log_softmax(-1)
    return float(logprobs[range(len(text)), text].sum())


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def check(model: Any, window: int = WINDOW, **options: Any) -> dict[str, Any]:
    """Save a model and score it from its folder, after short, middling and long contexts."""
    random = np.random.default_rng(0)
    sizes = (6, window // 5, window + window // 8)
    contexts = [random.integers(4, _VOCABULARY, size).tolist() for size in sizes]
    rows = [(c, random.integers(4, _VOCABULARY, 5).tolist()) for c in contexts for _ in range(2)]
    table = [{"context": _spelled(context), "text": _spelled(text)} for context, text in rows]
    notices, log = _Notices(), logging.getLogger("pairscore")
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save_pretrained(folder)
            own = [_own_score(model, *row) for row in rows]
        except Exception as error:  # the shrunken settings do not fit together
            return {"path": "not built", "note": repr(error)[:150]}
        log.addHandler(notices)
        try:
            scorer = Scorer(folder, tokenizer=_tokenizer(), device="cpu", **options)
            found = scorer.score(table)["logprob"].to_numpy()
        except PairscoreError as error:
            return {"path": "refused", "note": str(error).replace(folder, "It")[:200]}
        finally:
            log.removeHandler(notices)
    return {
        "path": scorer.provenance["path"],
        "error": float(np.abs(found - own).max()),
        "note": " ".join(notices.messages).replace(folder, "It"),
    }


def _spelled(ids: list[int]) -> str:
    return " ".join(f"w{number}" for number in ids)


def run(names: list[str] | None = None) -> dict[str, Any]:
    """Check these configurations, or all. Print a line for each, and return the results."""
    results: dict[str, dict[str, Any]] = {}
    for name in names or configurations():
        try:
            model = build(name)
        except Exception as error:  # the shrunken settings do not fit together
            results[name] = {"path": "not built", "note": repr(error)[:150]}
        else:
            results[name] = check(model)
        one = results[name]
        error_cell = f"{one['error']:.0e}" if "error" in one else ""
        print(f"{name:28}{one['path']:11}{error_cell:7}{one['note']}", flush=True)
    scored = {name: one for name, one in results.items() if "error" in one}
    return {
        "transformers": transformers.__version__,
        "paths": dict(Counter(one["path"] for one in results.values())),
        "scored": len(scored),
        "reuse_prefixes": sum(one["path"] != "plain" for one in scored.values()),
        "wrong": [name for name, one in scored.items() if not one["error"] <= TOLERANCE],
        "configurations": results,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--output", type=Path, help="a file for the results, in JSON")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    report = run(arguments.families)
    if arguments.output:
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(report, indent=1), "utf-8")
    print(f"{report['reuse_prefixes']} of {report['scored']} reuse prefixes: {report['paths']}")
    if report["wrong"]:
        sys.exit(f"Off by more than {TOLERANCE} nats: {', '.join(report['wrong'])}")


if __name__ == "__main__":
    main()
