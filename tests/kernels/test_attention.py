"""Every tree attention, run pack by pack, against a dense mask over the whole tree."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pairscore.kernels.attention_reference import Scoring
from pairscore.models.parts.tree_attention import attend
from pairscore.plan.tree import build_tree
from tests.tiny_trees import branching, dense_attention, random_packs, sequences_of

pytestmark = pytest.mark.parametrize("kernels", ["numba", "torch", "triton"])


def by_packs(kernels, tree, count, q, k, v, scoring):
    pytest.importorskip(kernels)
    packs, state = random_packs(tree, count, kernels), {}
    device = packs[0].device
    moved = {name: t.to(device) for name, t in vars(scoring).items() if torch.is_tensor(t)}
    q, k, v, scoring = q.to(device), k.to(device), v.to(device), replace(scoring, **moved)
    found = [attend(p, state, q[p.nodes], k[p.nodes], v[p.nodes], scoring) for p in packs]
    return torch.cat(found).cpu().double()


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "value_size", "options", "packs", "dtype"),
    [
        (2, 2, 64, 64, {}, 1, torch.float32),
        (3, 1, 20, 36, {"slopes": torch.tensor([0.5, 0.01, 0.0])}, 3, torch.float32),
        (4, 2, 8, 8, {"window": 19, "softcap": 3.0}, 5, torch.float32),
        (1, 1, 33, 33, {"window": 1}, 9, torch.float32),
        (1, 1, 136, 24, {"window": 40}, 2, torch.float32),
        (2, 1, 16, 16, {"window": 9, "sinks": torch.tensor([2.0, -1.0])}, 3, torch.float32),
        (2, 1, 32, 32, {}, 2, torch.float16),
    ],
)
def test_matches_a_dense_mask(kernels, heads, kv_heads, size, value_size, options, packs, dtype):
    torch.manual_seed(0)
    tree = build_tree(sequences_of(branching(size, 10, 90)))
    widths = [heads * size, kv_heads * size, kv_heads * value_size]
    q, k, v = torch.randn(len(tree), sum(widths)).to(dtype).split(widths, 1)
    q, k, v = (t.unflatten(1, (n, -1)) for t, n in ((q, heads), (k, kv_heads), (v, kv_heads)))
    case = (q, k, v, Scoring(size**-0.5, **options))
    tolerance = 5e-6 if dtype == torch.float32 else 4e-3
    found = by_packs(kernels, tree, packs, *case)
    torch.testing.assert_close(found, dense_attention(tree, *case), atol=tolerance, rtol=0)


def test_a_large_part_that_a_paths_keys_share_costs_no_precision(kernels):
    torch.manual_seed(0)
    n_roots = 1 if kernels == "triton" else 3  # Triton centres a whole block on its first root
    lists = [[n % n_roots, *ids] for n, ids in enumerate(branching(1, 12, 40))]
    tree = build_tree(sequences_of(lists))
    q, k, v = torch.randn(3, len(tree), 2, 16)
    roots = torch.from_numpy(tree.depth == 0).cumsum(0)
    case = (q, k + 1e4 * torch.randn(4, 2, 16)[roots], v, Scoring(0.25))
    found = by_packs(kernels, tree, 6, *case)
    torch.testing.assert_close(found, dense_attention(tree, *case), atol=5e-6, rtol=0)


@pytest.mark.parametrize(("spoiled", "node"), [("v", 2), ("k", 2), ("k", 0)])
def test_an_overflow_reaches_its_nodes_descendants_and_no_other_node(kernels, spoiled, node):
    torch.manual_seed(0)
    tree = build_tree(sequences_of([[1, 2, 3, 4, 5, 6], [1, 2, 7, 8, 9], [2, 3, 4]]))
    tensors = dict(zip("qkv", torch.rand(3, len(tree), 1, 16), strict=True))
    expected = dense_attention(tree, *tensors.values(), Scoring(0.25))
    tensors[spoiled][node, 0, 3] = torch.inf
    with np.errstate(all="ignore"):
        found = by_packs(kernels, tree, 1, *tensors.values(), Scoring(0.25))
    expected[node : tree.end[node]] = torch.nan
    torch.testing.assert_close(found, expected, atol=5e-6, rtol=0, equal_nan=True)
