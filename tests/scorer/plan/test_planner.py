import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pairscore.plan.packs import length_buckets
from pairscore.plan.tree import build_tree
from tests.tiny_trees import sequences_of

CASES = st.lists(st.tuples(st.lists(st.integers(0, 2), max_size=7), st.integers(0, 7)), max_size=14)


def prefixes_of(tree):
    prefixes = []
    for token, parent in zip(tree.token, tree.parent, strict=True):
        prefixes.append((*(prefixes[parent] if parent >= 0 else ()), token))
    return prefixes


@given(CASES, st.booleans())
def test_the_tree_holds_each_needed_prefix_once_in_preorder(cases, after_last):
    tree = build_tree(sequences_of([c[0] for c in cases], [c[1] for c in cases]), after_last)
    scored = {tuple(ids[: i + 1]) for ids, first in cases for i in range(max(first, 1), len(ids))}
    predicting = {prefix[:-1] for prefix in scored} | (scored if after_last else set())
    prefixes = prefixes_of(tree)
    assert prefixes == sorted({p[: n + 1] for p in predicting for n in range(len(p))})
    assert tree.predicts.tolist() == [prefix in predicting for prefix in prefixes]
    assert tree.depth.tolist() == [len(prefix) - 1 for prefix in prefixes]
    assert len(tree.targets) == len(scored)
    for j, above in enumerate(prefixes):
        below = [i for i, prefix in enumerate(prefixes) if prefix[: len(above)] == above]
        assert below == list(range(j, tree.end[j]))


@given(CASES)
def test_each_scored_token_finds_its_own_edge(cases):
    tree = build_tree(sequences_of([c[0] for c in cases], [c[1] for c in cases]))
    prefixes = prefixes_of(tree)
    owner = np.repeat(np.arange(len(tree)), np.diff(tree.edge_bounds))
    found = [(*prefixes[owner[e]], tree.targets[e]) if e >= 0 else None for e in tree.edge_of]
    assert found == [
        tuple(ids[: i + 1]) if i >= max(first, 1) else None
        for ids, first in cases
        for i in range(len(ids))
    ]


@given(st.lists(st.integers(1, 9), max_size=40), st.integers(1, 30))
def test_buckets_cover_everything_within_the_budget(lengths, budget):
    lengths = np.array(lengths, int)
    buckets = list(length_buckets(lengths, budget))
    assert sorted(i for bucket in buckets for i in bucket) == list(range(len(lengths)))
    for bucket in buckets:
        assert len(set(lengths[bucket])) == 1
        assert len(bucket) == 1 or lengths[bucket].sum() <= budget
