"""From hidden states to log probabilities, by the best kernel that the device has."""

import functools
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from pairscore.kernels import head_cpu, reference
from pairscore.kernels.linear import linear, pack
from pairscore.kernels.reference import Extras, HeadScores
from pairscore.models import device as devices
from pairscore.models.base import NoReducedArithmetic

Result = tuple[Tensor, Tensor | None]
_CHUNK = 2**27  # float32 logits held at once where the head is not fused


class Head(Protocol):
    vocabulary: int
    arithmetic: str

    def __call__(self, hidden: Tensor, rows: Tensor, targets: Tensor, extras: Extras) -> HeadScores:
        """As `kernels.reference.log_softmax_gather`, but from hidden states [rows, size]."""

    def reduced(self) -> "Head":
        """A twin in 16-bit arithmetic, or `NoReducedArithmetic`."""


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def in_chunks(
    logits_of: Callable[[Tensor], Tensor],
    step: int,
    hidden: Tensor,
    rows: Tensor,
    targets: Tensor,
    extras: Extras,
    *after: float | None,
) -> HeadScores:
    """The reference on `step` rows at a time."""
    starts = torch.arange(0, len(hidden) + step, step, device=rows.device)
    bounds = torch.searchsorted(rows, starts).tolist()
    parts = []
    for number, states in enumerate(hidden.split(step)):
        edges = slice(bounds[number], bounds[min(number + 1, len(bounds) - 1)])
        local = rows[edges] - number * step
        parts.append(
            reference.log_softmax_gather(logits_of(states), local, targets[edges], extras, *after)
        )
    return HeadScores(*(None if f[0] is None else torch.cat(f) for f in zip(*parts, strict=True)))


class LogitsHead:
    """For a model that must compute its own logits: they arrive in place of hidden states."""

    def __init__(self, vocabulary: int, dtype: torch.dtype) -> None:
        self.vocabulary, self.arithmetic = vocabulary, name_of(dtype)

    def __call__(self, hidden: Tensor, rows: Tensor, targets: Tensor, extras: Extras) -> HeadScores:
        return reference.log_softmax_gather(hidden, rows, targets, extras)

    def reduced(self) -> Head:
        raise NoReducedArithmetic("the model computes its logits in a way of its own")


class LinearHead:
    """Logits are `softcap * tanh(scale * (hidden @ weight.T + bias) / softcap)`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        scale: float = 1.0,
        softcap: float | None = None,
    ) -> None:
        self.vocabulary, self.size = weight.shape
        self.arithmetic = name_of(weight.dtype)
        self._after = (scale, softcap)
        self._backend = devices.backend(weight.device)
        if self._backend == "numba":
            self._packed = pack(weight, bias, centre=not softcap)
        else:
            self._weight = weight.detach().contiguous()
            self._bias = weight.new_zeros(len(weight), dtype=torch.float32)
            if bias is not None:
                self._bias += bias.detach()

    def reduced(self) -> Head:
        raise NoReducedArithmetic("the head has no 16-bit kernel")

    def __call__(self, hidden: Tensor, rows: Tensor, targets: Tensor, extras: Extras) -> HeadScores:
        if extras.entropy or extras.rank or extras.top_k:
            step = max(1, _CHUNK // 8 // self.vocabulary)
            return in_chunks(self.logits, step, hidden, rows, targets, extras, *self._after)
        case = (rows, targets, extras.subsets)
        if self._backend == "numba":
            return HeadScores(*head_cpu.fused_head(hidden, self._packed, *case, *self._after))
        run = self.fused if self._backend == "triton" and self._fusing_pays else self.chunked
        return HeadScores(*run(hidden.to(self._weight.dtype), *case))

    def logits(self, hidden: Tensor) -> Tensor:
        if self._backend == "numba":
            return linear(hidden.float(), self._packed)
        return self._logits(hidden.to(self._weight.dtype))

    def fused(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> Result:
        from pairscore.kernels.head_triton import fused_head

        return fused_head(hidden, (self._weight, self._bias), rows, targets, subsets, *self._after)

    def chunked(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> Result:
        """The library's matrix product on a chunk of rows at a time, then the row kernel."""
        gather = reference.log_softmax_gather
        if self._backend == "triton":
            from pairscore.kernels.gather_triton import log_softmax_gather as gather

        logprob, masses = self._bias.new_zeros(len(targets)), [self._bias.new_empty(0, 2)]
        step = max(1, _CHUNK // self.vocabulary)
        for start in range(0, len(hidden), step):
            logits, local = self._logits(hidden[start : start + step]), rows - start
            # Finding a chunk's own edges would need a sync, so the others are masked instead.
            inside = (local >= 0) & (local < len(logits))
            if self._backend != "triton":
                local = local.clamp(0, len(logits) - 1)
            wanted = subsets if self._backend == "triton" else Extras(subsets)
            part, mass = gather(logits, local, targets, wanted, *self._after)[:2]
            logprob = torch.where(inside, part, logprob)
            masses += [] if mass is None else [mass]
        return logprob, None if subsets is None else torch.cat(masses)

    def _logits(self, hidden: Tensor) -> Tensor:
        # Logits near 100, as GPT-2's are, would be rounded by up to 0.25 in bfloat16.
        if hidden.is_cuda and hidden.dtype != torch.float32:
            return torch.mm(hidden, self._weight.T, out_dtype=torch.float32).add_(self._bias)
        return torch.addmm(self._bias, hidden.float(), self._weight.float().T)

    @functools.cached_property
    def _fusing_pays(self) -> bool:
        weight, random = self._weight, torch.Generator().manual_seed(0)
        n = 4095 if weight.is_cuda else 33
        hidden = torch.randn(n, weight.shape[1], generator=random).to(weight)
        rows = torch.arange(n, device=weight.device)
        subsets = (torch.rand(2, len(weight), generator=random) < 0.5).to(weight.device)
        subsets[:, 0] = True
        case = (hidden, rows, rows * 7 % len(weight), subsets)

        def both(result: Result) -> Tensor:
            return torch.cat([part.flatten() for part in result if part is not None])

        key = ("fused head", weight.shape, weight.dtype, self._after)
        return devices.earns_its_place(
            key,
            lambda: both(self.fused(*case)),
            lambda: both(self.chunked(*case)),
            2e-4,
            weight.device,
        )
