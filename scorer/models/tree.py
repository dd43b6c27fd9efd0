"""A causal model scored on the prefix tree: a body for hidden states, a head for probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pairscore.models.base import ModelInfo, Progress, Scores
from pairscore.models.device import Budget, upload
from pairscore.models.head import Head
from pairscore.plan.sequences import Sequences, ranges
from pairscore.plan.tree import Tree, build_tree
from pairscore.tokenizers.base import Tokenizer


class Body(Protocol):
    """It may also have a `budget`, which then shrinks when the device runs out of memory."""

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield nodes and their final hidden states: every predicting node once, in any order."""


@dataclass(frozen=True)
class TreePlan:
    tree: Tree
    subsets: np.ndarray | None

    @property
    def n_forward(self) -> int:
        return len(self.tree)


def scatter(parts: list[tuple[np.ndarray, Tensor]], shape: tuple[int, ...]) -> np.ndarray:
    """Bring results to the host, in one transfer, and put them in their places; NaN elsewhere."""
    out = np.full(shape, np.nan, np.float32)
    if parts:
        places, values = zip(*parts, strict=True)
        out[np.concatenate(places)] = torch.cat(values).cpu().numpy()
    return out


@dataclass
class TreeModel:
    info: ModelInfo
    tokenizer: Tokenizer
    body: Body
    head: Head

    def plan(self, sequences: Sequences, subsets: np.ndarray | None) -> TreePlan:
        return TreePlan(build_tree(sequences, after_last=subsets is not None), subsets)

    def run(self, plan: TreePlan, progress: Progress) -> Scores:
        budget = getattr(self.body, "budget", Budget(1))
        return budget.attempt(lambda: self._run(plan, progress))

    @torch.inference_mode()
    def _run(self, plan: TreePlan, progress: Progress) -> Scores:
        tree, subsets = plan.tree, None
        logprobs, masses = [], []
        total = max(1, int(tree.predicts.sum()))
        for nodes, hidden in self.body.walk(tree) if len(tree) else ():
            if len(nodes):
                if subsets is None and plan.subsets is not None:
                    subsets = upload(plan.subsets[:, : self.head.vocabulary], hidden.device)
                counts = tree.edge_bounds[nodes + 1] - tree.edge_bounds[nodes]
                edges = ranges(tree.edge_bounds[nodes], counts)
                pairs = np.stack([np.repeat(np.arange(len(nodes)), counts), tree.targets[edges]])
                rows, targets = upload(pairs, hidden.device)
                logprob, mass = self.head(hidden, rows, targets, subsets)
                logprobs.append((edges, logprob))
                if mass is not None:
                    masses.append((nodes, mass))
            progress(len(nodes) / total)
        # The spare last entry stays NaN, and is what index -1 finds.
        by_token = scatter(logprobs, (len(tree.targets) + 1,))[tree.edge_of]
        if plan.subsets is None:
            return Scores(by_token)
        return Scores(by_token, scatter(masses, (len(tree) + 1, 2))[tree.node_of])
