"""Random sequences with many shared prefixes, and attention over them done the slow way."""

import numpy as np
import torch

from pairscore.plan.sequences import Sequences, bounds_of


def sequences_of(lists, first=None):
    ids = np.array([token for tokens in lists for token in tokens], np.int32)
    first = np.array(first if first is not None else [1] * len(lists), np.int64)
    return Sequences(ids, bounds_of(np.array([len(tokens) for tokens in lists], int)), first)


def branching(seed, count, longest, vocabulary=50):
    """Each sequence continues a random prefix of an earlier one."""
    random, lists = np.random.default_rng(seed), [[]]
    for _ in range(count):
        base = lists[random.integers(len(lists))]
        prefix = base[: random.integers(len(base) + 1)][: longest - 2]
        rest = random.integers(vocabulary, size=random.integers(2, longest - len(prefix) + 1))
        lists.append(prefix + rest.tolist())
    return lists[1:]


def dense_attention(tree, q, k, v, scale, window, softcap):
    node, depth = torch.arange(len(tree)), torch.from_numpy(tree.depth)
    visible = (node[None] <= node[:, None]) & (node[:, None] < torch.from_numpy(tree.end)[None])
    if window:
        visible &= depth[:, None] - depth[None] < window
    k, v = (t.double().repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q.double(), k) * scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    return torch.einsum("hij,jhd->ihd", scores.masked_fill(~visible, -torch.inf).softmax(-1), v)
