"""Tiny random transformers models with toy tokenizers, and the plain pass that they are held to."""

import torch
import transformers
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

_COMMON = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
}
_GROUPED = _COMMON | {"intermediate_size": 56, "num_key_value_heads": 2}
_LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [3.0] * 4,
    "original_max_position_embeddings": 20,
}
_WINDOWS = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
_ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
_QWEN_EXPERTS = _ROUTED | {"num_experts": 5, "shared_expert_intermediate_size": 20}
_DEEPSEEK_EXPERTS = _ROUTED | {"n_routed_experts": 9, "n_group": 3, "topk_group": 2}
_DELTA_NET = _HYBRID | {
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
}
_MAMBA = {
    "mamba_n_heads": 4,
    "mamba_d_head": 16,
    "mamba_n_groups": 2,
    "mamba_d_state": 8,
    "mamba_chunk_size": 8,
}
_GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 2.0}
_GEMMA4 = _GROUPED | _WINDOWS | {"head_dim": 8, "global_head_dim": 16}
# One family for each part, or each layout of the weights.
DECODER_FAMILIES = {
    "gpt2": _COMMON,
    "gpt_neox": _COMMON | {"intermediate_size": 56},
    "llama": _GROUPED,
    "qwen2": _GROUPED | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "qwen3": _GROUPED | {"head_dim": 12},
    "mistral": _GROUPED | {"sliding_window": 5},
    "gemma2": _GROUPED
    | {
        "head_dim": 8,
        "sliding_window": 7,
        "query_pre_attn_scalar": 4,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gemma3_text": _GROUPED
    | {
        "head_dim": 12,
        "sliding_window": 7,
        "query_pre_attn_scalar": 4,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "olmo2": _GROUPED,
    "opt": _COMMON | {"ffn_dim": 56, "init_std": 0.2},
    "bloom": {"hidden_size": 36, "n_layer": 2, "n_head": 6, "initializer_range": 0.2},
    "mixtral": _GROUPED | {"num_local_experts": 3, "sliding_window": 5},
    "gpt_oss": _GROUPED
    | _WINDOWS
    | {"head_dim": 8, "num_local_experts": 3, "num_experts_per_tok": 2, "swiglu_limit": 1.5},
    "deepseek_v3": _GROUPED
    | _DEEPSEEK_EXPERTS
    | {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 1,
        "q_lora_rank": 20,
        "kv_lora_rank": 12,
        "qk_nope_head_dim": 6,
        "qk_rope_head_dim": 4,
        "v_head_dim": 7,
    },
    "qwen3_5_text": _GROUPED | _DELTA_NET,
    "granitemoehybrid": _GROUPED
    | _HYBRID
    | _MAMBA
    | _GRANITE
    | {"num_local_experts": 3, "shared_intermediate_size": 24, "attention_multiplier": 0.3},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"], "conv_bias": True},
    "gemma4_text": _GEMMA4
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": 320,
        "hidden_size_per_layer_input": 8,
    },
}
# The decoder's other families, which combine the same parts.
MORE_DECODER_FAMILIES = {
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "window_size": 5,
        "attention_types": [[["global", "local"], 1]],
        "initializer_range": 0.2,
    },
    "phi3": _GROUPED | {"rope_parameters": _LONGROPE, "original_max_position_embeddings": 20},
    "gpt_neox_japanese": _COMMON,
    "xglm": {"d_model": 32, "num_layers": 2, "attention_heads": 4, "ffn_dim": 56, "init_std": 0.2},
    "smollm3": _GROUPED | _WINDOWS | {"no_rope_layers": [0, 1], "use_sliding_window": True},
    "olmo3": _GROUPED | _WINDOWS,
    "granite": _GROUPED | _GRANITE,
    "granitemoe": _GROUPED | _GRANITE | {"num_local_experts": 3},
    "granitemoeshared": _GROUPED | {"num_local_experts": 3, "shared_intermediate_size": 24},
    "qwen2_moe": _GROUPED | _QWEN_EXPERTS | _WINDOWS | {"use_sliding_window": True},
    "qwen3_moe": _GROUPED
    | _ROUTED
    | {"num_experts": 5, "norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 6},
    "olmoe": _GROUPED | {"num_experts": 5, "num_experts_per_tok": 2},
    "glm4_moe": _GROUPED | _DEEPSEEK_EXPERTS | {"head_dim": 8, "use_qk_norm": True},
    "qwen3_next": _GROUPED | _DELTA_NET | _QWEN_EXPERTS,
    "qwen3_5_moe_text": _GROUPED | _DELTA_NET | _QWEN_EXPERTS,
    "bamba": _GROUPED | _MAMBA | {"attn_layer_indices": [0]},
    "mamba2": {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_heads": 4,
        "head_dim": 16,
        "n_groups": 1,
        "state_size": 8,
        "chunk_size": 8,
        "time_step_limit": (0.01, 0.05),
    },
    "nemotron_h": _GROUPED
    | _DEEPSEEK_EXPERTS
    | {
        "num_hidden_layers": 4,
        "layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"],
        "head_dim": 8,
        "mamba_num_heads": 4,
        "mamba_head_dim": 8,
        "n_groups": 2,
        "ssm_state_size": 8,
        "chunk_size": 8,
        "moe_shared_expert_intermediate_size": 20,
    },
    "lfm2_moe": _GROUPED
    | _ROUTED
    | {"layer_types": ["full_attention", "conv"], "num_experts": 5, "num_dense_layers": 1},
}
HOOKED_FAMILIES = {
    "cohere": _GROUPED | {"logit_scale": 0.5},
    "phi": _GROUPED,
}
TREE_FAMILIES = DECODER_FAMILIES | HOOKED_FAMILIES
# Tests of particular limits of the hooks use these.
_AWKWARD_FAMILIES = {
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "llama4_text": _GROUPED | {"head_dim": 8, "num_local_experts": 2, "intermediate_size_mlp": 56},
}
MASKED_FAMILIES = {
    "bert": _COMMON | {"intermediate_size": 56},
    "xlm-roberta": _COMMON | {"intermediate_size": 56},
    "distilbert": {
        "dim": 32,
        "n_layers": 2,
        "n_heads": 4,
        "hidden_dim": 56,
        "initializer_range": 0.2,
    },
}
FAMILIES = TREE_FAMILIES | MORE_DECODER_FAMILIES | _AWKWARD_FAMILIES | MASKED_FAMILIES
_SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "mask_token": "<mask>"}
_TEXT = [
    "the cat sleeps on the mat. The cats sleep, and the owls hunt.",
    "猫が鳴いた。猫は寝た。雨が降った。",
]


