"""Translates a fairseq checkpoint's settings and tensors to one of these networks."""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.networks.lstm import LstmShape
from pairscore.networks.transformer import ACTIVATIONS, FIRST_POSITION, TransformerShape

# Options that change the arithmetic and are not implemented. Any other that does so brings
# tensors of its own, and a tensor that is left over is refused too.
_UNSUPPORTED = (
    *("adaptive_input", "tie_adaptive_weights", "character_embeddings"),
    *("self_target", "past_target", "decoder_layers_to_keep", "decoder_xformers_att_config"),
    *("base_layers", "scale_fc", "scale_attn", "scale_heads", "scale_resids"),
    *("moe_freq", "alibi", "use_rope"),
)
_DUMMIES = ("version", "embed_positions._float_tensor", "adaptive_softmax.version")


@dataclass(frozen=True)
class Translation:
    shape: LstmShape | TransformerShape
    weights: dict[str, Tensor]  # under the network's own names
    output: Tensor  # the output layer, or the head of an adaptive softmax
    output_bias: Tensor | None
    tails: list[tuple[Tensor, Tensor]]  # of an adaptive softmax: a projection and an output layer
    max_length: int | None

    @property
    def parameters(self) -> int:
        used = [*self.weights.values(), self.output, self.output_bias, *chain(*self.tails)]
        return sum(tensor.numel() for tensor in set(used) if tensor is not None)


