"""A model's output layer on GPUs: the fused Triton head where it proves itself, else chunks.

The fused head multiplies 16-bit floats. A float32 value is split for it into a high and a low half,
and rows (low, high, high) meet weights (high, low, high), which gives float32's accuracy.
"""

import functools
import logging
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.kernels.reference import Extras, HeadScores, in_chunks
from pairscore.models import device as devices

log = logging.getLogger("pairscore")
_CHUNK = 2**27  # float32 logits held at once where the head is not fused
_ALIGNMENT = 64  # words. With an odd vocabulary, cuBLAS would write misaligned rows of logits
_WORDS_AT_ONCE = 4096  # rows of the weight that are converted together


class _Scaled(NamedTuple):
    """The matrix `values * unit`. The unit is a power of two, so it costs no rounding."""

    values: Tensor
    unit: Tensor  # float32: one number, or one for each row


def _lifted(x: Tensor, peak: Tensor) -> _Scaled:
    """Scale `peak` to below 2**14: clear of float16's overflow, and far above its subnormals."""
    exponent = torch.frexp(peak).exponent.clamp(min=-100) - 14
    unit = torch.ldexp(torch.ones_like(peak), exponent)
    return _Scaled(x / unit[..., None], unit)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    high = x.half()
    return high, (x - high).half()


