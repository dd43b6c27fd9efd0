"""Measures what each idea is worth, by adding one at a time on the `topic` workload."""

import contextlib
import functools
from typing import Any
from unittest import mock

import torch
import transformers

from bench import workloads
from bench.peers import Padded
from bench.throughput import CPU, as_table, by_length
from pairscore.kernels.reference import log_softmax_gather
from pairscore.settings import ModelSettings
from pairscore.timing import machine
from pairscore.timing.contenders import Ours
from pairscore.timing.figures import figures, largest_difference
from pairscore.timing.race import ContenderProcess, interleave


class _TorchHead:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, **after: Any) -> None:
        self.vocabulary, self.arithmetic = len(weight), "float32"
        self._layer, self._after = (weight, bias), after

    def __call__(self, hidden: torch.Tensor, *edges: Any) -> Any:
        return log_softmax_gather(
            torch.nn.functional.linear(hidden, *self._layer), *edges, **self._after
        )


def only_the_head(device: torch.device, part: str = "layers") -> bool:
    return part == "head"


def _hooked(settings: ModelSettings, fused_head: bool, packed_layers: bool) -> Ours:
    """Load pairscore on transformers' own modules, perhaps with torch's head and layers."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            mock.patch("pairscore.loaders.pretrained.decoder_model", return_value=None)
        )
        if not packed_layers:
            stack.enter_context(
                mock.patch("pairscore.models.kernel_choice.uses_tile", only_the_head)
            )
        if not fused_head:
            stack.enter_context(mock.patch("pairscore.models.readout.LinearHead", _TorchHead))
        return Ours(settings)


def ablate(model: str, share: float, repeats: int) -> dict[str, Any]:
    tokenizer, settings = (
        transformers.AutoTokenizer.from_pretrained(model),
        ModelSettings(model, device="cpu"),
    )
    rows = workloads.workload("topic", tokenizer, share)
    order, table = by_length(rows, tokenizer), as_table(rows)
    steps: dict[str, tuple[tuple[Any, ...], tuple[Any, ...]]] = {
        "padded batches": ((Padded, model), (rows, 8)),
        "+ length buckets": ((Padded, model), ([rows[i] for i in order], 8)),
        "+ prefix tree": ((_hooked, settings, False, False), (table,)),
        "+ fused head": ((_hooked, settings, True, False), (table,)),
        "+ packed layers": ((_hooked, settings, True, True), (table,)),
        "+ our decoder": ((Ours, settings), (table,)),
    }
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(ContenderProcess(*build))
            for name, (build, _) in steps.items()
        }
        runs = {
            name: functools.partial(processes[name].call, "score", *args)
            for name, (_, args) in steps.items()
        }
        timings, peak = interleave(runs, repeats), machine.peak_gflops(CPU, torch.float32)
        work, expected = (
            processes["+ our decoder"].call("work", table)[1],
            timings["padded batches"][1],
        )
        results = []
        for name, (timing, scores) in timings.items():
            right = [expected[i] for i in order] if "buckets" in name else expected
            gap = {"largest_difference": largest_difference(scores, right)}
            results.append(
                {"contender": name, **figures(processes[name], timing, work, peak), **gap}
            )
    return {"model": model, "share": share, "peak_gflops": peak, "work": work, "results": results}
