"""Runs an output layer that stays in its checkpoint, a block of the vocabulary at a time."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pairscore.kernels.reference import scaled_and_capped, typical_row
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models import device as devices
from pairscore.models.base import NoLowPrecision
from pairscore.models.head import output_layer
from pairscore.models.precision import name_of

WORDS = 4096  # in a block
_LOGITS_AT_ONCE = 2**22


class _Block(NamedTuple):
    first: int  # word
    weight: Tensor
    bias: Tensor | None


class _Sums:
    """Folds the logits of one block after another into the results for some rows."""

    def __init__(self, n: int, wanted: Wanted[Tensor], device: torch.device) -> None:
        self._wanted = wanted
        self.total = torch.full((n,), -torch.inf, device=device)  # the log-sum-exp so far
        self.masses = torch.full((n, 2), -torch.inf, device=device)  # the same, of each subset
        self.entropy = torch.zeros(n, device=device)  # of the words so far, among themselves
        self.top_logits = torch.empty(n, 0, device=device)
        self.top_ids = torch.empty(n, 0, dtype=torch.int64, device=device)

    def add(self, logits: Tensor, first: int) -> None:
        wanted, own = self._wanted, logits.logsumexp(1)
        total = torch.logaddexp(self.total, own)
        if wanted.entropy:
            # `nan_to_num` is for blocks in which every word is impossible.
            within = torch.special.entr(logits.softmax(1)).sum(1).nan_to_num()
            shares = torch.stack([self.total, own]).softmax(0).nan_to_num()
            mixed = shares * torch.stack([self.entropy, within]) + torch.special.entr(shares)
            self.entropy = mixed.sum(0)
        self.total = total
        if wanted.subsets is not None and first < wanted.subsets.shape[1]:
            members = wanted.subsets[:, first : first + logits.shape[1]]
            known = logits[:, : members.shape[1]]
            parts = [known.masked_fill(~one, -torch.inf).logsumexp(1) for one in members]
            self.masses = torch.logaddexp(self.masses, torch.stack(parts, 1))
        if wanted.top_k:
            best, places = logits.topk(min(wanted.top_k, logits.shape[1]))
            both = torch.cat([self.top_logits, best], 1)
            self.top_logits, kept = both.topk(min(wanted.top_k, both.shape[1]))
            self.top_ids = torch.cat([self.top_ids, places + first], 1).gather(1, kept)


class StreamedHead:
    """Gives a `LinearHead`'s results. Each call reads the weight, so it should have many rows."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        scale: float = 1.0,
        softcap: float | None = None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        (self.vocabulary, self.size), self.arithmetic = weight.shape, name_of(dtype)
        self._weight, self._scale, self._softcap = weight, scale, softcap
        self._bias = None if bias is None else bias.detach().to(device, torch.float32)
        self._device, self._dtype = device, dtype
        centres = dtype == torch.float32 and not softcap
        self._centre = typical_row(weight).to(device) if centres else None

    def low_precision(self) -> "StreamedHead":
        """Return a twin that stays in float32, as converting each block twice would gain little."""
        if self.arithmetic != "float32":
            raise NoLowPrecision(f"the model already runs in {self.arithmetic}")
        twin = copy.copy(self)
        twin.arithmetic = "int16" if devices.backend(self._device) == "numba" else "float16"
        return twin

    def _blocks(self) -> Iterator[_Block]:
        for first in range(0, self.vocabulary, WORDS):
            words = slice(first, first + WORDS)
            weight = self._weight[words].to(self._device).detach()
            if self._centre is not None:
                weight = weight - self._centre
            yield _Block(first, weight, None if self._bias is None else self._bias[words])

    def _target_logits(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """Find each target's logit ahead of the sweep, which must count the larger ones."""
        found = torch.empty(len(targets), device=self._device)
        for first, weight, _ in self._blocks():
            edges = torch.nonzero((first <= targets) & (targets < first + len(weight)))[:, 0]
            terms = hidden[rows[edges]].float() * weight[targets[edges] - first].float()
            found[edges] = terms.sum(1)
        return found if self._bias is None else found + self._bias[targets]

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        after = wanted.tempered(self._scale, self._softcap)
        step = max(1, _LOGITS_AT_ONCE // WORDS)
        chunks = hidden.split(step)
        bounds = torch.searchsorted(rows, step * torch.arange(len(chunks) + 1).to(rows)).tolist()
        sums = [_Sums(len(chunk), wanted, self._device) for chunk in chunks]
        picked, larger = torch.zeros(len(targets), device=self._device), torch.zeros_like(targets)
        if wanted.rank:
            thresholds = scaled_and_capped(self._target_logits(hidden, rows, targets), *after)

        for first, weight, bias in self._blocks():
            output = output_layer(weight, bias, self._dtype, centre=False)
            for number, chunk in enumerate(chunks):
                logits = scaled_and_capped(output.logits(chunk), *after)
                sums[number].add(logits, first)
                edges = slice(bounds[number], bounds[number + 1])
                row, word = rows[edges] - number * step, targets[edges] - first
                inside = (word >= 0) & (word < len(weight))
                own = logits[row, word.clamp(0, len(weight) - 1)]
                picked[edges] = own.where(inside, picked[edges])
                if wanted.rank:
                    # The target is left out: its two computations may differ by a rounding.
                    itself = inside & (own > thresholds[edges])
                    larger[edges] += (logits[row] > thresholds[edges, None]).sum(1) - itself.long()

        def joined(name: str) -> Tensor:
            return torch.cat([getattr(part, name) for part in sums])

        total = joined("total")
        return Scores(
            logprob=picked - total[rows],
            mass=None if wanted.subsets is None else joined("masses") - total[:, None],
            entropy=joined("entropy") if wanted.entropy else None,
            rank=1 + larger if wanted.rank else None,
            top_ids=joined("top_ids") if wanted.top_k else None,
            top_logprobs=joined("top_logits") - total[:, None] if wanted.top_k else None,
        )
