"""Scores a causal model on the prefix tree: a body gives hidden states, a head probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pairscore.models.base import ModelInfo, Plan, Progress, Scores, Wanted, low_precision
from pairscore.models.budget import Budget
from pairscore.models.collect import Collector
from pairscore.models.head import Head
from pairscore.plan.sequences import Sequences, ranges
from pairscore.plan.tree import Tree, build_tree
from pairscore.tokens.base import Tokenizer


class Body(Protocol):
    budget: Budget  # shrinks when the device runs out of memory

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield nodes and their final hidden states: every predicting node once, in any order."""


@dataclass(frozen=True)
class TreePlan:
    tree: Tree
    wanted: Wanted

    @property
    def n_forward(self) -> int:
        return len(self.tree)

    @property
    def n_tokens(self) -> int:
        return len(self.tree.edge_of)


@dataclass
class TreeModel:
    info: ModelInfo
    tokenizer: Tokenizer
    body: Body
    head: Head

    @property
    def arithmetic(self) -> str:
        return self.head.arithmetic

    def low_precision(self) -> "TreeModel":
        return replace(self, body=low_precision(self.body), head=low_precision(self.head))

    def plan(self, sequences: Sequences, wanted: Wanted) -> TreePlan:
        return TreePlan(build_tree(sequences, after_last=wanted.subsets is not None), wanted)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, TreePlan)
        return self.body.budget.attempt(lambda: self._run(plan, progress))

    @torch.inference_mode()
    def _run(self, plan: TreePlan, progress: Progress) -> Scores:
        tree = plan.tree
        collector = Collector(self.head, plan.wanted, len(tree.targets), len(tree))
        total = max(1, int(tree.predicts.sum()))
        for nodes, hidden in self.body.walk(tree) if len(tree) else ():
            if len(nodes):
                n_targets = tree.edge_bounds[nodes + 1] - tree.edge_bounds[nodes]
                edges = ranges(tree.edge_bounds[nodes], n_targets)
                collector.score(hidden, n_targets, tree.targets[edges], edges, nodes)
            progress(len(nodes) / total)
        scores = collector.scores(tree.edge_of, tree.node_of)
        noise = getattr(self.body, "noise", None)  # by node, in a 16-bit twin
        if noise is None or not len(tree):
            return scores
        by_edge = np.append(np.repeat(noise, np.diff(tree.edge_bounds)), np.float32(np.nan))
        return replace(scores, noise=by_edge[tree.edge_of])
