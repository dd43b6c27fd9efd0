"""A pack: the run of a tree's nodes that passes through a layer at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pairscore.kernels.attention_reference import BLOCK, Blocks
from pairscore.kernels.recurrence_reference import Runs, Steps
from pairscore.models.arithmetic import Arithmetic, Operand
from pairscore.models.device import upload
from pairscore.models.parts import ancestry
from pairscore.plan.packs import pack_blocks, tree_packs
from pairscore.plan.tree import Tree

State = dict[str, Any]  # what one layer carries from pack to pack; empty at the start of a tree


class Carry(NamedTuple):
    """Says which rows the next pack inherits: of those that this one inherited, and of its own."""

    inherited: Tensor
    own: Tensor

    def keep(self, inherited: Tensor, own: Tensor) -> Tensor:
        return torch.cat([inherited.index_select(0, self.inherited), own.index_select(0, self.own)])


@dataclass
class Pack:
    """Builds what the kernels must know of its nodes once, for all the layers."""

    tree: Tree
    nodes: slice
    device: torch.device
    kernels: str  # numba, triton or torch
    shared: dict[str, Any] = field(default_factory=dict)  # what a layer leaves for later layers
    long_texts: bool = False  # see `Decoder.long_texts`
    live: Tensor | None = None  # the rows that are left, once the last layer has dropped the rest
    noise: Tensor | None = None  # [nodes], in a 16-bit twin: see `Decoder.noise`
    _windows: dict[int, tuple[Tensor, Carry]] = field(default_factory=dict)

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

    def add_noise(self, noise: Tensor, rows: Tensor | None = None) -> None:
        """Add to the noise of these of the live rows, or of them all."""
        assert self.noise is not None
        if self.live is not None:
            rows = self.live if rows is None else self.live.index_select(0, rows)
        if rows is None:
            self.noise += noise
        else:
            self.noise.index_add_(0, rows, noise)

    def note_noise(
        self, ops: Arithmetic[Operand, Any], x: Operand, rows: Tensor | None = None
    ) -> Operand:
        """Count the rounding of an operand towards its rows' noise, and return the operand."""
        if self.noise is not None and (noise := ops.noise(x)) is not None:
            self.add_noise(noise, rows)
        return x

    @cached_property
    def blocks(self) -> Blocks:
        arrays, _ = pack_blocks(self.tree, self.nodes, BLOCK)
        return Blocks(*(upload(array, self.device) for array in arrays))

    @cached_property
    def next_path(self) -> Carry:
        """Carry the whole path above the next pack, as attention needs."""
        return self._carry(*(ancestry.path_above(self.tree, edge) for edge in self._edges))

    def window(self, reach: int) -> tuple[Tensor, Carry]:
        """Give the slots of each node's `reach` nearest ancestors, as a convolution needs."""
        if reach not in self._windows:
            before, after = (ancestry.near_forks(self.tree, edge, reach) for edge in self._edges)
            slots = ancestry.nearest_ancestors(self.tree, self.nodes, before, reach)
            self._windows[reach] = upload(slots, self.device), self._carry(before, after)
        return self._windows[reach]

    @cached_property
    def steps(self) -> tuple[Steps, Carry, Tensor]:
        """Give a recurrence's steps, and the rows and the checkpoints that the next pack needs."""
        before, after = (ancestry.to_resume(self.tree, edge) for edge in self._edges)
        steps, checkpoints = ancestry.steps(self.tree, self.nodes, before)
        kept = upload(np.searchsorted(checkpoints, after.checkpoints), self.device)
        return steps, self._carry(before.rows, after.rows), kept

    @cached_property
    def runs(self) -> list[Runs]:
        """Give a recurrence's steps as waves of independent runs, for a GPU."""
        waves = ancestry.waves(self.steps[0])
        return [Runs(*(upload(array, self.device) for array in wave)) for wave in waves]

    @property
    def _edges(self) -> tuple[int, int]:
        return self.nodes.start, self.nodes.stop

    def _carry(self, before: np.ndarray, after: np.ndarray) -> Carry:
        """Compare the nodes that this pack inherits with those that the next one does."""
        start = self.nodes.start
        rows = np.searchsorted(before, after[after < start]), after[after >= start] - start
        return Carry(*(upload(part, self.device) for part in rows))


def packs(tree: Tree, tokens: int, device: torch.device, kernels: str) -> Iterator[Pack]:
    """Cut a tree into packs of at most `tokens` nodes. A layer must be given them in order."""
    return (Pack(tree, nodes, device, kernels) for nodes in tree_packs(tree, tokens))
