"""Runs the output layer on GPUs: the fused Triton head where it proves itself, else in chunks."""

import functools
import logging
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.kernels.reference import in_chunks
from pairscore.kernels.scores import Scores, Wanted
from pairscore.models import device as devices
from pairscore.models import kernel_choice, split

log = logging.getLogger("pairscore")
_CHUNK = 2**27  # float32 logits held at once where the head is not fused
_ALIGNMENT = 64  # words. With an odd vocabulary, cuBLAS would write misaligned rows of logits


def _centred(weight: Tensor, softcap: float | None) -> Tensor:
    """Take a typical row from each. The softmax is the same, but loses less to rounding."""
    return weight if softcap else weight - weight[:: 1 + len(weight) // 512].mean(0)


class GpuOutput:
    """`unit` is set for a float16 twin, whose weight is scaled and whose states are float32."""

    reduced_arithmetic = "float16"

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        scale: float,
        softcap: float | None,
        unit: float | None = None,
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
        weight, unit = split.float16_weight(_centred(self._weight, self._softcap), split=False)
        return GpuOutput(weight, self._bias, self._scale, self._softcap, unit)

    def scores(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        if self._has_triton:
            try:
                run = self.fused if self.fusing_pays(wanted) else self.chunked
                return run(hidden, rows, targets, wanted)
            except torch.OutOfMemoryError:
                raise  # a smaller batch may fit
            except Exception as error:  # a compiler or launch failure, of any of Triton's types
                kind = type(error).__name__
                log.warning("The head's kernels do not run here (%s), so torch's do.", kind)
                self._has_triton = False
                vars(self).pop("_split_weight", None)
        return self.chunked(hidden, rows, targets, wanted)

    def _rows(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """States in the weight's dtype, with the unit of their products with it."""
        if self._unit is None:
            ones = hidden.new_ones(len(hidden), dtype=torch.float32)
            return hidden.to(self._weight.dtype).contiguous(), ones
        values, unit = split.float16_rows(hidden, split=False)
        return values, unit * self._unit

    @functools.cached_property
    def _split_weight(self) -> tuple[Tensor, float]:
        return split.float16_weight(_centred(self._weight, self._softcap), split=True)

    def fused(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        from pairscore.kernels.head_triton import Operands, fused_head

        if self._weight.dtype == torch.float32:
            weight, weight_unit = self._split_weight
            states, row_unit = split.float16_rows(hidden, split=True)
            states = states[:, : weight.shape[1]].contiguous()
            unit = row_unit * weight_unit
        else:
            weight, (states, unit) = self._weight, self._rows(hidden)
        bias = None if self._bias is None else self._bias * self._scale
        operands = Operands(states, weight, unit * self._scale, bias, self._softcap)
        return fused_head(operands, rows, targets, wanted)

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

    def chunked(
        self, hidden: Tensor, rows: Tensor, targets: Tensor, wanted: Wanted[Tensor]
    ) -> Scores[Tensor]:
        """The library's matrix product on a chunk of rows at a time, then a kernel for each row."""
        vocabulary, after = len(self._weight), (self._scale, self._softcap)
        if wanted.any_predictor or not self._has_triton:
            return in_chunks(self.logits, vocabulary, hidden, rows, targets, wanted, *after)
        from pairscore.kernels.gather_triton import log_softmax_gather

        step = max(1, _CHUNK // vocabulary)
        logprob, masses = hidden.new_zeros(len(targets), dtype=torch.float32), []
        for number, chunk in enumerate(hidden.split(step)):
            # Finding a chunk's own edges would need a sync. The kernel gives the others 0.
            local_rows = rows - number * step
            part = log_softmax_gather(
                self.logits(chunk), local_rows, targets, wanted.subsets, *after
            )
            logprob += part.logprob
            if part.mass is not None:
                masses.append(part.mass)
        return Scores(logprob, torch.cat(masses) if masses else None)

    def fusing_pays(self, wanted: Wanted[Tensor]) -> bool:
        """Each kind of request compiles to a kernel of its own, and so is checked on its own."""
        kind = (wanted.subsets is not None, wanted.entropy, wanted.rank, wanted.top_k)
        if kind not in self._verdicts:
            try:
                self._verdicts[kind] = self._has_triton and self._check(kind, wanted)
            except torch.OutOfMemoryError:  # a smaller batch would not make the check smaller
                self._verdicts[kind] = False
            # The check made both forms of the weight. Whichever is needed is made again.
            vars(self).pop("_padded_weight" if self._verdicts[kind] else "_split_weight", None)
        return self._verdicts[kind]

    def _check(self, kind: tuple[object, ...], wanted: Wanted[Tensor]) -> bool:
        weight, random = self._weight, torch.Generator().manual_seed(0)
        n = 4095 if weight.is_cuda else 33
        hidden = torch.randn(n, weight.shape[1], generator=random).to(weight.device)
        rows = torch.arange(n, device=weight.device)
        if wanted.subsets is not None:
            subsets = torch.rand(2, len(weight), generator=random) < 0.5
            subsets[:, 0] = True
            wanted = replace(wanted, subsets=subsets.to(weight.device))
        case = (hidden, rows, rows * 7 % len(weight), wanted)
        form = (weight.shape, weight.dtype, self._unit is None, self._bias is None)
        return kernel_choice.is_right_and_faster(
            ("fused head", *form, self._scale, self._softcap, kind),
            lambda: _comparable(self.fused(*case), len(weight)),
            lambda: _comparable(self.chunked(*case), len(weight)),
            2e-4,
            weight.device,
        )


def _comparable(scores: Scores[Tensor], vocabulary: int) -> Tensor:
    """The results as one vector, on which the order of nearly tied words has little effect."""
    parts = [scores.logprob, scores.mass, scores.entropy, scores.top_logprobs]
    if scores.rank is not None:
        parts.append(scores.rank.float().mean() / vocabulary)
    if scores.top_ids is not None:
        parts.append(scores.top_ids.float().mean() / vocabulary / 10)
    return torch.cat([part.flatten() for part in parts if part is not None])
