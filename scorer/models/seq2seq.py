"""Scores encoder-decoders: the encoder reads each distinct context once, and the decoder a text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from pairscore.models.base import ModelInfo, Plan, Progress, Scores, Wanted
from pairscore.models.budget import Budget
from pairscore.models.device import upload
from pairscore.models.plain import build_rows
from pairscore.models.readout import Readout
from pairscore.models.tree import TreeModel, TreePlan
from pairscore.plan.packs import length_buckets
from pairscore.plan.sequences import Sequences, bounds_of, ranges
from pairscore.plan.tree import Tree, prefix_numbers
from pairscore.tokens.base import Frame, Tokenizer


@dataclass(frozen=True)
class Seq2SeqPlan:
    contexts: list[np.ndarray]  # the encoder's inputs, all different
    # The decoder's inputs. In place of the start token, a root has the number of its context.
    rows: TreePlan
    places: np.ndarray  # where each token of the sequences lies among the scores of `rows`

    @property
    def n_forward(self) -> int:
        return sum(map(len, self.contexts)) + self.rows.n_forward

    @property
    def n_tokens(self) -> int:
        return len(self.places)


@dataclass
class Seq2SeqModel:
    """Gives a sequence's unscored tokens to the encoder, and its scored ones to the decoder."""

    info: ModelInfo
    tokenizer: Tokenizer
    readout: Readout
    budget: Budget
    frame: Frame  # around the encoder's input
    start: list[int]  # before the decoder's

    @property
    def arithmetic(self) -> str:
        return self.readout.head.arithmetic

    def unframed(self) -> "Seq2SeqModel":
        """Return the model for a caller that adds the tokenizer's special tokens itself."""
        limit = self.info.max_length and self.info.max_length + sum(map(len, self.frame))
        info = replace(self.info, max_length=limit)
        return replace(self, info=info, frame=Frame([], []), start=self.start[:1])

    def plan(self, sequences: Sequences, wanted: Wanted) -> Seq2SeqPlan:
        ids, starts, first = sequences.ids, sequences.bounds[:-1], sequences.first
        ends_with = np.where(
            first > 0, prefix_numbers(ids, sequences.bounds)[starts + first - 1], -1
        )
        _, chosen, context_of = np.unique(ends_with, return_index=True, return_inverse=True)
        opening, closing = (np.array(tokens, np.int64) for tokens in self.frame)
        contexts = [
            np.concatenate([opening, ids[start : start + length], closing])
            for start, length in zip(starts[chosen], first[chosen], strict=True)
        ]

        n_text, n_start = sequences.lengths - first, len(self.start)
        bounds = bounds_of(n_start + n_text)
        sources, targets = ranges(starts + first, n_text), ranges(bounds[:-1] + n_start, n_text)
        texts = np.empty(bounds[-1], np.int32)
        texts[bounds[:-1, None] + np.arange(n_start)] = self.start
        texts[bounds[:-1]], texts[targets] = context_of, ids[sources]
        decoded = Sequences(texts, bounds, np.full(len(first), n_start))
        rows = build_rows(decoded, decoded.lengths - 1)
        places = np.zeros(len(ids), np.int64)  # the first place is a start token, with no score
        places[sources] = targets
        return Seq2SeqPlan(contexts, TreePlan(rows, wanted), places)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, Seq2SeqPlan)
        body = _Body(self.readout, self.budget, plan.contexts, self.start[0])
        model = TreeModel(self.info, self.tokenizer, body, self.readout.head)
        fields = vars(model.run(plan.rows, progress)).items()
        return Scores(**{name: found[plan.places] for name, found in fields if found is not None})


@dataclass
class _Body:
    """Implements `tree.Body` for the rows of one plan."""

    readout: Readout
    budget: Budget
    contexts: list[np.ndarray]
    start_id: int

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        module = self.readout.module
        roots = np.flatnonzero(tree.depth == 0)
        context_of, lengths = tree.token[roots], tree.end[roots] - roots  # the first ascends
        row_bounds = np.searchsorted(context_of, np.arange(len(self.contexts) + 1))
        sizes = np.array([len(context) for context in self.contexts])
        for bucket in length_buckets(sizes, self.budget.tokens):
            ids = np.stack([self.contexts[number] for number in bucket])
            encoded = module.get_encoder()(input_ids=upload(ids, module.device))
            counts = np.diff(row_bounds)[bucket]
            rows, owners = ranges(row_bounds[bucket], counts), np.arange(len(ids)).repeat(counts)
            # Each row projects its context to keys and values, at a sixth of a token's cost.
            costs = lengths[rows] + ids.shape[1] // 6
            for batch in _padded_batches(costs, self.budget.tokens):
                yield self._decode(tree, roots[rows[batch]], encoded, owners[batch])

    def _decode(
        self, tree: Tree, roots: np.ndarray, encoded: Any, owners: np.ndarray
    ) -> tuple[np.ndarray, Tensor]:
        """Run rows that are padded at their ends, where a causal decoder needs no mask."""
        device, ends = self.readout.module.device, tree.end[roots, None]
        slots = roots[:, None] + np.arange((ends[:, 0] - roots).max())
        nodes = np.minimum(slots, ends - 1)
        ids = tree.token[nodes].astype(np.int64)
        ids[:, 0] = self.start_id
        memory = encoded.last_hidden_state.index_select(0, upload(owners, device))
        states = self.readout.states(
            None,
            decoder_input_ids=upload(ids, device),
            encoder_outputs=type(encoded)(last_hidden_state=memory),
            use_cache=False,
        )
        predicts = tree.predicts[nodes] & (slots < ends)
        return nodes[predicts], states.index_select(0, upload(np.flatnonzero(predicts), device))


def _padded_batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Group indices, longest first, so that each group is within the budget once it is padded."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = max(1, budget // lengths[order[0]])
        yield order[:count]
        order = order[count:]
