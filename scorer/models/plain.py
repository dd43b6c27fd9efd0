"""Scores causal models that the tree does not fit by their own forward, in length buckets."""

import contextlib
import copy
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pairscore.models.base import (
    Model,
    ModelInfo,
    NoLowPrecision,
    Plan,
    Progress,
    Scores,
    Wanted,
    low_precision,
)
from pairscore.models.budget import Budget
from pairscore.models.device import upload
from pairscore.models.readout import Readout
from pairscore.models.tree import TreeModel, TreePlan
from pairscore.plan.packs import length_buckets
from pairscore.plan.sequences import Sequences, bounds_of, ranges
from pairscore.plan.tree import Tree, prefix_numbers
from pairscore.tokens.base import Tokenizer

EVERY_LENGTH = range(2**31)


def build_rows(sequences: Sequences, n_read: np.ndarray, after_last: bool = False) -> Tree:
    """Plan a tree without forks, whose each root begins a row of a plain batch.

    A row is the first `n_read` tokens of a sequence. Sequences that read the same share one.
    """
    ids, starts = sequences.ids, sequences.bounds[:-1]
    ends_with = prefix_numbers(ids, sequences.bounds)[starts + n_read - 1]
    _, chosen, row_of = np.unique(ends_with, return_index=True, return_inverse=True)
    lengths = n_read[chosen]
    bounds, depth = bounds_of(lengths), ranges(np.zeros_like(lengths), lengths)
    node_of = np.full(len(ids), -1, np.int32)
    node_of[ranges(starts, n_read)] = ranges(bounds[row_of], n_read)

    first = np.maximum(sequences.first, 1)
    scored = ranges(starts + first, sequences.lengths - first)
    scored = scored[np.argsort(node_of[scored - 1], kind="stable")]
    n_targets = np.bincount(node_of[scored - 1], minlength=len(depth))
    edge_of = np.full(len(ids), -1, np.int32)
    edge_of[scored] = np.arange(len(scored))
    predicts = n_targets > 0
    if after_last:
        predicts[node_of[scored]] = True
    return Tree(
        token=ids[ranges(starts[chosen], lengths)],
        depth=depth.astype(np.int32),
        parent=np.where(depth > 0, np.arange(len(depth)) - 1, -1).astype(np.int32),
        end=np.repeat(bounds[1:], lengths).astype(np.int32),
        predicts=predicts,
        edge_bounds=bounds_of(n_targets),
        targets=ids[scored],
        edge_of=edge_of,
        node_of=node_of,
    )


@dataclass
class PlainBody:
    """Implements `tree.Body` for the trees of `build_rows`."""

    readout: Readout
    budget: Budget

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        device = self.readout.module.device
        roots = np.flatnonzero(tree.depth == 0)
        lengths = tree.end[roots] - roots
        for bucket in length_buckets(lengths, self.budget.tokens):
            nodes = roots[bucket, None] + np.arange(lengths[bucket[0]])
            ids = upload(tree.token[nodes].astype(np.int64), device)
            states, predicts = self.readout.states(ids, use_cache=False), tree.predicts[nodes]
            yield nodes[predicts], states.index_select(0, upload(np.flatnonzero(predicts), device))


class PlainModel(TreeModel):
    """Leaves out each sequence's last token, so that those that differ only there run once.

    Sequences with a length in `read_whole` keep it, for a model whose earlier states depend on it.
    """

    def __init__(
        self,
        info: ModelInfo,
        tokenizer: Tokenizer,
        readout: Readout,
        budget: Budget,
        read_whole: Container[int] = (),
    ) -> None:
        super().__init__(info, tokenizer, PlainBody(readout, budget), readout.head)
        self.read_whole = read_whole

    def low_precision(self) -> "PlainModel":
        raise NoLowPrecision("the model runs in plain batches, on its own code")

    def plan(self, sequences: Sequences, wanted: Wanted) -> TreePlan:
        lengths, after_last = sequences.lengths, wanted.subsets is not None
        whole = [n for n in np.unique(lengths).tolist() if after_last or n in self.read_whole]
        n_read = np.where(np.isin(lengths, [1, *whole]), lengths, lengths - 1)
        return TreePlan(build_rows(sequences, n_read, after_last), wanted)


@dataclass(frozen=True)
class SplitPlan:
    short: Plan
    long: Plan
    order: np.ndarray  # each token's place among the short plan's tokens, then the long one's

    @property
    def n_forward(self) -> int:
        return self.short.n_forward + self.long.n_forward

    @property
    def n_tokens(self) -> int:
        return len(self.order)


@dataclass
class SplitModel:
    """Gives sequences of up to `limit` tokens to one model, and longer ones to another."""

    short: Model
    long: Model
    limit: int

    def __post_init__(self) -> None:
        self.info, self.tokenizer = self.short.info, self.short.tokenizer

    @property
    def arithmetic(self) -> str:
        return self.short.arithmetic

    def low_precision(self) -> "SplitModel":
        """Build the twin. Long sequences may keep their arithmetic, which is only more exact."""
        twin = replace(self, short=low_precision(self.short))
        with contextlib.suppress(NoLowPrecision):
            twin.long = low_precision(self.long)
        return twin

    def plan(self, sequences: Sequences, wanted: Wanted) -> SplitPlan:
        fits = sequences.lengths <= self.limit
        short, short_places = sequences.select(np.flatnonzero(fits))
        long, long_places = sequences.select(np.flatnonzero(~fits))
        order = np.argsort(np.concatenate([short_places, long_places]))
        return SplitPlan(self.short.plan(short, wanted), self.long.plan(long, wanted), order)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, SplitPlan)
        weight = plan.short.n_forward / max(1, plan.n_forward)
        short = self.short.run(plan.short, lambda share: progress(share * weight))
        long = self.long.run(plan.long, lambda share: progress(share * (1 - weight)))
        if (short.noise is None) != (long.noise is None):  # a half that ran nothing has no noise
            short, long = _with_noise(short), _with_noise(long)
        joined = {
            field: np.concatenate([values, vars(long)[field]])[plan.order]
            for field, values in vars(short).items()
            if values is not None
        }
        return Scores(**joined)


def _with_noise(scores: Scores) -> Scores:
    unknown = np.full(len(scores.logprob), np.nan, np.float32)
    return replace(scores, noise=unknown) if scores.noise is None else scores


def without_last_tokens(model: Model) -> Model:
    """Make a model count a sequence's length without its last token, as lm-eval does.

    That matters where the length changes the computation, as it switches LongRoPE's rotation.
    """
    model = copy.copy(model)
    if isinstance(model, SplitModel):
        model.short, model.long = without_last_tokens(model.short), without_last_tokens(model.long)
        model.limit += 1
    elif isinstance(model, PlainModel):
        model.read_whole = ()
    return model
