"""Every tree attention, run pack by pack, against a dense mask over the whole tree."""

import pytest
import torch

from pairscore.kernels import reference
from pairscore.kernels.attention_cpu import KeyValueStack
from pairscore.models.attention import Options, _Carried, _Stacks
from pairscore.plan.packs import pack_blocks, tree_packs
from pairscore.plan.tree import build_tree
from tests.tiny_trees import branching, dense_attention, sequences_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def with_stack(tree, budget, q, k, v, *options):
    stack = KeyValueStack(*q.shape[1:], tree.depth.max() + 1)
    for pack in tree_packs(tree, budget):
        yield stack.attend(
            (q[pack], k[pack], v[pack]), tree.depth[pack], tree.predicts[pack], *options
        )


def with_blocks(tree, budget, q, k, v, *options, kernel=reference.tree_attention):
    q, k, v = (t.to(DEVICE) for t in (q, k, v))
    path = torch.empty(0, dtype=torch.int64)
    for pack in tree_packs(tree, budget):
        arrays, keep = pack_blocks(tree, pack, reference.BLOCK)
        blocks = reference.Blocks(*(torch.from_numpy(array).to(DEVICE) for array in arrays))
        slots = torch.cat([path, torch.arange(pack.start, pack.stop)])
        yield kernel(q[pack], k[slots], v[slots], blocks, *options).cpu()
        path = slots[keep]


def with_triton(*case):
    return with_blocks(
        *case, kernel=pytest.importorskip("pairscore.kernels.attention_triton").tree_attention
    )


@pytest.mark.parametrize("attend", [with_stack, with_blocks, with_triton])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "window", "softcap", "budget", "dtype"),
    [
        (2, 2, 64, None, None, 1000, torch.float32),
        (3, 1, 20, None, None, 100, torch.float32),
        (4, 2, 8, 19, 3.0, 65, torch.float32),
        (1, 1, 33, 1, None, 31, torch.float32),
        (1, 1, 136, 40, None, 150, torch.float32),
        (2, 1, 32, None, None, 150, torch.float16),
    ],
)
def test_matches_a_dense_mask(attend, heads, kv_heads, size, window, softcap, budget, dtype):
    torch.manual_seed(0)
    tree = build_tree(sequences_of(branching(size, 12, 90)))
    fused = torch.randn(len(tree), heads + 2 * kv_heads, size).to(dtype)
    case = (*fused.split([heads, kv_heads, kv_heads], 1), size**-0.5, window, softcap)
    ours = torch.cat(list(attend(tree, budget, *case)))
    tolerance = 5e-6 if dtype == torch.float32 else 4e-3
    torch.testing.assert_close(ours.double(), dense_attention(tree, *case), atol=tolerance, rtol=0)


@pytest.mark.parametrize("carried", [False, True])
@pytest.mark.parametrize("budget", [7, 1000])
def test_a_large_part_that_a_paths_keys_share_costs_no_precision(carried, budget):
    torch.manual_seed(0)
    tree = build_tree(sequences_of([[n % 3, *ids] for n, ids in enumerate(branching(1, 12, 40))]))
    q, k, v = torch.randn(3, len(tree), 2, 16)
    roots = torch.from_numpy(tree.depth == 0).cumsum(0)
    assert roots[-1] == 3
    k, options = k + 1e4 * torch.randn(4, 2, 16)[roots], Options(0.25, None, None)
    cache = (
        _Carried(tree, q.device, lambda *_: reference.tree_attention) if carried else _Stacks(tree)
    )
    found = []
    for pack in tree_packs(tree, budget):
        cache.begin(pack)
        found.append(cache.attend(0, (q[pack], k[pack], v[pack]), options, False))
    expected = dense_attention(tree, q, k, v, *options)
    torch.testing.assert_close(torch.cat(found).double(), expected, atol=5e-6, rtol=0)


def test_triton_centres_keys_that_share_a_large_part():
    torch.manual_seed(0)
    tree = build_tree(sequences_of([[0, *ids] for ids in branching(1, 12, 40)]))
    q, k, v = torch.randn(3, len(tree), 2, 16)
    case = (q, k + 1e4 * torch.randn(2, 16), v, 0.25, None, None)
    found = torch.cat(list(with_triton(tree, 100, *case)))
    torch.testing.assert_close(found.double(), dense_attention(tree, *case), atol=5e-6, rtol=0)
