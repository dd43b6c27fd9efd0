"""Reads the common families of transformers models into the decoder's weights."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.linear import is_patched
from pairscore.models.parts.attention import Attention
from pairscore.models.parts.layer import Layer
from pairscore.models.parts.mlp import Mlp
from pairscore.models.parts.rotation import HeadNorms, Rotation
from pairscore.models.weights import Embeddings, Linear, Norm, look_up


@dataclass(frozen=True)
class Family:
    """Where a family keeps each part, or None if it has none. The defaults are Llama's."""

    # Within the stack of layers.
    embedding: str = "embed_tokens"
    scales_embedding: bool = False  # by the root of the width
    positions: str | None = None  # a learned table; without one, positions are rotary
    first_position: int = 0
    layers: str = "layers"
    final_norm: str = "norm"
    # Within a layer.
    attention: str = "self_attn"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    qkv_by_head: bool = False  # the rows run query, key, value for one head, then for the next
    head_norms: tuple[str, str] | None = None
    window: str | None = None
    softcap: str | None = None
    out: str = "self_attn.o_proj"
    up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")  # two make a gated MLP
    activation: str = "mlp.act_fn"
    down: str = "mlp.down_proj"
    before_attention: str | None = "input_layernorm"
    after_attention: str | None = None
    before_mlp: str | None = "post_attention_layernorm"
    after_mlp: str | None = None
    parallel: str | None = None
    gain_offset: float = 0.0  # added to every norm's stored gain


_HEAD_NORMS = ("self_attn.q_norm", "self_attn.k_norm")
_GEMMA = Family(
    scales_embedding=True,
    window="self_attn.sliding_window",
    after_attention="post_attention_layernorm",
    before_mlp="pre_feedforward_layernorm",
    after_mlp="post_feedforward_layernorm",
    gain_offset=1.0,
)
# By the class of the stack of layers.
FAMILIES = {
    "GPT2Model": Family(
        embedding="wte",
        positions="wpe",
        layers="h",
        final_norm="ln_f",
        attention="attn",
        qkv=("attn.c_attn",),
        out="attn.c_proj",
        up=("mlp.c_fc",),
        activation="mlp.act",
        down="mlp.c_proj",
        before_attention="ln_1",
        before_mlp="ln_2",
    ),
    "GPTNeoXModel": Family(
        embedding="embed_in",
        final_norm="final_layer_norm",
        attention="attention",
        qkv=("attention.query_key_value",),
        qkv_by_head=True,
        out="attention.dense",
        up=("mlp.dense_h_to_4h",),
        activation="mlp.act",
        down="mlp.dense_4h_to_h",
        parallel="use_parallel_residual",
    ),
    "OPTDecoder": Family(
        positions="embed_positions",
        first_position=2,
        final_norm="final_layer_norm",
        out="self_attn.out_proj",
        up=("fc1",),
        activation="activation_fn",
        down="fc2",
        before_attention="self_attn_layer_norm",
        before_mlp="final_layer_norm",
    ),
    "LlamaModel": Family(),
    "MistralModel": Family(window="self_attn.config.sliding_window"),
    "Qwen2Model": Family(window="self_attn.sliding_window"),
    "Qwen3Model": Family(window="self_attn.sliding_window", head_norms=_HEAD_NORMS),
    "Olmo2Model": Family(
        head_norms=_HEAD_NORMS,
        before_attention=None,
        after_attention="post_attention_layernorm",
        before_mlp=None,
        after_mlp="post_feedforward_layernorm",
    ),
    "Gemma2Model": replace(_GEMMA, softcap="self_attn.attn_logit_softcapping"),
    "Gemma3TextModel": replace(_GEMMA, head_norms=_HEAD_NORMS),
}
_ACTIVATIONS = {
    "GELUActivation": "gelu",
    **dict.fromkeys(["NewGELUActivation", "FastGELUActivation", "GELUTanh"], "gelu_tanh"),
    **dict.fromkeys(["SiLUActivation", "SiLU"], "silu"),
    "ReLU": "relu",
}
_FIXED_ROTATIONS = {"default", "linear", "llama3", "yarn"}  # the rest change with a text's length
_PLAIN_TORCH = (nn.Linear, nn.Embedding, nn.LayerNorm, nn.Dropout, nn.ModuleList, nn.SiLU, nn.ReLU)


def _is_stock(module: nn.Module, family_file: str) -> bool:
    """Whether transformers built this module so. Adapters and quantizers put their own in."""
    kind = type(module)
    known = kind in _PLAIN_TORCH or kind.__name__ in ("Conv1D", *_ACTIVATIONS)
    return (known or kind.__module__ == family_file) and not is_patched(module)


def _part(module: Any, path: str | None) -> Any:
    return None if path is None else attrgetter(path)(module)


class Tensors:
    """Reads a module's weight matrices as they lie. A subclass expands quantized ones."""

    def read(self, module: nn.Module, name: str = "weight") -> Tensor:
        """Return the matrix, in the layout that the unquantized module has."""
        weight: Tensor = getattr(module, name)
        return weight.detach()

    def knows(self, module: nn.Module) -> bool:
        """Tell whether this module is a replacement whose weights `read` understands."""
        return False