class _Tensors:
    """Holds the decoder's tensors, each of which must be taken exactly once."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        self.left = {key.removeprefix("decoder."): value for key, value in state.items()}

    def __contains__(self, key: str) -> bool:
        return key in self.left

    def take(self, key: str) -> Tensor:
        if key not in self.left:
            raise PairscoreError(f"it lacks the tensor decoder.{key}")
        return self.left.pop(key)

    def pair(self, theirs: str, ours: str) -> dict[str, Tensor]:
        return {f"{ours}.{part}": self.take(f"{theirs}.{part}") for part in ("weight", "bias")}

    def count(self, prefix: str) -> int:
        found = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in self.left)
        return max((int(match[1]) + 1 for match in found if match), default=0)


def translate(options: dict[str, Any], state: dict[str, Tensor]) -> Translation:
    """Translate a checkpoint, or raise an error that continues "cannot load FILE: "."""
    architecture = str(options.get("arch") or options.get("_name"))
    if any(key.startswith("encoder.") for key in state):
        raise PairscoreError(
            f"{architecture} has an encoder; of fairseq's models, only left-to-right language "
            "models can be scored, not encoder-decoder or masked ones"
        )
    if not architecture.startswith(("lstm_lm", "transformer_lm")):
        raise PairscoreError(f"its architecture is {architecture}, not lstm_lm or transformer_lm*")
    refused = [name for name in _UNSUPPORTED if options.get(name)]
    if (options.get("output_dictionary_size") or 0) > 0:
        refused.append("output_dictionary_size")
    if refused:
        raise PairscoreError(f"pairscore does not support its option {', '.join(refused)}")

    tensors = _Tensors(state)
    embedding = tensors.take("embed_tokens.weight")
    shape: LstmShape | TransformerShape
    if architecture.startswith("lstm_lm"):
        shape, weights = _lstm(options, tensors, embedding)
        max_length = None
    else:
        shape, weights = _transformer(options, tensors, embedding)
        limits = [options.get("max_target_positions") or options.get("tokens_per_sample") or 1024]
        if shape.position_rows:
            limits.append(shape.position_rows - FIRST_POSITION)
        max_length = min(limits) + 1  # the last token is only a target
    output, bias, tails = _output(options, tensors, embedding)

    if left := [key for key in tensors.left if key not in _DUMMIES]:
        names = ", ".join(f"decoder.{key}" for key in left[:3])
        raise PairscoreError(f"pairscore does not support the option behind {names}")
    width = shape.output if isinstance(shape, LstmShape) else shape.width
    rows = len(output) + sum(len(layer) - 1 for _, layer in tails)
    if (rows, output.shape[1]) != (len(embedding), width):
        raise PairscoreError(
            f"its output layer is {rows} × {output.shape[1]}, and should be "
            f"{len(embedding)} × {width}"
        )
    if any(projection.shape != (layer.shape[1], width) for projection, layer in tails):
        raise PairscoreError("the tails of its adaptive softmax do not fit their projections")
    weights["embedding.weight"] = embedding
    return Translation(shape, weights, output, bias, tails, max_length)


def _lstm(
    options: dict[str, Any], tensors: _Tensors, embedding: Tensor
) -> tuple[LstmShape, dict[str, Tensor]]:
    layers = max(tensors.count("layers"), options.get("decoder_layers") or 1)
    weights = {
        f"layers.{i}.{name}_l0": tensors.take(f"layers.{i}.{name}")
        for i in range(layers)
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    }
    output = hidden = weights["layers.0.weight_hh_l0"].shape[1]
    if "additional_fc.weight" in tensors:
        projection = tensors.pair("additional_fc", "projection")
        if "adaptive_softmax.head.weight" not in tensors:  # with which it is stored, but skipped
            weights |= projection
            output = len(projection["projection.weight"])
    vocabulary, width = embedding.shape
    residuals = bool(options.get("residuals"))
    return LstmShape(vocabulary, width, hidden, layers, output, residuals), weights


def _transformer(
    options: dict[str, Any], tensors: _Tensors, embedding: Tensor
) -> tuple[TransformerShape, dict[str, Tensor]]:
    vocabulary, width = embedding.shape
    if "project_in_dim.weight" in tensors or "project_out_dim.weight" in tensors:
        raise PairscoreError(
            "pairscore does not support a decoder_input_dim or decoder_output_dim that differs "
            "from decoder_embed_dim"
        )
    # The named architectures force pre-norm, and only a pre-norm model has a final norm.
    if options.get("decoder_normalize_before") is False and "layer_norm.weight" not in tensors:
        raise PairscoreError("pairscore does not support decoder_normalize_before being off")
    activation, heads = options.get("activation_fn"), options.get("decoder_attention_heads")
    if activation not in ACTIVATIONS:
        raise PairscoreError(f"its activation_fn is {activation}, not {' or '.join(ACTIVATIONS)}")
    if not isinstance(heads, int) or heads < 1 or width % heads:
        raise PairscoreError(f"decoder_attention_heads is {heads}, for a width of {width}")

    weights = {}
    layers = max(tensors.count("layers"), options.get("decoder_layers") or 1)
    for at in (f"layers.{i}." for i in range(layers)):
        for part in ("weight", "bias"):
            stacked = f"{at}self_attn.in_proj_{part}"  # up to fairseq 0.8
            keys = (
                [stacked]
                if stacked in tensors
                else [f"{at}self_attn.{x}_proj.{part}" for x in "qkv"]
            )
            weights[f"{at}qkv.{part}"] = torch.cat([tensors.take(key) for key in keys])
        for theirs, ours in (
            ("self_attn.out_proj", "out"),
            ("self_attn_layer_norm", "attention_norm"),
            ("final_layer_norm", "ffn_norm"),
            ("fc1", "fc1"),
            ("fc2", "fc2"),
        ):
            weights |= tensors.pair(at + theirs, at + ours)
    for theirs, ours in (("layernorm_embedding", "embedding_norm"), ("layer_norm", "norm")):
        if f"{theirs}.weight" in tensors:
            weights |= tensors.pair(theirs, ours)

    positions = "none" if options.get("no_token_positional_embeddings") else "sinusoidal"
    if positions != "none" and (
        options.get("decoder_learned_pos") or "embed_positions.weight" in tensors
    ):
        positions, weights["positions.weight"] = "learned", tensors.take("embed_positions.weight")
    shape = TransformerShape(
        vocabulary,
        width,
        len(weights["layers.0.fc1.weight"]),
        layers,
        heads,
        activation=activation,
        scale_embedding=not options.get("no_scale_embedding"),
        positions=positions,
        position_rows=len(weights.get("positions.weight", ())),
        embedding_norm="embedding_norm.weight" in weights,
        final_norm="norm.weight" in weights,
    )
    return shape, weights


def _output(
    options: dict[str, Any], tensors: _Tensors, embedding: Tensor
) -> tuple[Tensor, Tensor | None, list[tuple[Tensor, Tensor]]]:
    """Go by the tensors, as the settings name adaptive cutoffs even where none were used."""
    if "adaptive_softmax.head.weight" in tensors:
        prefixes = [
            f"adaptive_softmax.tail.{i}" for i in range(tensors.count("adaptive_softmax.tail"))
        ]
        tails = [(tensors.take(f"{p}.0.weight"), tensors.take(f"{p}.2.weight")) for p in prefixes]
        return tensors.take("adaptive_softmax.head.weight"), None, tails
    if "fc_out.weight" in tensors:
        return tensors.take("fc_out.weight"), tensors.take("fc_out.bias"), []
    for key in ("output_projection.weight", "embed_out"):
        if key in tensors:
            output = tensors.take(key)
            return (embedding if torch.equal(output, embedding) else output), None, []
    if not options.get("share_decoder_input_output_embed"):
        raise PairscoreError("it has no output layer, and share_decoder_input_output_embed is off")
    return embedding, None, []
