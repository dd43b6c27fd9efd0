"""Runs an LSTM on the prefix tree: level by level, each node starting from its parent's state."""

from collections.abc import Iterator
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pairscore.models.budget import Budget
from pairscore.models.device import upload
from pairscore.models.linear import pack_linears
from pairscore.networks.lstm import Lstm
from pairscore.plan.tree import Tree

# Nodes whose gates and states are held at once. A level is at most half as wide.
_WINDOW = {"cpu": 2_048, "cuda": 32_768}


def schedule(tree: Tree, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes in the order to compute them, and the places where a level begins.

    The tree is cut, in preorder, into bands of `width` leaves. No level of a band is wider than
    that, which bounds the states that must be kept however large the tree is.
    """
    is_leaf = tree.end == np.arange(1, len(tree) + 1)
    band = (np.cumsum(is_leaf) - is_leaf) // width
    level = band * (int(tree.depth.max()) + 1) + tree.depth
    order = np.argsort(level, kind="stable")
    return order, np.flatnonzero(np.diff(level[order], prepend=-1))


def _linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear


class _Cell(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        weights = layer.state_dict()
        self.input = _linear(weights["weight_ih_l0"], weights["bias_ih_l0"] + weights["bias_hh_l0"])
        self.recurrent = _linear(weights["weight_hh_l0"])

    def fill(self, gates: Tensor, h: Tensor, c: Tensor, parents: Tensor, levels: list[int]) -> None:
        """Compute the last `len(gates)` rows of `h` and `c`, each from the row `parents` names."""
        kept, size = len(h) - len(gates), h.shape[1]
        for start, end in pairwise(levels):
            rows, above = slice(kept + start, kept + end), parents[start:end]
            mixed = gates[start:end].add_(self.recurrent(h.index_select(0, above))).float()
            i, f, g, o = mixed.split(size, dim=1)
            torch.mul(f.sigmoid_(), c.index_select(0, above), out=c[rows])
            c[rows].addcmul_(i.sigmoid_(), g.tanh_())
            torch.mul(o.sigmoid_(), c[rows].tanh(), out=h[rows])


class LstmBody(nn.Module):
    def __init__(self, network: Lstm, batch_tokens: int | None) -> None:
        super().__init__()
        self.shape = network.shape
        self.embedding = network.embedding
        self.cells = nn.ModuleList(_Cell(layer) for layer in network.layers)
        self.projection = network.projection
        device = self.embedding.weight.device
        self.budget = Budget(batch_tokens or _WINDOW.get(device.type, _WINDOW["cpu"]))
        pack_linears(self)

    @torch.inference_mode()
    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        if not len(tree):
            return
        window = self.budget.tokens
        order, level_starts = schedule(tree, max(1, window // 2))
        # From here on a node is known by its place in `order`. Place -1 is the zero state.
        place = np.full(len(tree) + 1, -1)
        place[order] = np.arange(len(tree))
        parent = place[tree.parent[order]]
        last_child = np.full(len(tree) + 1, -1)
        np.maximum.at(last_child, parent, np.arange(len(tree)))

        weight = self.embedding.weight
        live = np.array([-1])  # computed, with children still to come; ascending
        zeros = weight.new_zeros(1, self.shape.hidden)
        states = [(zeros, zeros.float()) for _ in self.cells]  # of the live nodes

        def on_device(array: np.ndarray) -> Tensor:
            return upload(array.astype(np.int64), weight.device)

        for start in range(0, len(tree), window):
            end = min(start + window, len(tree))
            nodes, known = order[start:end], np.concatenate([live, np.arange(start, end)])
            parents = on_device(np.searchsorted(known, parent[start:end]))
            inner = level_starts[slice(*np.searchsorted(level_starts, [start + 1, end]))]
            levels = [0, *(inner - start).tolist(), end - start]
            keep = np.flatnonzero(last_child[known] >= end)
            tokens, of_node = np.unique(tree.token[nodes], return_inverse=True)

            x = self.embedding(on_device(tokens))
            for i, cell in enumerate(cast(list[_Cell], self.cells)):
                gates = cell.input(x) if i else cell.input(x)[on_device(of_node)]
                h, c = (torch.cat([s, s.new_empty(len(nodes), s.shape[1])]) for s in states[i])
                cell.fill(gates, h, c, parents, levels)
                states[i] = (h[on_device(keep)], c[on_device(keep)])
                x = h[len(live) :]
                if self.shape.residuals and i + 1 < len(self.cells):
                    x = x + h[parents]
            live = known[keep]

            predicting = np.flatnonzero(tree.predicts[nodes])
            if len(predicting):
                yield nodes[predicting], self.projection(x[on_device(predicting)])
