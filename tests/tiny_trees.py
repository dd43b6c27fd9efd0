"""Random sequences with many shared prefixes, and attention over them done the slow way."""

import itertools

import numpy as np
import torch

from pairscore.models.parts.pack import Pack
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


def random_packs(tree, count, kernels, seed=0):
    """The tree, cut at random places. All but numba's kernels run on the GPU, if there is one."""
    on_gpu = kernels != "numba" and torch.cuda.is_available()
    cuts = np.random.default_rng(seed).integers(1, len(tree), count - 1)
    edges = np.unique([0, *cuts, len(tree)]).tolist()
    device = torch.device("cuda" if on_gpu else "cpu")
    return [Pack(tree, slice(*pair), device, kernels) for pair in itertools.pairwise(edges)]


def dense_attention(tree, q, k, v, scoring):
    node, depth = torch.arange(len(tree)), torch.from_numpy(tree.depth)
    visible = (node[None] <= node[:, None]) & (node[:, None] < torch.from_numpy(tree.end)[None])
    if scoring.window:
        visible &= depth[:, None] - depth[None] < scoring.window
    k, v = (t.double().repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q.double(), k) * scoring.scale
    if scoring.softcap:
        scores = scoring.softcap * torch.tanh(scores / scoring.softcap)
    if scoring.slopes is not None:
        scores += scoring.slopes.cpu().double()[:, None, None] * depth
    scores = scores.masked_fill(~visible, -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    if scoring.sinks is not None:
        total = total.logaddexp(scoring.sinks.cpu().double()[:, None, None])
    return torch.einsum("hij,jhd->ihd", (scores - total).exp(), v)
