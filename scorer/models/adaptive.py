"""Runs an adaptive softmax (Grave et al. 2017) as one plain head for each cluster of words."""

import copy
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.kernels.reference import in_chunks
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models.head import LinearHead


class AdaptiveHead:
    """Scores by clusters. `head` has a row for each frequent token, then one for each tail.

    A tail is a projection [narrow, d] and an output layer [its tokens, narrow].
    """

    def __init__(self, head: Tensor, tails: list[tuple[Tensor, Tensor]]) -> None:
        self._head = LinearHead(head)
        self._tails = [(projection, LinearHead(output)) for projection, output in tails]
        sizes = (len(output) for _, output in tails)
        self._cutoffs = list(accumulate(sizes, initial=len(head) - len(tails)))
        self.vocabulary, self.arithmetic = self._cutoffs[-1], self._head.arithmetic

    def low_precision(self) -> "AdaptiveHead":
        twin = copy.copy(self)
        twin._head = self._head.low_precision()
        twin._tails = [(projection, output.low_precision()) for projection, output in self._tails]
        twin.arithmetic = twin._head.arithmetic
        return twin

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        if wanted.any_predictor or wanted.temperature != 1:  # these need the clusters side by side
            case = (hidden, rows, targets, wanted, *wanted.tempered(1.0, None))
            return in_chunks(self._distribution, self.vocabulary, *case)
        return self._by_cluster(hidden, rows, targets, wanted.subsets)

    def _distribution(self, hidden: Tensor) -> Tensor:
        """Return log probabilities [rows, vocabulary]. They serve as this head's logits."""
        frequent, first = self._cutoffs[0], self._head.logits(hidden).log_softmax(1)
        clusters = [first[:, :frequent]]
        for i, (projection, output) in enumerate(self._tails):
            within = output.logits(_project(hidden, projection)).log_softmax(1)
            clusters.append(first[:, frequent + i, None] + within)
        return torch.cat(clusters, 1)

    def _by_cluster(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> Scores[Tensor]:
        frequent = self._cutoffs[0]
        tail = torch.bucketize(targets, targets.new_tensor(self._cutoffs), right=True) - 1
        entries = torch.where(tail < 0, targets, frequent + tail)
        if subsets is None:
            logprob, mass = self._head(hidden, rows, entries, Wanted()).logprob, None
        else:
            subsets = functional.pad(subsets, (0, self.vocabulary - subsets.shape[1]))
            logprob, mass, priors = self._head_and_priors(hidden, rows, entries, subsets)

        for i, (projection, output) in enumerate(self._tails):
            low, high = self._cutoffs[i : i + 2]
            edges = torch.nonzero(tail == i)[:, 0]
            if subsets is None:
                # Only the rows with a target in this tail need it.
                used, edge_rows = torch.unique_consecutive(rows[edges], return_inverse=True)
                states, part = hidden[used], None
            else:
                states, edge_rows, part = hidden, rows[edges], subsets[:, low:high].contiguous()
            if not len(states):
                continue
            narrow = _project(states, projection)
            within = output(narrow, edge_rows, targets[edges] - low, Wanted(part))
            logprob[edges] += within.logprob
            if mass is not None and within.mass is not None:
                mass = torch.logaddexp(mass, priors[:, i, None] + within.mass)
        return Scores(logprob, mass)

    def _head_and_priors(
        self, hidden: Tensor, rows: Tensor, entries: Tensor, subsets: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """Find the head's usual results, and every row's log p of every tail, in one pass."""
        frequent, count = self._cutoffs[0], len(self._tails)
        extra = torch.arange(len(hidden) * count, device=rows.device)
        all_rows, order = torch.sort(torch.cat([rows, extra // count]))
        all_entries = torch.cat([entries, frequent + extra % count])[order]
        wanted = Wanted(subsets[:, :frequent].contiguous())
        found = self._head(hidden, all_rows, all_entries, wanted)
        values = torch.empty_like(found.logprob).index_copy_(0, order, found.logprob)
        return values[: len(rows)], found.mass, values[len(rows) :].view(len(hidden), count)


def _project(hidden: Tensor, projection: Tensor) -> Tensor:
    return functional.linear(hidden.to(projection.dtype), projection)
