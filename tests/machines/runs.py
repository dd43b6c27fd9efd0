"""Loads tiny models as the product does, and holds them to their own float32 forward."""

import numpy as np
import torch

from pairscore.kernels.scores import Wanted
from pairscore.loaders.borrow import borrow
from pairscore.loaders.causal import causal_model
from pairscore.models.base import ModelInfo
from tests.tiny import random_model
from tests.tiny_trees import sequences_of

# They branch, outrun the tiny models' windows, and fill more than one pack.
LISTS = [[5, *range(9, 21)], [5, *range(9, 16), 40, 41, 42], [6, 7, 8, 9]]
PACK = 12


def tiny(family, **changes):
    module = random_model(family, **changes).eval().requires_grad_(False)
    module.set_attn_implementation("eager")
    return module


def load(module, dtype=None):
    def fresh():
        return borrow(module, dtype=dtype)

    return causal_model(fresh(), fresh, ModelInfo("tiny", "1", 0, 512, vocabulary=304), None, PACK)


def scores(model, lists=LISTS, **wanted):
    return model.run(model.plan(sequences_of(lists), Wanted(**wanted)), lambda share: None)


@torch.no_grad()
def own_logprobs(module, lists=LISTS):
    """Return each token's log probability, with NaN for the first of a list."""
    found = []
    for ids in lists:
        logprobs = module(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)
        found += [np.nan, *logprobs[range(len(ids) - 1), ids[1:]].tolist()]
    return np.array(found)


def largest_error(model, module):
    """Return it in nats a token, or NaN if a token has no score."""
    expected = own_logprobs(module)
    return float(np.abs(scores(model).logprob - expected)[~np.isnan(expected)].max())
