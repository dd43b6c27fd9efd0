"""Scores causal models that the tree does not fit by their own forward, in length buckets."""

from dataclasses import dataclass

import numpy as np
import torch

from pairscore.models.base import ModelInfo, Plan, Progress, Scores, Wanted
from pairscore.models.collect import Collector
from pairscore.models.device import Budget, upload
from pairscore.models.readout import Readout
from pairscore.models.tree import TreeModel, TreePlan
from pairscore.plan.packs import length_buckets
from pairscore.plan.sequences import Sequences
from pairscore.tokens.base import Tokenizer


@dataclass(frozen=True)
class PlainPlan:
    sequences: Sequences
    wanted: Wanted

    @property
    def n_forward(self) -> int:
        return len(self.sequences.ids)

    @property
    def n_tokens(self) -> int:
        return self.n_forward


@dataclass
class PlainModel:
    info: ModelInfo
    tokenizer: Tokenizer
    readout: Readout
    budget: Budget

    @property
    def arithmetic(self) -> str:
        return self.readout.head.arithmetic

    def plan(self, sequences: Sequences, wanted: Wanted) -> PlainPlan:
        return PlainPlan(sequences, wanted)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, PlainPlan)
        return self.budget.attempt(lambda: self._run(plan, progress))

    @torch.inference_mode()
    def _run(self, plan: PlainPlan, progress: Progress) -> Scores:
        sequences, device = plan.sequences, self.readout.module.device
        collector = Collector(self.readout.head, plan.wanted, plan.n_tokens, plan.n_tokens)
        lengths = sequences.lengths
        for bucket in length_buckets(lengths, self.budget.tokens):
            place = np.arange(lengths[bucket[0]])
            tokens = sequences.bounds[bucket, None] + place  # [sequences, length]
            predicts = place >= sequences.first[bucket, None] - 1
            predicts[:, -1] = plan.wanted.subsets is not None
            has_target = (predicts & (place < place[-1]))[predicts]
            scored = tokens[predicts][has_target] + 1
            # A sequence may be one past the model's limit, as its last token is only a target.
            read = slice(self.info.max_length if plan.wanted.subsets is None else None)
            ids = upload(sequences.ids[tokens[:, read]].astype(np.int64), device)
            states = self.readout.states(ids, use_cache=False)
            hidden = states.index_select(0, upload(np.flatnonzero(predicts[:, read]), device))
            n_targets = has_target.astype(np.int64)
            collector.score(hidden, n_targets, sequences.ids[scored], scored, tokens[predicts])
            progress(tokens.size / plan.n_forward)
        return collector.scores()


@dataclass(frozen=True)
class SplitPlan:
    short: TreePlan
    long: PlainPlan
    order: np.ndarray  # each token's place among the short plan's tokens, then the long one's

    @property
    def n_forward(self) -> int:
        return self.short.n_forward + self.long.n_forward

    @property
    def n_tokens(self) -> int:
        return len(self.order)


class SplitModel:
    """Uses the tree for sequences of up to `limit` tokens, and plain batches for longer ones."""

    def __init__(self, tree: TreeModel, plain: PlainModel, limit: int) -> None:
        self.info, self.tokenizer = tree.info, tree.tokenizer
        self._tree, self._plain, self._limit = tree, plain, limit

    @property
    def arithmetic(self) -> str:
        return self._tree.arithmetic

    def plan(self, sequences: Sequences, wanted: Wanted) -> SplitPlan:
        fits = sequences.lengths <= self._limit
        short, short_places = sequences.select(np.flatnonzero(fits))
        long, long_places = sequences.select(np.flatnonzero(~fits))
        order = np.argsort(np.concatenate([short_places, long_places]))
        return SplitPlan(self._tree.plan(short, wanted), self._plain.plan(long, wanted), order)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, SplitPlan)
        weight = plan.short.n_forward / max(1, plan.n_forward)
        short = self._tree.run(plan.short, lambda share: progress(share * weight))
        long = self._plain.run(plan.long, lambda share: progress(share * (1 - weight)))
        joined = {
            field: np.concatenate([values, vars(long)[field]])[plan.order]
            for field, values in vars(short).items()
            if values is not None
        }
        return Scores(**joined)
