"""Causal models that the tree does not fit, scored by their own forward in length buckets."""

from dataclasses import dataclass

import numpy as np
import torch

from pairscore.models.base import ModelInfo, Progress, Scores
from pairscore.models.device import Budget, upload
from pairscore.models.readout import Readout
from pairscore.models.tree import TreeModel, TreePlan, scatter
from pairscore.plan.packs import length_buckets
from pairscore.plan.sequences import Sequences
from pairscore.tokenizers.base import Tokenizer


@dataclass(frozen=True)
class PlainPlan:
    sequences: Sequences
    subsets: np.ndarray | None

    @property
    def n_forward(self) -> int:
        return len(self.sequences.ids)


@dataclass
class PlainModel:
    info: ModelInfo
    tokenizer: Tokenizer
    readout: Readout
    budget: Budget

    def plan(self, sequences: Sequences, subsets: np.ndarray | None) -> PlainPlan:
        return PlainPlan(sequences, subsets)

    def run(self, plan: PlainPlan, progress: Progress) -> Scores:
        return self.budget.attempt(lambda: self._run(plan, progress))

    @torch.inference_mode()
    def _run(self, plan: PlainPlan, progress: Progress) -> Scores:
        sequences, head, device = plan.sequences, self.readout.head, self.readout.module.device
        subsets = (
            None if plan.subsets is None else upload(plan.subsets[:, : head.vocabulary], device)
        )
        logprobs, masses, lengths = [], [], sequences.lengths
        for bucket in length_buckets(lengths, self.budget.tokens):
            place = np.arange(lengths[bucket[0]])
            tokens = sequences.bounds[bucket, None] + place
            predicts = place >= sequences.first[bucket, None] - 1
            predicts[:, -1] = subsets is not None
            has_target = (predicts & (place < place[-1]))[predicts]
            following = tokens[predicts][has_target] + 1
            inputs = (
                sequences.ids[tokens],
                np.flatnonzero(predicts),
                np.flatnonzero(has_target),
                sequences.ids[following],
            )
            ids, chosen, rows, targets = (
                upload(array.astype(np.int64), device) for array in inputs
            )
            hidden = self.readout.states(ids, use_cache=False).index_select(0, chosen)
            logprob, mass = head(hidden, rows, targets, subsets)
            logprobs.append((following, logprob))
            if mass is not None:
                masses.append((tokens[predicts], mass))
            progress(tokens.size / plan.n_forward)
        by_token = scatter(logprobs, (plan.n_forward,))
        return Scores(by_token, None if subsets is None else scatter(masses, (plan.n_forward, 2)))


@dataclass(frozen=True)
class SplitPlan:
    plans: tuple[TreePlan, PlainPlan]
    places: tuple[np.ndarray, np.ndarray]  # of each part's tokens in the whole

    @property
    def n_forward(self) -> int:
        return sum(plan.n_forward for plan in self.plans)


class SplitModel:
    """The tree for sequences of up to `limit` tokens, and plain batches for longer ones."""

    def __init__(self, tree: TreeModel, plain: PlainModel, limit: int) -> None:
        self.info, self.tokenizer = tree.info, tree.tokenizer
        self._tree, self._plain, self._limit = tree, plain, limit

    def plan(self, sequences: Sequences, subsets: np.ndarray | None) -> SplitPlan:
        fits = sequences.lengths <= self._limit
        (short, here), (long, there) = (sequences.select(np.flatnonzero(m)) for m in (fits, ~fits))
        return SplitPlan(
            (self._tree.plan(short, subsets), self._plain.plan(long, subsets)), (here, there)
        )

    def run(self, plan: SplitPlan, progress: Progress) -> Scores:
        weight = plan.plans[0].n_forward / max(1, plan.n_forward)
        short = self._tree.run(plan.plans[0], lambda share: progress(share * weight))
        long = self._plain.run(plan.plans[1], lambda share: progress(share * (1 - weight)))
        order = np.argsort(np.concatenate(plan.places))
        logprob = np.concatenate([short.logprob, long.logprob])[order]
        if short.mass is None or long.mass is None:
            return Scores(logprob)
        return Scores(logprob, np.concatenate([short.mass, long.mass])[order])
