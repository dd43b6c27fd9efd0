"""Adaptive softmax (Grave et al. 2017), as one plain head for each cluster of the vocabulary."""

from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.models.head import LinearHead


class AdaptiveHead:
    """`head` has a row for each frequent token, then one for each tail.

    A tail is a projection [narrow, d] and an output layer [its tokens, narrow].
    """

    def __init__(self, head: Tensor, tails: list[tuple[Tensor, Tensor]]) -> None:
        self._head = LinearHead(head)
        self._tails = [(projection, LinearHead(output)) for projection, output in tails]
        sizes = (len(output) for _, output in tails)
        self._cutoffs = list(accumulate(sizes, initial=len(head) - len(tails)))
        self.vocabulary = self._cutoffs[-1]

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        frequent = self._cutoffs[0]
        tail = torch.bucketize(targets, targets.new_tensor(self._cutoffs), right=True) - 1
        entries = torch.where(tail < 0, targets, frequent + tail)
        if subsets is None:
            logprob, mass = self._head(hidden, rows, entries, None)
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
            narrow = functional.linear(states, projection)
            within, within_mass = output(narrow, edge_rows, targets[edges] - low, part)
            logprob[edges] += within
            if mass is not None and within_mass is not None:
                mass = torch.logaddexp(mass, priors[:, i, None] + within_mass)
        return logprob, mass

    def _head_and_priors(
        self, hidden: Tensor, rows: Tensor, entries: Tensor, subsets: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """In one pass of the head, its usual results and every row's log p of every tail."""
        frequent, count = self._cutoffs[0], len(self._tails)
        extra = torch.arange(len(hidden) * count, device=rows.device)
        all_rows, order = torch.sort(torch.cat([rows, extra // count]))
        all_entries = torch.cat([entries, frequent + extra % count])[order]
        found, mass = self._head(hidden, all_rows, all_entries, subsets[:, :frequent].contiguous())
        values = torch.empty_like(found).index_copy_(0, order, found)
        return values[: len(rows)], mass, values[len(rows) :].view(len(hidden), count)
