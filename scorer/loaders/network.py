"""One of `pairscore.networks` and its weights, as a model on the prefix tree."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pairscore.errors import PairscoreError
from pairscore.kernels.attention_reference import Scoring
from pairscore.loaders.probe import DECODER_FAILED, Unusable, arithmetics, make_probe, proven
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.attention import AttentionBody
from pairscore.models.budget import Budget, fit_budget
from pairscore.models.decoder import Decoder
from pairscore.models.device import identity
from pairscore.models.lstm import LstmBody
from pairscore.models.parts.attention import Attention
from pairscore.models.parts.layer import Layer
from pairscore.models.parts.mlp import Mlp
from pairscore.models.tree import Body
from pairscore.models.weights import Embeddings, Linear, Norm, look_up
from pairscore.networks import transformer
from pairscore.networks.lstm import Lstm
from pairscore.networks.transformer import FIRST_POSITION, Transformer, sinusoids

log = logging.getLogger("pairscore")
# fairseq's names, and the kernels'.
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_accurate": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "relu": "relu",
}


def body_of(
    build: Callable[[], Lstm | Transformer],
    weights: dict[str, Tensor],
    name: str,
    batch_tokens: int | None,
) -> Body:
    """Make the network that `build` describes out of these very tensors."""
    with torch.device("meta"):
        network = build()
    wanted = {key: tuple(value.shape) for key, value in network.state_dict().items()}
    given = {key: tuple(value.shape) for key, value in weights.items()}
    for key in sorted(wanted.keys() | given.keys()):
        if wanted.get(key) != given.get(key):
            raise PairscoreError(
                f"the weights of {name} do not fit its settings: {key} is "
                f"{given.get(key, 'absent')}, and should be {wanted.get(key, 'absent')}"
            )
    network.load_state_dict(weights, assign=True)
    network.eval().requires_grad_(False)
    if isinstance(network, Lstm):
        return LstmBody(network, batch_tokens)
    tokens = fit_budget(network, batch_tokens).tokens
    for arithmetic in arithmetics(network):
        try:
            return _on_decoder(network, arithmetic, tokens)
        except Unusable as reason:
            log.warning(DECODER_FAILED, name, arithmetic.name, reason)
    return AttentionBody(network, network.forward, tokens)


def _on_decoder(network: Transformer, arithmetic: Arithmetic[Any, Any], tokens: int) -> Body:
    shape, embedding = network.shape, network.embedding.weight
    limit = shape.position_rows - FIRST_POSITION if shape.positions == "learned" else None

    def build() -> Body:
        return Decoder(_ends(network), _layers(network), arithmetic, Budget(tokens))

    def own_states(ids: np.ndarray) -> Tensor:
        return network(torch.tensor(ids, device=embedding.device)).flatten(0, 1)

    key = ("decoder", arithmetic.name, shape, tokens, *identity(embedding.device))
    return proven(build, own_states, make_probe(shape.vocabulary, limit, None, tokens), key)


def _norm(module: nn.Module) -> Norm | None:
    if not isinstance(module, nn.LayerNorm):
        return None
    return Norm(module.weight.float(), module.bias.float(), module.eps)


def _ends(network: Transformer) -> Embeddings:
    shape = network.shape
    positions: Callable[[Tensor], Tensor] | None = None
    if shape.positions == "learned":
        table = network.positions.weight[FIRST_POSITION:]
        positions = functools.partial(look_up, table)
    elif shape.positions == "sinusoidal":
        positions = functools.partial(_sinusoids, shape.width)
    return Embeddings(
        network.embedding.weight,
        embedding_scale=shape.width**0.5 if shape.scale_embedding else 1.0,
        positions=positions,
        embedding_norm=_norm(network.embedding_norm),
        final_norm=_norm(network.norm),
    )


def _sinusoids(width: int, positions: Tensor) -> Tensor:
    return sinusoids(positions + FIRST_POSITION, width)


def _layers(network: Transformer) -> Iterator[Layer[Linear]]:
    shape = network.shape
    size = shape.width // shape.heads
    for layer in cast(Iterable[transformer.Layer], network.layers):
        qkv, out = (
            Linear(layer.qkv.weight, layer.qkv.bias),
            Linear(layer.out.weight, layer.out.bias),
        )
        up = Linear(layer.fc1.weight, layer.fc1.bias, _ACTIVATIONS[shape.activation])
        yield Layer(
            Attention(qkv, out, shape.heads, shape.heads, size, Scoring(size**-0.5)),
            Mlp(up, Linear(layer.fc2.weight, layer.fc2.bias), _norm(layer.ffn_norm)),
            before_mixer=_norm(layer.attention_norm),
        )
