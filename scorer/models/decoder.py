"""One decoder for the common families of Transformer, on the prefix tree, in any arithmetic."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic, Operand, Prepared, TreeAttention
from pairscore.models.base import NoLowPrecision
from pairscore.models.device import Budget, TryAgain, upload
from pairscore.models.weights import Embeddings, Layer, Linear
from pairscore.plan.packs import tree_packs
from pairscore.plan.tree import Tree, shortest_tree

log = logging.getLogger("pairscore")


class Decoder(Generic[Operand, Prepared]):
    """A `tree.Body`. Layers are converted as they arrive, so no second copy of them is held."""

    def __init__(
        self,
        ends: Embeddings,
        layers: Iterable[Layer[Linear]],
        arithmetic: Arithmetic[Operand, Prepared],
        budget: Budget,
    ) -> None:
        self.ends, self.arithmetic, self.budget = ends, arithmetic, budget
        self.layers: list[Layer[Prepared]] = []
        self._sizes: list[Layer[int]] = []  # the number of weights in each linear layer
        for layer in layers:
            self._sizes.append(layer.converted(lambda linear: linear.weight.numel()))
            self.layers.append(layer.converted(arithmetic.prepare))
        self._overflowed: Tree | None = None

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        rows: Tensor,
        ops: Arithmetic[Any, Prepared],
        cache: TreeAttention[Any, Prepared],
    ) -> Tensor:
        """The final states of these `rows` of one pack.

        `delta` is the part of the residual stream that is not yet added: the next norm adds it.
        """
        ends = self.ends
        stream = ends.embedding.index_select(0, tokens).float()
        if ends.embedding_scale != 1:
            stream *= ends.embedding_scale
        delta = ends.positions(positions) if ends.positions else None
        if ends.embedding_norm:
            stream, delta = ops.finish(stream, delta, ends.embedding_norm, torch.float32), None

        for number, layer in enumerate(self.layers):
            x = ops.add_norm(stream, delta, layer.before_attention)
            qkv = cache.project(x, layer.qkv)
            # Past the last attention no row affects another, so only those that predict go on.
            prunes = number == len(self.layers) - 1 and len(rows) < len(tokens)
            mixed = cache.attend(number, qkv, layer.attention, rows if prunes else None)
            if prunes:
                stream = stream.index_select(0, rows)
                if not len(rows):
                    return stream.to(ends.embedding.dtype)
            delta = ops.product(mixed, layer.out)
            if layer.after_attention:
                delta = ops.normalize(delta, layer.after_attention)

            if layer.parallel:
                x = ops.add_norm(stream, None, layer.before_mlp)
                stream += delta
            else:
                x = ops.add_norm(stream, delta, layer.before_mlp)
            delta = ops.product(ops.activate(x, layer.up), layer.down)
            if layer.after_mlp:
                delta = ops.normalize(delta, layer.after_mlp)

        return ops.finish(stream, delta, ends.final_norm, ends.embedding.dtype)

    @torch.inference_mode()
    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        """If a stand-in for float32 overflows, raise `TryAgain`, and then run in real float32."""
        ops, wider = self.arithmetic, self.arithmetic.widened()
        if wider and tree is self._overflowed:
            ops, wider = wider, None
        device = self.ends.embedding.device
        cache = ops.attention(tree)
        # An overflow leaves NaN in every later state. The sum finds it with one sync a tree.
        checksum = torch.zeros((), device=device)
        for pack in tree_packs(tree, self.budget.tokens):
            predicting = np.flatnonzero(tree.predicts[pack])
            tokens = upload(tree.token[pack], device)
            positions, rows = upload(tree.depth[pack], device), upload(predicting, device)
            cache.begin(pack)
            states = self.forward(tokens, positions, rows, ops, cache)
            if wider:
                checksum += states.sum()
            yield predicting + pack.start, states
        if wider and not checksum.isfinite():
            log.info("%s overflowed, so this chunk is scored in %s.", ops.name, wider.name)
            self._overflowed = tree
            raise TryAgain

    def low_precision(self) -> "Decoder[Any, Any]":
        """A twin in the device's 16-bit arithmetic. It shares the embeddings and the norms."""
        arithmetic = self.arithmetic.low_precision()
        layers = (layer.converted(self.arithmetic.recover) for layer in self.layers)
        try:
            twin = Decoder(self.ends, layers, arithmetic, Budget(self.budget.tokens))
            list(twin.walk(shortest_tree()))
        except NoLowPrecision:
            raise
        except (torch.OutOfMemoryError, MemoryError):
            raise NoLowPrecision("there is no memory for 16-bit weights as well") from None
        except Exception as error:  # a compiler or launch failure, of any of their types
            reason = f"the {arithmetic.name} kernels do not run here ({type(error).__name__})"
            raise NoLowPrecision(reason) from error
        return twin

    def operations(self, tree: Tree) -> int:
        """The floating-point operations that a tree needs."""
        width, total = self.ends.embedding.shape[1], 0
        for layer in self._sizes:
            attention = layer.attention
            depths = tree.depth[tree.predicts] if layer is self._sizes[-1] else tree.depth
            # Every node needs its keys and values. In the last layer, only some need the rest.
            for_all = 2 * attention.kv_heads * attention.size * width
            rest = layer.qkv + layer.out + layer.up + layer.down - for_all
            seen = int(np.minimum(depths + 1, attention.window or 2**30).sum(dtype=np.int64))
            total += 2 * (for_all * len(tree) + rest * len(depths))
            total += 4 * attention.heads * attention.size * seen
        return total