class Reader:
    """Reads any layer of a model, in its stored dtype, and leaves the model as it is.

    Raises NotImplementedError if the decoder cannot run the model.
    """

    def __init__(self, module: nn.Module, tensors: Tensors | None = None) -> None:
        stacks = [part for part in module.modules() if type(part).__name__ in FAMILIES]
        if len(stacks) != 1 or not type(stacks[0]).__module__.startswith("transformers.models."):
            raise NotImplementedError("its family is not among the decoder's")
        self._stack: Any = stacks[0]
        self._config: Any = self._stack.config
        self._family = FAMILIES[type(self._stack).__name__]
        self._tensors = tensors or Tensors()
        self._layers = _part(self._stack, self._family.layers)
        self._refuse_variants()

    def _refuse_variants(self) -> None:
        stack, config = self._stack, self._config
        known = {p for m in stack.modules() if self._tensors.knows(m) for p in m.modules()}
        for name, part in stack.named_modules():
            if part in known:
                continue
            if not _is_stock(part, type(stack).__module__):
                raise NotImplementedError(f"its module {name} is replaced or hooked")
            if isinstance(part, nn.LayerNorm) and part.bias is None:
                raise NotImplementedError(f"its norm {name} has no bias")
        activation = type(_part(self._layers[0], self._family.activation)).__name__
        if activation not in _ACTIVATIONS:
            raise NotImplementedError(f"its activation is {activation}")
        if self._family.positions is None:
            kinds = stack.rotary_emb.rope_type
            if not set(kinds.values() if isinstance(kinds, dict) else [kinds]) <= _FIXED_ROTATIONS:
                raise NotImplementedError("its rotary positions change with a text's length")
        is_opt = config.model_type == "opt"
        if is_opt and (stack.project_in is not None or not config.do_layer_norm_before):
            raise NotImplementedError("it projects its embeddings, or norms its residual stream")

    def ends(self) -> Embeddings:
        family, stack = self._family, self._stack
        embedding = self._tensors.read(_part(stack, family.embedding))
        positions = None
        if family.positions:
            table = self._tensors.read(_part(stack, family.positions))[family.first_position :]
            positions = functools.partial(look_up, table)
        return Embeddings(
            embedding,
            embedding_scale=embedding.shape[1] ** 0.5 if family.scales_embedding else 1.0,
            positions=positions,
            final_norm=self._norm(_part(stack, family.final_norm)),
        )

    def __len__(self) -> int:
        return len(self._layers)

    def take_layers(self) -> Iterator[Layer[Linear]]:
        """Take each layer out of the model as it is read, so that it is freed once converted."""
        for number in range(len(self)):
            layer = self.layer(number)
            self._layers[number] = nn.Identity()
            yield layer

    def layer(self, number: int) -> Layer[Linear]:
        family, layer = self._family, self._layers[number]
        activation = _ACTIVATIONS[type(_part(layer, family.activation)).__name__]
        up = replace(
            self._joined(layer, family.up), activation=activation, gated=len(family.up) == 2
        )
        return Layer(
            self._attention(layer),
            Mlp(
                up, self._joined(layer, (family.down,)), self._norm(_part(layer, family.before_mlp))
            ),
            before_mixer=self._norm(_part(layer, family.before_attention)),
            after_mixer=self._norm(_part(layer, family.after_attention)),
            after_feed_forward=self._norm(_part(layer, family.after_mlp)),
            parallel=bool(_part(layer, family.parallel)),
        )

    def _attention(self, layer: nn.Module) -> Attention[Linear]:
        family, heads = self._family, self._config.num_attention_heads
        qkv = self._joined(layer, family.qkv)
        if family.qkv_by_head:
            qkv = _by_kind(qkv, heads)
        module = _part(layer, family.attention)
        size = getattr(module, "head_dim", None) or module.head_size
        norms = None
        if family.head_norms:
            query, key = (self._norm(_part(layer, path)) for path in family.head_norms)
            assert query and key
            norms = HeadNorms(query.gain, key.gain, query.eps)
        scale = getattr(module, "scaling", size**-0.5)
        return Attention(
            qkv,
            self._joined(layer, (family.out,)),
            heads,
            kv_heads=(len(qkv.weight) // size - heads) // 2,
            size=size,
            scoring=Scoring(scale, _part(layer, family.window), _part(layer, family.softcap)),
            rotation=None if family.positions else self._rotation(module),
            norms=norms,
        )

    def _rotation(self, attention: Any) -> Rotation:
        rotary = self._stack.rotary_emb
        # Gemma 3 turns its local and its global layers at different rates.
        prefix = f"{attention.layer_type}_" if isinstance(rotary.rope_type, dict) else ""
        frequencies = getattr(rotary, f"{prefix}inv_freq").float()
        return Rotation(frequencies, getattr(rotary, f"{prefix}attention_scaling"))

    def _norm(self, module: Any) -> Norm | None:
        if module is None:
            return None
        gain = module.weight.detach().float() + self._family.gain_offset
        shift = module.bias.detach().float() if isinstance(module, nn.LayerNorm) else None
        return Norm(gain, shift, module.eps if hasattr(module, "eps") else module.variance_epsilon)

    def _joined(self, layer: nn.Module, paths: tuple[str, ...]) -> Linear:
        """Join linear layers that read the same input."""
        parts = [_part(layer, path) for path in paths]
        weights = [self._tensors.read(part) for part in parts]
        if hasattr(parts[0], "nf"):  # GPT-2's linear layer, Conv1D, is stored transposed
            weights = [weight.T for weight in weights]
        biases = [part.bias.detach() for part in parts if part.bias is not None]

        def stacked(tensors: list[Tensor]) -> Tensor:
            return torch.cat(tensors) if len(tensors) > 1 else tensors[0]

        return Linear(stacked(weights), stacked(biases) if biases else None)


def _by_kind(qkv: Linear, heads: int) -> Linear:
    """From rows by head, then by kind, to all the queries, all the keys and all the values."""

    def reordered(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (heads, 3, -1)).transpose(0, 1).flatten(0, 2)

    return Linear(reordered(qkv.weight), None if qkv.bias is None else reordered(qkv.bias))
