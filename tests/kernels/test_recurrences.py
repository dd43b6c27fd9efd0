"""Each recurrence on random trees, cut into packs at random places, against its definition."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pairscore.models.parts import ancestry
from pairscore.models.parts.pack import packs
from pairscore.models.parts.recurrences import convolve, delta_rule, state_space
from pairscore.plan.tree import build_tree
from tests.tiny_trees import branching, random_packs, sequences_of

# Triton's interpreter is slow, so it gets fewer trees and smaller ones.
CASES = [*((name, seed) for name in ("numba", "torch") for seed in range(12)), ("triton", 1)]


@pytest.fixture
def case(request, monkeypatch):
    """A tree, its packs, and a source of sizes. Short segments put checkpoints all over it."""
    kernels, seed = request.param
    pytest.importorskip(kernels)
    monkeypatch.setattr(ancestry, "SEGMENT", [1, 3, 5, 128][seed % 4])
    torch.manual_seed(seed)
    count, longest = (6, 12) if kernels == "triton" else (25, 30)
    tree = build_tree(sequences_of(branching(seed, count, longest, vocabulary=4)))
    return tree, random_packs(tree, 4 if kernels == "triton" else 1 + 3 * seed, kernels, seed), seed


def by_packs(all_packs, function, *tensors):
    state = {}
    found = [function(p, state, *(t[p.nodes].to(p.device) for t in tensors)) for p in all_packs]
    return torch.cat(found).cpu().double()


def node_by_node(tree, q, k, v, log_decay, rate, corrects):
    """Each node starts from its parent's state, and every state is kept."""
    q, k = (t.double().repeat_interleave(v.shape[1] // t.shape[1], 1) for t in (q, k))
    states, out = {-1: q.new_zeros(*q.shape[1:], v.shape[2])}, []
    for node, parent in enumerate(tree.parent):
        state = states[parent] * log_decay[node].double().exp()[:, None, None]
        change = v[node] - corrects * torch.einsum("hk,hkv->hv", k[node], state)
        states[node] = state + torch.einsum("hk,hv,h->hkv", k[node], change, rate[node].double())
        out.append(torch.einsum("hk,hkv->hv", q[node], states[node]))
    return torch.stack(out)


def random_inputs(tree, seed):
    key_heads, heads, size, value_size = [(2, 4, 16, 32), (1, 2, 7, 19), (3, 3, 32, 5)][seed % 3]
    q, k = functional.normalize(torch.randn(len(tree), 2, key_heads, size), dim=3).unbind(1)
    return q, k, torch.randn(len(tree), heads, value_size), torch.rand(len(tree), heads)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_the_delta_rule(case):
    tree, all_packs, seed = case
    q, k, v, beta = random_inputs(tree, seed)
    log_decay = -(torch.rand_like(beta) ** 4) * 2
    found = by_packs(all_packs, delta_rule, q, k, v, log_decay, beta)
    expected = node_by_node(tree, q, k, v, log_decay, beta, corrects=True)
    torch.testing.assert_close(found, expected, atol=5e-6, rtol=0)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_mamba_2s_scan(case):
    tree, all_packs, seed = case
    c, b, x, dt = random_inputs(tree, seed)
    a = -torch.logspace(-2, 2.5, x.shape[1])

    def scan(pack, state, x, dt, b, c):
        return state_space(pack, state, x, dt, a.to(pack.device), b, c)

    expected = node_by_node(tree, c, b, x, dt * a, dt, corrects=False)
    torch.testing.assert_close(by_packs(all_packs, scan, x, dt, b, c), expected, atol=5e-6, rtol=0)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_the_convolution(case):
    tree, all_packs, seed = case
    channels, taps, silu = 5 + 9 * seed, 1 + seed % 4, seed % 3 > 0
    x, weight = torch.randn(len(tree), channels + 3)[:, 3:], torch.randn(channels, taps)
    bias = torch.randn(channels) if seed % 2 else None

    def convolved(pack, state, x):
        on_device = (None if t is None else t.to(pack.device) for t in (weight, bias))
        return convolve(pack, state, x, *on_device, silu)

    expected = []
    for node in range(len(tree)):
        path = x[np.flatnonzero(tree.end[: node + 1] > node)].T
        padded = functional.pad(path, (taps - 1, 0))
        expected.append(functional.conv1d(padded, weight[:, None], bias, groups=channels)[:, -1])
    expected = torch.stack(expected).double()
    expected = functional.silu(expected) if silu else expected
    torch.testing.assert_close(by_packs(all_packs, convolved, x), expected, atol=5e-6, rtol=0)


@pytest.mark.parametrize(("forks", "most_states"), [(range(1, 1000), 30), ([], 3)])
def test_little_is_carried_though_every_node_of_a_long_path_is_a_fork(forks, most_states):
    lists = [[0] * 1000, *([0] * length + [1, 1] for length in forks)]
    tree, state, held = build_tree(sequences_of(lists)), {}, []
    for pack in packs(tree, 300, torch.device("cpu"), "numba"):
        q, rate = torch.zeros(len(pack), 1, 128), torch.zeros(len(pack), 1)
        delta_rule(pack, state, q, q, q, rate, rate)
        held.append(sum(t.numel() for t in (*state["inputs"], state["checkpoints"])))
    assert max(held) <= (most_states + 1) * 128 * 128
    assert held[-1] == 0
