"""One of `pairscore.networks` and its weights, as a model on the prefix tree."""

from collections.abc import Callable

import torch
from torch import Tensor

from pairscore.errors import PairscoreError
from pairscore.models.attention import AttentionBody
from pairscore.models.lstm import LstmBody
from pairscore.models.tree import Body
from pairscore.networks.lstm import Lstm
from pairscore.networks.transformer import Transformer


def body_of(
    build: Callable[[], Lstm | Transformer],
    weights: dict[str, Tensor],
    name: str,
    batch_tokens: int | None,
) -> Body:
    """The network that `build` describes, made of these very tensors."""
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
    return AttentionBody(network, network.forward, batch_tokens)