def _float16_weight(weight: Tensor, centre: bool, split: bool) -> _Scaled:
    """A few words at a time, since copies of a large vocabulary's weights take gigabytes."""
    # Less a typical row, the softmax is the same, but logits near 0 lose less to rounding.
    typical = weight[:: 1 + len(weight) // 512].mean(0) if centre else 0.0
    parts = weight.split(_WORDS_AT_ONCE)
    peak = torch.stack([(part - typical).abs().max() for part in parts]).max()
    width = weight.shape[1] * (3 if split else 1)
    values = weight.new_empty(len(weight), width, dtype=torch.float16)
    for part, out in zip(parts, values.split(_WORDS_AT_ONCE), strict=True):
        lifted, unit = _lifted(part - typical, peak)
        high, low = _halves(lifted)
        out.copy_(torch.cat([high, low, high], 1) if split else high)
    return _Scaled(values, unit)


def _float16_rows(hidden: Tensor, split: bool) -> _Scaled:
    """Each row has a unit of its own, so that no finite state can overflow."""
    hidden = hidden.float()
    lifted = _lifted(hidden, torch.linalg.vector_norm(hidden, torch.inf, dim=1))
    if not split:
        return lifted._replace(values=lifted.values.half())
    high, low = _halves(lifted.values)
    return lifted._replace(values=torch.cat([low, high, high], 1))


class GpuOutput:
    """`unit` is set for a float16 twin, whose weight is scaled and whose states are float32."""

    reduced_arithmetic = "float16"

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        scale: float,
        softcap: float | None,
        unit: Tensor | None = None,
    ) -> None:
        self._weight, self._bias, self._unit = weight, bias, unit
        self._scale, self._softcap = scale, softcap
        self._has_triton = devices.backend(weight.device) == "triton"
        self._verdicts: dict[tuple[object, ...], bool] = {}

    @classmethod
    def of(
        cls, weight: Tensor, bias: Tensor | None, scale: float, softcap: float | None
    ) -> "GpuOutput":
        bias = None if bias is None else bias.detach().float()
        return cls(weight.contiguous(), bias, scale, softcap)

    def low_precision(self) -> "GpuOutput":
        weight, unit = _float16_weight(self._weight, centre=not self._softcap, split=False)
        return GpuOutput(weight, self._bias, self._scale, self._softcap, unit)

    def scores(self, hidden: Tensor, rows: Tensor, targets: Tensor, extras: Extras) -> HeadScores:
        if self._has_triton:
            try:
                run = self.fused if self.fusing_pays(extras) else self.chunked
                return run(hidden, rows, targets, extras)
            except torch.OutOfMemoryError:
                raise  # a smaller batch may fit
            except Exception as error:  # a compiler or launch failure, of any of Triton's types
                kind = type(error).__name__
                log.warning("The head's kernels do not run here (%s), so torch's do.", kind)
                self._has_triton = False
                vars(self).pop("_split_weight", None)
        return self.chunked(hidden, rows, targets, extras)

    def _rows(self, hidden: Tensor) -> _Scaled:
        """States in the weight's dtype, with the unit of their products with it."""
        if self._unit is None:
            ones = hidden.new_ones(len(hidden), dtype=torch.float32)
            return _Scaled(hidden.to(self._weight.dtype).contiguous(), ones)
        values, unit = _float16_rows(hidden, split=False)
        return _Scaled(values, unit * self._unit)

    @functools.cached_property
    def _split_weight(self) -> _Scaled:
        return _float16_weight(self._weight, centre=not self._softcap, split=True)

    def fused(self, hidden: Tensor, rows: Tensor, targets: Tensor, extras: Extras) -> HeadScores:
        from pairscore.kernels.head_triton import Operands, fused_head

        if self._weight.dtype == torch.float32:
            weight, weight_unit = self._split_weight
            states, row_unit = _float16_rows(hidden, split=True)
            unit = row_unit * weight_unit
        else:
            weight, (states, unit) = self._weight, self._rows(hidden)
        bias = None if self._bias is None else self._bias * self._scale
        operands = Operands(states, weight, unit * self._scale, bias, self._softcap)
        return fused_head(operands, rows, targets, extras)

    @functools.cached_property
    def _padded_weight(self) -> Tensor:
        """Only 16-bit products are slowed enough by misalignment to be worth the copy."""
        missing = -len(self._weight) % _ALIGNMENT
        if not missing or self._weight.dtype == torch.float32:
            return self._weight
        return functional.pad(self._weight, (0, 0, 0, missing))

    def logits(self, hidden: Tensor) -> Tensor:
        (states, unit), weight = self._rows(hidden), self._padded_weight
        # Logits near 100, as GPT-2's are, would be rounded by up to 0.25 in bfloat16.
        if states.is_cuda and states.dtype != torch.float32:
            padded = torch.mm(states, weight.T, out_dtype=torch.float32)
        else:
            padded = states.float() @ weight.float().T
        logits = padded[:, : len(self._weight)]
        if self._unit is not None:
            logits *= unit[:, None]
        if self._bias is not None:
            logits += self._bias
        return logits

    def chunked(self, hidden: Tensor, rows: Tensor, targets: Tensor, extras: Extras) -> HeadScores:
        """The library's matrix product on a chunk of rows at a time, then a kernel for each row."""
        vocabulary, after = len(self._weight), (self._scale, self._softcap)
        if extras.any_predictor or not self._has_triton:
            return in_chunks(self.logits, vocabulary, hidden, rows, targets, extras, *after)
        from pairscore.kernels.gather_triton import log_softmax_gather

        step = max(1, _CHUNK // vocabulary)
        logprob, masses = hidden.new_zeros(len(targets), dtype=torch.float32), []
        for number, chunk in enumerate(hidden.split(step)):
            # Finding a chunk's own edges would need a sync. The kernel gives the others 0.
            local_rows = rows - number * step
            part = log_softmax_gather(
                self.logits(chunk), local_rows, targets, extras.subsets, *after
            )
            logprob += part.logprob
            if part.mass is not None:
                masses.append(part.mass)
        return HeadScores(logprob, torch.cat(masses) if masses else None)

    def fusing_pays(self, extras: Extras) -> bool:
        """Each kind of request compiles to a kernel of its own, and so is checked on its own."""
        kind = (extras.subsets is not None, extras.entropy, extras.rank, extras.top_k)
        if kind not in self._verdicts:
            try:
                self._verdicts[kind] = self._has_triton and self._check(kind, extras)
            except torch.OutOfMemoryError:  # a smaller batch would not make the check smaller
                self._verdicts[kind] = False
            # The check made both forms of the weight. Whichever is needed is made again.
            vars(self).pop("_padded_weight" if self._verdicts[kind] else "_split_weight", None)
        return self._verdicts[kind]

    def _check(self, kind: tuple[object, ...], extras: Extras) -> bool:
        weight, random = self._weight, torch.Generator().manual_seed(0)
        n = 4095 if weight.is_cuda else 33
        hidden = torch.randn(n, weight.shape[1], generator=random).to(weight.device)
        rows = torch.arange(n, device=weight.device)
        if extras.subsets is not None:
            subsets = torch.rand(2, len(weight), generator=random) < 0.5
            subsets[:, 0] = True
            extras = extras._replace(subsets=subsets.to(weight.device))
        case = (hidden, rows, rows * 7 % len(weight), extras)
        form = (weight.shape, weight.dtype, self._unit is None, self._bias is None)
        return devices.is_right_and_faster(
            ("fused head", *form, self._scale, self._softcap, kind),
            lambda: _comparable(self.fused(*case), len(weight)),
            lambda: _comparable(self.chunked(*case), len(weight)),
            2e-4,
            weight.device,
        )


def _comparable(scores: HeadScores, vocabulary: int) -> Tensor:
    """The results as one vector, on which the order of nearly tied words has little effect."""
    parts = [scores.logprob, scores.mass, scores.entropy, scores.top_logprobs]
    if scores.rank is not None:
        parts.append(scores.rank.float().mean() / vocabulary)
    if scores.top_ids is not None:
        parts.append(scores.top_ids.float().mean() / vocabulary / 10)
    return torch.cat([part.flatten() for part in parts if part is not None])
