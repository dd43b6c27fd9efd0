"""Runs the output layer in Triton: as the fused head where it proves itself, else in chunks."""

import functools
import logging
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from pairscore.kernels.scores import Scores, Wanted
from pairscore.models import kernel_choice, split
from pairscore.models.output_torch import TorchOutput

log = logging.getLogger("pairscore")
_CHUNK = 2**27  # float32 logits held at once where the head is not fused


class GpuOutput(TorchOutput):
    """Falls back on torch alone if the kernels fail. The fused head splits a float32 weight."""

    _kernels_run = True

    @staticmethod
    def keeps_16_bits(device: torch.device, dtype: torch.dtype) -> bool:
        return dtype.itemsize == 2

    def low_precision(self) -> Self:
        twin = super().low_precision()
        for name in ("_split_weight", "_verdicts"):
            vars(twin).pop(name, None)
        return twin

    @functools.cached_property
    def _split_weight(self) -> tuple[Tensor, float]:
        return split.float16_weight(self.weight, split=True)

    @functools.cached_property
    def _verdicts(self) -> dict[tuple[object, ...], bool]:
        return {}

    def scores(
        self,
        hidden: Tensor,
        rows: Tensor,
        targets: Tensor,
        wanted: Wanted[Tensor],
        scale: float,
        softcap: float | None,
    ) -> Scores[Tensor]:
        case = (hidden, rows, targets, wanted, scale, softcap)
        if self._kernels_run:
            try:
                run = self.fused if self.fusing_pays(wanted, scale, softcap) else self.chunked
                return run(*case)
            except torch.OutOfMemoryError:
                raise  # a smaller batch may fit
            except Exception as error:  # a compiler or launch failure, of any of Triton's types
                kind = type(error).__name__
                log.warning("The head's kernels do not run here (%s), so torch's do.", kind)
                self._kernels_run = False
                vars(self).pop("_split_weight", None)
        return super().scores(*case)

    def fused(
        self,
        hidden: Tensor,
        rows: Tensor,
        targets: Tensor,
        wanted: Wanted[Tensor],
        scale: float,
        softcap: float | None,
    ) -> Scores[Tensor]:
        from pairscore.kernels.head_triton import Operands, fused_head

        scales: Tensor | None
        if self.weight.dtype == torch.float32:
            weight, weight_scale = self._split_weight
            states, scales = split.float16_rows(hidden, split=True)
            states, scales = states[:, : weight.shape[1]].contiguous(), scales * weight_scale
        else:
            weight, (states, scales) = self.weight[: self.vocabulary], self.rows(hidden)
        if scales is None:
            scales = hidden.new_ones(len(hidden), dtype=torch.float32)
        bias = None if self.bias is None else self.bias * scale
        operands = Operands(states, weight, scales * scale, bias, softcap)
        return fused_head(operands, rows, targets, wanted)

    def chunked(
        self,
        hidden: Tensor,
        rows: Tensor,
        targets: Tensor,
        wanted: Wanted[Tensor],
        scale: float,
        softcap: float | None,
    ) -> Scores[Tensor]:
        """Run cuBLAS's product on a chunk of rows at a time, and then a kernel for each row."""
        if wanted.any_predictor:
            return super().scores(hidden, rows, targets, wanted, scale, softcap)
        from pairscore.kernels.gather_triton import log_softmax_gather

        step = max(1, _CHUNK // self.vocabulary)
        logprob, masses = hidden.new_zeros(len(targets), dtype=torch.float32), []
        for number, chunk in enumerate(hidden.split(step)):
            # Finding a chunk's own edges would need a sync. The kernel gives the others 0.
            local_rows = rows - number * step
            part = log_softmax_gather(
                self.logits(chunk), local_rows, targets, wanted.subsets, scale, softcap
            )
            logprob += part.logprob
            if part.mass is not None:
                masses.append(part.mass)
        return Scores(logprob, torch.cat(masses) if masses else None)

    def fusing_pays(self, wanted: Wanted[Tensor], scale: float, softcap: float | None) -> bool:
        """Check and time the fused head, once for each kind of request: each has its own kernel."""
        kind = (wanted.subsets is not None, wanted.entropy, wanted.rank, wanted.top_k, softcap)
        if kind not in self._verdicts:
            try:
                self._verdicts[kind] = self._check(kind, wanted, scale, softcap)
            except torch.OutOfMemoryError:  # a smaller batch would not make the check smaller
                self._verdicts[kind] = False
            if not any(self._verdicts.values()):
                vars(self).pop("_split_weight", None)
        return self._verdicts[kind]

    def _check(
        self, kind: tuple[object, ...], wanted: Wanted[Tensor], scale: float, softcap: float | None
    ) -> bool:
        weight, vocabulary, random = self.weight, self.vocabulary, torch.Generator().manual_seed(0)
        n = kernel_choice.trial_rows(weight.device)
        hidden = torch.randn(n, weight.shape[1], generator=random).to(weight.device)
        rows = torch.arange(n, device=weight.device)
        if wanted.subsets is not None:
            subsets = torch.rand(2, vocabulary, generator=random) < 0.5
            subsets[:, 0] = True
            wanted = replace(wanted, subsets=subsets.to(weight.device))
        # A low temperature would magnify the rounding of both, and fail a kernel that is right.
        case = (hidden, rows, rows * 7 % vocabulary, wanted, min(scale, 1.0), softcap)
        form = (vocabulary, weight.shape[1], weight.dtype, self.weight_scale is None)
        return kernel_choice.is_right_and_faster(
            ("fused head", *form, self.bias is None, kind),
            lambda: _comparable(self.fused(*case), vocabulary),
            lambda: _comparable(self.chunked(*case), vocabulary),
            2e-4,
            weight.device,
        )


def _comparable(scores: Scores[Tensor], vocabulary: int) -> Tensor:
    """Join the results in one vector, on which the order of nearly tied words has little effect."""
    parts = [scores.logprob, scores.mass, scores.entropy, scores.top_logprobs]
    if scores.rank is not None:
        parts.append(scores.rank.float().mean() / vocabulary)
    if scores.top_ids is not None:
        parts.append(scores.top_ids.float().mean() / vocabulary / 10)
    return torch.cat([part.flatten() for part in parts if part is not None])
