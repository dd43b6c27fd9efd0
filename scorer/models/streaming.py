"""Runs the decoder on a checkpoint of any size.

Scoring has no decoding loop, so the loops over packs and over layers can change places. One layer
runs over a whole tree and then the next, and only the residual stream is kept between them.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.base import NoLowPrecision, Placement, Progress, Scores, low_precision
from pairscore.models.budget import Budget, TryAgain
from pairscore.models.decoder import Decoder
from pairscore.models.head import Head
from pairscore.models.parts.layer import Layer
from pairscore.models.parts.pack import Pack, State
from pairscore.models.streaming_plan import Residency, needs_of, residency
from pairscore.models.streaming_reader import LayerReader, read
from pairscore.models.streaming_tensor import stored
from pairscore.models.tree import TreeModel, TreePlan
from pairscore.models.weights import Embeddings, Linear
from pairscore.plan.tree import Tree


@dataclass(frozen=True)
class Weights:
    """Holds a model's weights as they lie in its checkpoint."""

    ends: Embeddings
    layers: list[Layer[Linear]]
    head: Tensor


def _unheard(share: float) -> None:
    pass


class MappedDecoder(Decoder[Any, Any]):
    """Keeps the layers that `plan` has room for, and reads the rest again for every tree."""

    def __init__(
        self, weights: Weights, arithmetic: Arithmetic[Any, Any], budget: Budget, plan: Residency
    ) -> None:
        ends = replace(weights.ends, dtype=weights.ends.dtype or weights.ends.embedding.dtype)
        if plan.whole and plan.needs.embedding:
            ends = replace(ends, embedding=stored(ends.embedding))
        super().__init__(ends, [], arithmetic, budget)
        self.weights, self.plan = weights, plan
        self.sizes = [layer.converted(lambda x: x.weight.numel()) for layer in weights.layers]
        self.layers = [
            layer.converted(lambda linear: arithmetic.prepare(read(linear)))
            for layer in weights.layers[: plan.layers]
        ]
        self._streamed = LayerReader(weights.layers[plan.layers :], arithmetic)
        self.progress: Progress = _unheard  # told the share of a walk that is done
        self._work = 1  # of this walk: its nodes times the layers
        self._by_layer = False

    def converted(self, arithmetic: Arithmetic[Any, Any]) -> "MappedDecoder":
        """Make a twin from the checkpoint, in the memory that this decoder leaves."""
        weights, plan = self.weights, self.plan
        embedding = weights.ends.embedding
        needs = needs_of(weights.layers, embedding, weights.head, arithmetic, plan.needs.tokens)
        room = plan.room - plan.kept
        if plan.layers < len(weights.layers):  # our larger buffers must fit beside what it keeps
            room = max(room - max(0, plan.needs.buffers - needs.buffers), min(room, needs.least))
        if (twin := residency(needs, room)) is None:
            raise NoLowPrecision("there is no memory for a 16-bit layer as well")
        return MappedDecoder(weights, arithmetic, Budget(self.budget.tokens), twin)

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Go layer by layer if some are streamed, or if all their keys and values would not fit."""
        plan, count = self.plan, len(self.sizes)
        longest = int(tree.depth.max(initial=0)) + 1
        keys = plan.needs.level * longest
        self._by_layer = plan.layers < count or count * keys > plan.spare
        # Each span repeats its ancestors, so one that is shorter than a text would save nothing.
        most = max(2 * plan.needs.tokens, longest, (plan.spare - keys) // plan.needs.node)
        spans = list(_spans(tree, most)) if self._by_layer else [(0, tree)]
        self._work = count * sum(len(span) for _, span in spans)
        noise: list[np.ndarray] = []
        overflowed = tree is self._overflowed
        for offset, span in spans:
            # An overflow widens every span. Else two that overflow would take turns for ever.
            self._overflowed = span if overflowed else None
            try:
                for nodes, states in super().walk(span):
                    yield nodes + offset, states
            except TryAgain:
                self._overflowed = tree
                raise
            if self.noise is not None:  # a twin's, of which the ancestors' is known already
                noise.append(self.noise[sum(map(len, noise)) - offset :])
        if noise:
            self.noise = np.concatenate(noise)

    def final_states(
        self, ops: Arithmetic[Any, Any], packs: Iterator[Pack]
    ) -> Iterator[tuple[Pack, Tensor]]:
        if not self._by_layer:
            for pack, states in super().final_states(ops, packs):
                self.progress(len(pack) * len(self.layers) / self._work)
                yield pack, states
            return
        listed = list(packs)
        streams = [_added(*self.embed(ops, pack)) for pack in listed]
        with contextlib.closing(self._streamed.after(self.layers)) as layers:
            for number in range(len(self.sizes)):
                self._run_layer(ops, next(layers), listed, streams, number == len(self.sizes) - 1)
        streams.reverse()
        for pack in listed:
            yield pack, self.finish(ops, streams.pop(), None)

    def _run_layer(
        self,
        ops: Arithmetic[Any, Any],
        layer: Layer[Any],
        packs: list[Pack],
        streams: list[Tensor],
        last: bool,
    ) -> None:
        state: State = {}
        for number, pack in enumerate(packs):
            streams[number] = _added(*layer.forward(ops, streams[number], None, pack, state, last))
            self.progress(len(pack) / self._work)


def _added(stream: Tensor, delta: Tensor | None) -> Tensor:
    return stream if delta is None else stream.add_(delta)


def _spans(tree: Tree, most: int) -> Iterator[tuple[int, Tree]]:
    """Cut a tree into runs of at most `most` nodes, each below a copy of its ancestors.

    With each comes the number to add to a predicting node's, to get its number in `tree`.
    """
    count = -(-len(tree) // most)
    for part in range(count):
        start, stop = len(tree) * part // count, len(tree) * (part + 1) // count
        nodes = np.append(np.flatnonzero(tree.end[:start] > start), np.arange(start, stop))
        parent = np.where(tree.parent[nodes] < 0, -1, nodes.searchsorted(tree.parent[nodes]))
        span = replace(
            tree,
            token=tree.token[nodes],
            depth=tree.depth[nodes],
            parent=parent.astype(np.int32),
            end=np.asarray(nodes.searchsorted(tree.end[nodes]), np.int32),
            predicts=tree.predicts[nodes] & (nodes >= start),
        )
        yield stop - len(nodes), span


def placement(plan: Residency, taken: int) -> Placement:
    """Describe a plan for a process that had `taken` bytes before it."""
    layers = len(plan.needs.layers)
    return Placement(
        layers,
        streamed_layers=layers - plan.layers,
        streamed_head=not plan.head,
        memory=taken + plan.memory,
        allowance=taken + plan.room,
        overhead_nodes=plan.overhead_nodes,
    )


@dataclass
class MappedModel(TreeModel):
    body: MappedDecoder
    streamed_head: Head  # which holds no weights, so a twin can fall back on it

    def low_precision(self) -> "MappedModel":
        assert self.info.placement is not None
        body = low_precision(self.body)
        plan = replace(body.plan, head=body.plan.head and self.body.plan.head)
        head = low_precision(self.head if plan.head else self.streamed_head)
        placed = placement(plan, self.info.placement.allowance - plan.room)
        return replace(self, info=replace(self.info, placement=placed), body=body, head=head)

    def _run(self, plan: TreePlan, progress: Progress) -> Scores:
        needs = self.body.plan.needs
        in_head = needs.head / (needs.head + sum(needs.layers))
        self.body.progress = lambda done: progress(done * (1 - in_head))
        try:
            return super()._run(plan, lambda done: progress(done * in_head))
        finally:
            self.body.progress = _unheard
