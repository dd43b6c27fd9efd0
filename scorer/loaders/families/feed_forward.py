"""Reads each kind of feed-forward part."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from pairscore.loaders.families.source import Source, eps_of, find, joined, matrix, outputs, small
from pairscore.models.parts.experts import DenseBesideExperts, Experts
from pairscore.models.parts.layer_input import LayerInput
from pairscore.models.parts.mlp import Mlp, clamped_swiglu, squared_relu
from pairscore.models.parts.part import FeedForward
from pairscore.models.parts.router import Router
from pairscore.models.weights import Linear, Norm, look_up

# By the class of the module.
ACTIVATIONS = {
    "GELUActivation": "gelu",
    **dict.fromkeys(
        ["NewGELUActivation", "FastGELUActivation", "GELUTanh", "BloomGelu"], "gelu_tanh"
    ),
    **dict.fromkeys(["SiLUActivation", "SiLU"], "silu"),
    "ReLU": "relu",
    "ReLUSquaredActivation": "squared_relu",
}


def read_feed_forward(source: Source, layer: Any) -> FeedForward[Linear] | None:
    """Return None for a layer that has only a mixer."""
    family = source.family
    module, norm = find(layer, family.feed_forward), source.norm(layer, family.before_feed_forward)
    if hasattr(module, "experts"):
        shared, gate = find(layer, family.shared_expert), find(module, "shared_expert_gate")
        return Experts(
            _router(source, module),
            _experts(source, module.experts),
            norm,
            shared=None if shared is None else _dense(source, shared),
            shared_gate=None if gate is None else small(gate.weight),
        )
    if find(module, family.down) is None:
        return None
    dense = replace(_dense(source, module), norm=norm)
    return _beside_experts(source, layer, dense) if hasattr(layer, "experts") else dense


def _activation(module: Any) -> str:
    return "silu" if module in (None, functional.silu) else ACTIVATIONS[type(module).__name__]


def _mlp(up: Linear, down: Linear, activation: str) -> Mlp[Linear]:
    gated = len(up.weight) == 2 * down.weight.shape[1]
    if activation != "squared_relu":
        return Mlp(replace(up, activation=activation, gated=gated), down)
    if gated:
        raise NotImplementedError("it gates by a squared ReLU")
    return Mlp(up, down, activation=squared_relu)


def _dense(source: Source, module: Any) -> Mlp[Linear]:
    family = source.family
    up, down = source.linears(module, *family.up), source.linear(module, family.down)
    return _mlp(up, down, _activation(find(module, family.activation)))


def _experts(source: Source, module: Any) -> tuple[Mlp[Linear], ...]:
    """Split the stacked weights into a view for each expert."""
    ups = matrix(module, "up_proj" if hasattr(module, "up_proj") else "gate_up_proj")
    downs = matrix(module, "down_proj")
    numbers = range(len(ups))
    if not hasattr(module, "gate_up_proj_bias"):
        activation = _activation(getattr(module, "act_fn", None))
        return tuple(_mlp(Linear(ups[n]), Linear(downs[n]), activation) for n in numbers)

    # gpt-oss stores its weights transposed, and its gates and values in alternation.
    up_biases, down_biases = small(module.gate_up_proj_bias), small(module.down_proj_bias)
    swiglu = partial(clamped_swiglu, steepness=module.alpha, limit=module.limit)

    def expert(number: int) -> Mlp[Linear]:
        mixed = Linear(ups[number].T, up_biases[number])
        up = joined([outputs(mixed, slice(first, None, 2)) for first in (0, 1)])
        return Mlp(up, Linear(downs[number].T, down_biases[number]), activation=swiglu)

    return tuple(map(expert, numbers))


def _router(source: Source, block: Any) -> Router:
    family, config = source.family, source.config
    module = find(block, family.router)
    weight = small(module.weight)
    router = Router(
        weight,
        small(getattr(module, "bias", None)),
        active=config.num_experts_per_tok,
        renormalizes=getattr(module, "norm_topk_prob", True),
    )
    if not family.sigmoid_router:
        return router
    return replace(
        router,
        renormalizes=config.norm_topk_prob,
        scale=torch.full_like(weight[:, 0], config.routed_scaling_factor),
        sigmoid=True,
        preference=small(find(block, f"{family.router}.e_score_correction_bias|expert_bias")),
        groups=getattr(config, "n_group", 1),
        active_groups=getattr(config, "topk_group", 1),
        eps=family.router_eps,
    )


def _beside_experts(source: Source, layer: Any, dense: Mlp[Linear]) -> FeedForward[Linear]:
    """Read Gemma 4's experts, which lie in the layer beside its dense part."""
    module = layer.router
    weight, scale = small(module.proj.weight), small(module.per_expert_scale)
    gain = small(module.scale) * module.scalar_root_size
    experts = Experts(
        Router(weight, None, source.config.top_k_experts, scale=scale),
        _experts(source, layer.experts),
        source.required_norm(layer, "pre_feedforward_layernorm_2"),
        router_norm=Norm(gain, None, eps_of(module.norm)),
    )
    after = (source.required_norm(layer, f"post_feedforward_layernorm_{n}") for n in (1, 2))
    return DenseBesideExperts(dense, next(after), experts, next(after))


def read_layer_input(source: Source, layer: Any, number: int) -> LayerInput[Linear] | None:
    """Read one layer's share of Gemma 4's per-layer inputs, which are stored side by side."""
    size = getattr(layer, "hidden_size_per_layer_input", 0)
    if not size:
        return None
    stack, share = source.stack, slice(number * size, (number + 1) * size)
    return LayerInput(
        own_embedding=partial(look_up, matrix(stack.embed_tokens_per_layer)[:, share]),
        # The model scales its embedding up by the root of the width, and the projection down.
        embedding=partial(look_up, matrix(stack.embed_tokens)),
        projection=outputs(source.linear(stack, "per_layer_model_projection"), share),
        projection_norm=source.required_norm(stack, "per_layer_projection_norm"),
        gate=source.linear(layer, "per_layer_input_gate"),
        activation=_activation(layer.act_fn),
        out=source.linear(layer, "per_layer_projection"),
        out_norm=source.required_norm(layer, "post_per_layer_input_norm"),
    )
