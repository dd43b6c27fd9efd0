"""From hidden states to log probabilities, by the best kernel that the device has."""

import functools
from typing import Protocol

import torch
from torch import Tensor

from pairscore.kernels import head_cpu, reference
from pairscore.kernels.linear import pack
from pairscore.models import device as devices

Result = tuple[Tensor, Tensor | None]
_CHUNK = 2**27  # float32 logits held at once where the head is not fused


class Head(Protocol):
    vocabulary: int

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> Result:
        """As `kernels.reference.log_softmax_gather`, but from hidden states [rows, size]."""


class LogitsHead:
    """For a model that must compute its own logits: they arrive in place of hidden states."""

    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> Result:
        return reference.log_softmax_gather(hidden, rows, targets, subsets)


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
        self._after = (scale, softcap)
        self._backend = devices.backend(weight.device)
        if self._backend == "numba":
            self._packed = pack(weight, bias, centre=not softcap)
        else:
            self._weight = weight.detach().contiguous()
            self._bias = weight.new_zeros(len(weight), dtype=torch.float32)
            if bias is not None:
                self._bias += bias.detach()

    def __call__(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, subsets: Tensor | None
    ) -> Result:
        if self._backend == "numba":
            return head_cpu.fused_head(hidden, self._packed, rows, targets, subsets, *self._after)
        run = self.fused if self._backend == "triton" and self._fusing_pays else self.chunked
        return run(hidden.to(self._weight.dtype), rows, targets, subsets)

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
            part, mass = gather(logits, local, targets, subsets, *self._after)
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
