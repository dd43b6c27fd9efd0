"""Reads each kind of mixer."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from pairscore.kernels.attention_reference import Scoring
from pairscore.loaders.families.source import Source, by_kind, eps_of, find, joined, small
from pairscore.models.parts.attention import Attention
from pairscore.models.parts.delta_net import DeltaNet
from pairscore.models.parts.latent_attention import LatentAttention
from pairscore.models.parts.mamba import Mamba
from pairscore.models.parts.part import Mixer
from pairscore.models.parts.rotation import HeadNorms, Rotation
from pairscore.models.parts.short_convolution import ShortConvolution
from pairscore.models.weights import Linear, Norm


def read_mixer(source: Source, module: Any) -> Mixer[Linear] | None:
    """Tell the module's kind by a part that no other kind has. Return None if it is no mixer."""
    for place, read in (
        ("in_proj_qkv|in_proj_qkvz", _delta_net),
        ("A_log", _mamba),
        ("conv", _short_convolution),
        ("kv_b_proj", _latent_attention),
        (source.family.qkv[0], _attention),
    ):
        if find(module, place) is not None:
            return read(source, module)
    return None


def _attention(source: Source, module: Any) -> Mixer[Linear]:
    family, heads = source.family, source.config.num_attention_heads
    size = find(module, "head_dim|head_size")
    takes_keys = getattr(module, "is_kv_shared_layer", False)
    shares_keys = takes_keys or getattr(module, "store_full_length_kv", False)
    pieces = [source.linear(module, place) for place in family.qkv[: 1 if takes_keys else None]]
    gate = None
    if family.qkv_by_head:
        pieces = [piece for kind in by_kind(pieces[0], [size] * 3) for piece in kind]
    elif family.gates_output:
        queries, gates = by_kind(pieces[0], [size] * 2)
        pieces, gate = [*queries, *pieces[1:]], joined(gates)
    qkv, out = joined(pieces), source.linear(module, family.out)
    if (out_bias := find(module, family.out_bias)) is not None:
        out = replace(out, bias=out_bias.detach())

    norms = value_norm = None
    if family.head_norms and find(module, family.head_norms[0]) is not None:
        query, key = (source.required_norm(module, place) for place in family.head_norms)
        norms = HeadNorms(query.gain, key.gain, query.eps)
        if (unscaled := find(module, family.value_norm)) is not None:
            value_norm = Norm(torch.ones_like(query.gain), None, eps_of(unscaled))
    rotates = family.rotates is None or find(module, family.rotates)
    return Attention(
        qkv,
        out,
        heads,
        kv_heads=(len(qkv.weight) // size - heads) // 2,
        size=size,
        scoring=_scoring(source, module, size, out.weight.device),
        rotation=_rotation(source, module) if rotates else None,
        norms=norms,
        value_norm=value_norm,
        gate=gate,
        shared_as=module.layer_type if shares_keys else None,
    )


def _scoring(source: Source, module: Any, size: int, device: torch.device) -> Scoring:
    family = source.family
    window = find(module, family.window)
    # The probe may reach neither a window nor a cap, so one that is not found must not pass for
    # none: `getattr` raises where `find` would not.
    if family.is_local and getattr(module, family.is_local) != "local":
        window = None
    kinds = getattr(source.config, "layer_types", None)
    if family.window and not window and kinds and kinds[module.layer_idx] == "sliding_attention":
        raise NotImplementedError("its sliding window is not where it was expected")
    return Scoring(
        family.scale or getattr(module, "scaling", size**-0.5),
        window=window,
        softcap=getattr(module, family.softcap) if family.softcap else None,
        sinks=small(find(module, family.sinks)),
        slopes=_alibi_slopes(source.config.num_attention_heads, device) if family.alibi else None,
    )


def _alibi_slopes(heads: int, device: torch.device) -> Tensor:
    """Fall evenly to 1/256 over a power of two of the heads. The rest lie between the first."""
    whole = 2 ** (heads.bit_length() - 1)
    steps = [*range(1, whole + 1), *(head + 0.5 for head in range(heads - whole))]
    return torch.tensor([2 ** (-8 * step / whole) for step in steps], dtype=torch.float32).to(
        device
    )


def _rotation(source: Source, attention: Any) -> Rotation | None:
    rotary = find(source.stack, source.family.rotary)
    if rotary is None:
        return None
    prefix = ""
    if isinstance(rotary.rope_type, dict):  # local and global layers turn at different rates
        prefix = f"{find(attention, 'layer_type|attention_type')}_"
    frequencies = small(getattr(rotary, f"{prefix}inv_freq"))
    scale = getattr(rotary, f"{prefix}attention_scaling")
    if (limit := long_rope_limit(source)) is None:
        return Rotation(frequencies, scale)
    # The module holds the frequencies of whatever text it last read.
    short, long = (
        ROPE_INIT_FUNCTIONS["longrope"](source.config, seq_len=length)[0].to(frequencies)
        for length in (limit, limit + 1)
    )
    return Rotation(short, scale, limit, long)


def long_rope_limit(source: Source) -> int | None:
    """Give the length past which the model rotates a text in another way, if there is one."""
    if find(find(source.stack, source.family.rotary), "rope_type") != "longrope":
        return None
    return int(source.config.rope_parameters["original_max_position_embeddings"])


def _latent_attention(source: Source, module: Any) -> Mixer[Linear]:
    is_direct, rotation = module.q_lora_rank is None, _rotation(source, module)
    assert rotation is not None
    return LatentAttention(
        query=source.linear(module, "q_proj" if is_direct else "q_a_proj"),
        query_norm=source.norm(module, "q_a_layernorm"),
        query_up=None if is_direct else source.linear(module, "q_b_proj"),
        latent=source.linear(module, "kv_a_proj_with_mqa"),
        latent_norm=source.required_norm(module, "kv_a_layernorm"),
        latent_up=source.linear(module, "kv_b_proj"),
        out=source.linear(module, "o_proj"),
        heads=module.num_heads,
        size=module.qk_head_dim,
        value_size=module.v_head_dim,
        scoring=Scoring(module.scaling),
        rotation=rotation,
        interleaved=source.config.rope_interleave,
    )


def _taps(source: Source, convolution: Any, activation: str = "silu") -> Tensor:
    if activation not in ("silu", "swish"):
        raise NotImplementedError(f"its convolution's activation is {activation}")
    return small(convolution.weight)[:, 0]


def _delta_net(source: Source, module: Any) -> Mixer[Linear]:
    if hasattr(module, "in_proj_qkv"):
        projection = source.linears(module, "in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a")
    else:  # Qwen3-Next orders the same outputs by key head
        group = module.num_v_heads // module.num_k_heads
        sizes = [module.head_k_dim] * 2 + [group * module.head_v_dim] * 2
        kinds = by_kind(source.linear(module, "in_proj_qkvz"), sizes)
        kinds += by_kind(source.linear(module, "in_proj_ba"), [group] * 2)
        projection = joined([piece for kind in kinds for piece in kind])
    return DeltaNet(
        projection,
        source.linear(module, "out_proj"),
        taps=_taps(source, module.conv1d, module.activation),
        key_heads=module.num_k_heads,
        key_size=module.head_k_dim,
        decay_rate=-small(module.A_log).exp(),
        step_bias=small(module.dt_bias),
        norm=Norm(small(module.norm.weight), None, eps_of(module.norm)),  # with no offset
    )


def _mamba(source: Source, module: Any) -> Mixer[Linear]:
    gain = small(module.norm.weight)
    normed_together = getattr(module.norm, "group_size", len(gain))
    least, most = map(float, module.time_step_limit)
    return Mamba(
        source.linear(module, "in_proj"),
        source.linear(module, "out_proj"),
        taps=_taps(source, module.conv1d, module.activation),
        taps_bias=small(module.conv1d.bias),
        groups=module.n_groups,
        decay_rate=-small(module.A_log).exp(),
        step_bias=small(module.dt_bias),
        step_limits=(least, most),
        skip=small(module.D),
        norm=Norm(gain.new_ones(normed_together), None, eps_of(module.norm)),
        gain=gain,
    )


def _short_convolution(source: Source, module: Any) -> Mixer[Linear]:
    return ShortConvolution(
        source.linear(module, "in_proj"),
        source.linear(module, "out_proj"),
        taps=_taps(source, module.conv),
        taps_bias=small(module.conv.bias),
    )
