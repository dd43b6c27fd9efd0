"""One decoder for the common families of language model, on the prefix tree, in any arithmetic."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic, Operand, Prepared
from pairscore.models.base import NoLowPrecision
from pairscore.models.budget import Budget, TryAgain
from pairscore.models.parts.layer import Layer
from pairscore.models.parts.pack import Pack, State, packs
from pairscore.models.weights import Embeddings, Linear, look_up
from pairscore.plan.tree import Tree, shortest_tree

log = logging.getLogger("pairscore")


class Decoder(Generic[Operand, Prepared]):
    """Is a `tree.Body`. Layers are converted as they arrive, so no second copy of them is held."""

    def __init__(
        self,
        ends: Embeddings,
        layers: Iterable[Layer[Linear]],
        arithmetic: Arithmetic[Operand, Prepared],
        budget: Budget,
    ) -> None:
        self.ends, self.arithmetic, self.budget = ends, arithmetic, budget
        self.layers: list[Layer[Prepared]] = []
        self.sizes: list[Layer[int]] = []  # the number of weights in each linear layer
        for layer in layers:
            self.sizes.append(layer.converted(lambda linear: linear.weight.numel()))
            self.layers.append(layer.converted(arithmetic.prepare))
        # In a 16-bit twin, for each node of the last tree: a number proportional to the variance
        # of its rounding error. It is infinite at and below a router's close call.
        self.noise: np.ndarray | None = None
        self.long_texts = False  # whether the next tree's are past the limit of LongRoPE
        self._is_twin = False
        self._overflowed: Tree | None = None

    @property
    def pack_tokens(self) -> int:
        """Give the fewest nodes in a pack that keep its experts busy, or 0 if it has none."""
        return max(layer.pack_tokens for layer in self.sizes)

    def embed(self, ops: Arithmetic[Any, Prepared], pack: Pack) -> tuple[Tensor, Tensor | None]:
        """Start a pack's residual stream, and give the delta that the first norm adds to it."""
        ends = self.ends
        stream = look_up(ends.embedding, pack.tokens)
        if ends.embedding_scale != 1:
            stream *= ends.embedding_scale
        delta = ends.positions(pack.positions) if ends.positions else None
        if ends.embedding_norm:
            return ops.finish(stream, delta, ends.embedding_norm, torch.float32), None
        return stream, delta

    def finish(
        self, ops: Arithmetic[Any, Prepared], stream: Tensor, delta: Tensor | None
    ) -> Tensor:
        """Turn what the last layer returned into the states that the head reads."""
        ends = self.ends
        return ops.finish(stream, delta, ends.final_norm, ends.dtype or ends.embedding.dtype)

    def final_states(
        self, ops: Arithmetic[Any, Prepared], packs: Iterator[Pack]
    ) -> Iterator[tuple[Pack, Tensor]]:
        """Run each pack of a tree through all the layers, and yield the states of its `rows`."""
        states: list[State] = [{} for _ in self.layers]
        for pack in packs:
            stream, delta = self.embed(ops, pack)
            for layer, state in zip(self.layers, states, strict=True):
                last = layer is self.layers[-1]
                stream, delta = layer.forward(ops, stream, delta, pack, state, last)
            yield pack, self.finish(ops, stream, delta)

    @torch.inference_mode()
    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        """If a stand-in for float32 overflows, raise `TryAgain`, and then run in real float32."""
        ops, wider = self.arithmetic, self.arithmetic.widened()
        if wider and tree is self._overflowed:
            ops, wider = wider, None
        # An overflow leaves NaN in every later state. The sum finds it with one sync a tree.
        checksum = torch.zeros((), device=ops.device)
        noise = checksum.new_zeros(len(tree), dtype=torch.float32) if self._is_twin else None
        for pack, states in self.final_states(ops, self._packs(tree, noise)):
            if wider:
                checksum += states.sum()
            yield pack.predicting, states[: len(pack.predicting)]
        if wider and not checksum.isfinite():
            log.info("%s overflowed, so this chunk is scored in %s.", ops.name, wider.name)
            self._overflowed = tree
            raise TryAgain
        if noise is not None:
            self.noise = _spread(noise.cpu().numpy(), tree)

    def _packs(self, tree: Tree, noise: Tensor | None) -> Iterator[Pack]:
        ops = self.arithmetic
        for pack in packs(tree, self.budget.tokens, ops.device, ops.kernels):
            pack.long_texts = self.long_texts
            pack.noise = None if noise is None else noise[pack.nodes]
            yield pack

    def converted(self, arithmetic: Arithmetic[Any, Any]) -> "Decoder[Any, Any]":
        """Make a twin in another arithmetic. It shares the embeddings and the norms."""
        layers = (layer.converted(self.arithmetic.recover) for layer in self.layers)
        return Decoder(self.ends, layers, arithmetic, Budget(self.budget.tokens))

    def low_precision(self) -> "Decoder[Any, Any]":
        """Make a twin in the device's 16-bit arithmetic, and see that it runs."""
        arithmetic = self.arithmetic.low_precision()
        try:
            twin = self.converted(arithmetic)
            twin._is_twin = True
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
        """Count the floating-point operations that a tree needs, for benchmarks."""
        total = 0
        for layer in self.sizes:
            depths = tree.depth[tree.predicts] if layer is self.sizes[-1] else tree.depth
            total += layer.mixer.operations(len(tree), depths) if layer.mixer else 0
            for part in (layer.feed_forward, layer.own_input):
                total += part.operations() * len(depths) if part else 0
        return total


def _spread(noise: np.ndarray, tree: Tree) -> np.ndarray:
    """Pass each infinity on to its node's descendants. Where no noise is known, all count as 1."""
    in_doubt_until = np.maximum.accumulate(np.where(np.isinf(noise), tree.end, 0))
    known = np.where(noise == 0, np.float32(1), noise)
    return np.where(np.arange(len(tree)) < in_doubt_until, np.float32(np.inf), known)