def byte_tokenizer(template="$A"):
    """Byte-level BPE, as GPT-2's. `template` is what it adds by default, such as `<s> $A </s>`."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=301,
        special_tokens=[*_SPECIAL.values()],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend.train_from_iterator(_TEXT, trainer)
    return _wrapped(backend, template)


def unigram_tokenizer(template="$A"):
    """As a converted SentencePiece model: NFKC, a dummy prefix, and an unknown token."""
    longer = ["った", "猫が", "▁猫は", "▁the", "▁cat", "▁sleep", "ガス", "株式"]
    single = "▁猫雨降鳴寝食漏花子笑会社株式ガスのをがはったいれべ。☃.,abcdefghijklmnopqrstuvwxyzT"
    pieces = [(piece, -1.0) for piece in [*_SPECIAL.values(), "<unk>", *longer, *single]]
    backend = Tokenizer(models.Unigram(pieces, 4, False))
    backend.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return _wrapped(backend, template, unk_token="<unk>")


def _wrapped(backend, template, **more):
    backend.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **_SPECIAL, **more)


def random_model(family, vocabulary=304, **changes):
    ids = {"vocab_size": vocabulary, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **ids | FAMILIES[family] | changes)
    torch.manual_seed(0)
    masked = family in MASKED_FAMILIES
    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start at zero, which would hide a dropped one
            parameter.data.normal_(std=0.1)
    return model


def save_model(family, folder, tokenizer=None, **changes):
    tokenizer = tokenizer or byte_tokenizer("<s> $A </s>" if family in MASKED_FAMILIES else "$A")
    random_model(family, len(tokenizer) + 3, **changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Reference:
    """One unpadded, uncached float32 pass of the model's own forward."""

    def __init__(self, name, auto=transformers.AutoModelForCausalLM, **loading):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = auto.from_pretrained(name, dtype=torch.float32, **loading).eval()

    def ids(self, text):
        return self.tokenizer(text, add_special_tokens=False).input_ids

    @torch.inference_mode()
    def distributions(self, ids):
        return self.model(torch.tensor([ids])).logits[0].double().log_softmax(-1)

    def token_scores(self, ids):
        return self.distributions(ids)[range(len(ids) - 1), ids[1:]].tolist()

    def score(self, text, context=""):
        """`text` brings its own leading space, and must begin at a token boundary."""
        scores = self.token_scores([self.tokenizer.bos_token_id, *self.ids(context + text)])
        return sum(scores[len(self.ids(context)) :])
