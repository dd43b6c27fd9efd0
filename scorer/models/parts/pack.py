"""A pack: the run of a tree's nodes that passes through a layer at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.kernels.attention_reference import BLOCK, Blocks
from pairscore.models.device import upload
from pairscore.plan.packs import pack_blocks, tree_packs
from pairscore.plan.tree import Tree

State = dict[str, Any]  # what one layer carries from pack to pack; empty at the start of a tree


@dataclass
class Pack:
    """Builds what the kernels must know of its nodes once, for all the layers."""

    tree: Tree
    nodes: slice
    device: torch.device
    kernels: str  # numba, triton or torch

    def __len__(self) -> int:
        return int(self.nodes.stop - self.nodes.start)

    @property
    def depth(self) -> np.ndarray:
        return self.tree.depth[self.nodes]

    @cached_property
    def tokens(self) -> Tensor:
        return upload(self.tree.token[self.nodes], self.device)

    @cached_property
    def positions(self) -> Tensor:
        return upload(self.depth, self.device)

    @cached_property
    def predicting(self) -> np.ndarray:
        """List the nodes that predict, by their numbers in the tree."""
        return np.flatnonzero(self.tree.predicts[self.nodes]) + self.nodes.start

    @cached_property
    def rows(self) -> Tensor:
        """List the rows that predict, or else the first, so that no kernel gets an empty batch."""
        rows = self.predicting - self.nodes.start
        return upload(rows if len(rows) else np.zeros(1, np.int64), self.device)

    @cached_property
    def blocks(self) -> tuple[Blocks, Tensor]:
        """Give attention's blocks, and the slots of the path that the next pack starts under."""
        arrays, keep = pack_blocks(self.tree, self.nodes, BLOCK)
        return Blocks(*(upload(array, self.device) for array in arrays)), upload(keep, self.device)


def packs(tree: Tree, tokens: int, device: torch.device, kernels: str) -> Iterator[Pack]:
    """Cut a tree into packs of at most `tokens` nodes. A layer must be given them in order."""
    return (Pack(tree, nodes, device, kernels) for nodes in tree_packs(tree, tokens))
