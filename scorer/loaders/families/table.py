"""The families that the decoder runs, as data."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Family:
    """Says where a family keeps each part, or None if it has none. The defaults are Llama's.

    A place is a dotted path of attributes. `a|b` takes the first that a module has. The kind of
    each mixer and feed-forward part shows in what it holds, so layers of one model may differ.
    """

    # Within the stack of layers.
    embedding: str = "embed_tokens"
    scales_embedding: bool = False  # by the root of the width
    embedding_scale: str | None = None
    embedding_norm: str | None = None
    positions: str | None = None  # a table of vectors
    first_position: int = 0
    rotary: str | None = "rotary_emb"
    alibi: bool = False
    layers: str = "layers"
    final_norm: str = "norm"
    gain_offset: float = 0.0  # added to every norm's stored gain
    unsupported: tuple[str, ...] = ()  # settings that must be off
    # Within a layer.
    mixer: str = "self_attn"
    feed_forward: str | None = "mlp"  # empty for the layer itself
    shared_expert: str | None = "mlp.shared_expert|mlp.shared_experts"
    before_mixer: str | None = "input_layernorm"
    after_mixer: str | None = None
    before_feed_forward: str | None = "post_attention_layernorm"
    after_feed_forward: str | None = None
    parallel: str | None = None
    delta_scale: str | None = None
    stream_scale: str | None = None
    # Within attention.
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    qkv_by_head: bool = False  # the rows run query, key, value for one head, then for the next
    gates_output: bool = False  # each head's query is followed by its gate
    head_norms: tuple[str, str] | None = None
    value_norm: str | None = None
    rotates: str | None = None  # whether this layer does, where not all do
    scale: float | None = None  # of the scores, if the module does not say
    window: str | None = None
    is_local: str | None = None  # the kind of layer, if only the kind "local" has the window
    softcap: str | None = None
    sinks: str | None = None
    out: str = "o_proj"
    out_bias: str | None = None  # if it lies apart from its weight
    # Within a dense feed-forward part.
    up: tuple[str, ...] = ("gate_proj", "up_proj")
    activation: str | None = "act_fn"  # None for SiLU
    down: str = "down_proj"
    # Within a mixture of experts.
    router: str = "gate"
    sigmoid_router: bool = False
    router_eps: float = 1e-20


_QK_NORMS = ("q_norm", "k_norm")
_GPT2 = Family(
    embedding="wte",
    positions="wpe.weight",
    rotary=None,
    layers="h",
    final_norm="ln_f",
    mixer="attn",
    before_mixer="ln_1",
    before_feed_forward="ln_2",
    qkv=("c_attn",),
    out="c_proj",
    up=("c_fc",),
    activation="act",
    down="c_proj",
)
_NEOX = Family(
    embedding="embed_in",
    final_norm="final_layer_norm",
    mixer="attention",
    qkv=("query_key_value",),
    qkv_by_head=True,
    out="dense",
    up=("dense_h_to_4h",),
    activation="act",
    down="dense_4h_to_h",
)
_FAIRSEQ = Family(
    first_position=2,
    rotary=None,
    feed_forward="",
    before_mixer="self_attn_layer_norm",
    before_feed_forward="final_layer_norm",
    out="out_proj",
    up=("fc1",),
    activation="activation_fn",
    down="fc2",
)
_OLMO = Family(
    head_norms=_QK_NORMS,
    before_mixer=None,
    after_mixer="post_attention_layernorm",
    before_feed_forward=None,
    after_feed_forward="post_feedforward_layernorm",
)
_GEMMA = Family(
    scales_embedding=True,
    gain_offset=1.0,
    after_mixer="post_attention_layernorm",
    before_feed_forward="pre_feedforward_layernorm",
    after_feed_forward="post_feedforward_layernorm",
    window="sliding_window",
)
_QWEN3 = Family(window="sliding_window", head_norms=_QK_NORMS)
_QWEN3_5 = Family(
    mixer="linear_attn|self_attn", gain_offset=1.0, gates_output=True, head_norms=_QK_NORMS
)
_GRANITE = Family(embedding_scale="embedding_multiplier", delta_scale="residual_multiplier")
_GRANITE_MOE = replace(
    _GRANITE,
    mixer="mamba|self_attn",
    feed_forward="block_sparse_moe|shared_mlp",
    shared_expert="shared_mlp",
    up=("input_linear",),
    activation="activation",
    down="output_linear",
    router="router",
)
_LFM2 = Family(
    rotary="rotary_emb|pos_emb",  # LFM2-MoE has the second in transformers 5.17
    final_norm="embedding_norm",
    mixer="conv|self_attn",
    feed_forward="feed_forward",
    before_mixer="operator_norm",
    before_feed_forward="ffn_norm",
    head_norms=("q_layernorm", "k_layernorm"),
    out="out_proj",
    up=("w1", "w3"),
    activation=None,
    down="w2",
)
_MAMBA = Family(
    embedding="embeddings",
    rotary=None,
    final_norm="norm_f",
    mixer="mixer",
    feed_forward=None,
    before_mixer="norm",
    before_feed_forward="norm",
)

# By the class of the stack of layers.
FAMILIES = {
    # Dense Transformers.
    "GPT2Model": _GPT2,
    "GPTNeoModel": replace(
        _GPT2,
        mixer="attn.attention",
        qkv=Family.qkv,
        scale=1.0,
        window="config.window_size",
        is_local="attention_type",
        out="out_proj",
    ),
    "GPTNeoXModel": replace(_NEOX, parallel="use_parallel_residual"),
    "GPTNeoXJapaneseModel": replace(_NEOX, out_bias="dense_bias"),
    "BloomModel": replace(
        _NEOX,
        embedding="word_embeddings",
        embedding_norm="word_embeddings_layernorm",
        rotary=None,
        alibi=True,
        layers="h",
        final_norm="ln_f",
        unsupported=("apply_residual_connection_post_layernorm",),
        mixer="self_attention",
        activation="gelu_impl",
    ),
    "OPTDecoder": replace(
        _FAIRSEQ, positions="embed_positions.weight", final_norm="final_layer_norm"
    ),
    "XGLMModel": replace(
        _FAIRSEQ,
        embedding_scale="embed_tokens.embed_scale",
        positions="embed_positions.weights",
        final_norm="layer_norm",
    ),
    "LlamaModel": Family(),
    "MistralModel": Family(window="config.sliding_window"),
    "SmolLM3Model": Family(window="sliding_window", rotates="use_rope"),
    "Phi3Model": Family(
        qkv=("qkv_proj",),
        window="config.sliding_window",
        up=("gate_up_proj",),
        activation="activation_fn",
    ),
    "GraniteModel": _GRANITE,
    "Qwen2Model": Family(window="sliding_window"),
    "Qwen3Model": _QWEN3,
    "Olmo2Model": _OLMO,
    "Olmo3Model": replace(_OLMO, window="sliding_window"),
    "Gemma2Model": replace(_GEMMA, softcap="attn_logit_softcapping"),
    "Gemma3TextModel": replace(_GEMMA, head_norms=_QK_NORMS),
    "Gemma4TextModel": replace(
        _GEMMA,
        gain_offset=0.0,
        stream_scale="layer_scalar",
        qkv=("q_proj", "k_proj", "v_proj|k_proj"),
        head_norms=("q_norm", "k_norm|q_norm"),
        value_norm="v_norm",
    ),
    # With experts.
    "MixtralModel": Family(window="config.sliding_window"),
    "Qwen2MoeModel": Family(window="sliding_window"),
    "Qwen3MoeModel": replace(_QWEN3, window="config.sliding_window"),
    "OlmoeModel": Family(head_norms=_QK_NORMS, unsupported=("clip_qkv",)),
    "GraniteMoeModel": _GRANITE_MOE,
    "GraniteMoeSharedModel": _GRANITE_MOE,
    "GptOssModel": Family(window="sliding_window", sinks="sinks", router="router"),
    "DeepseekV3Model": Family(sigmoid_router=True),
    "Glm4MoeModel": Family(head_norms=_QK_NORMS, sigmoid_router=True),
    # With recurrences or convolutions.
    "Qwen3NextModel": _QWEN3_5,
    "Qwen3_5TextModel": _QWEN3_5,
    "Qwen3_5MoeTextModel": _QWEN3_5,
    "GraniteMoeHybridModel": _GRANITE_MOE,
    "Mamba2Model": _MAMBA,
    "NemotronHModel": replace(
        _MAMBA,
        unsupported=("moe_latent_size",),
        feed_forward="mixer",
        shared_expert="mixer.shared_experts",
        up=("up_proj",),
        sigmoid_router=True,
    ),
    "BambaModel": Family(
        final_norm="final_layernorm",
        mixer="mamba|self_attn",
        feed_forward="feed_forward",
        before_feed_forward="pre_ff_layernorm",
    ),
    "Lfm2Model": _LFM2,
    "Lfm2MoeModel": replace(_LFM2, sigmoid_router=True, router_eps=1e-6),
}
