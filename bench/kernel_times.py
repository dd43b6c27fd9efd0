"""Times each kernel against torch, at GPT-2's sizes. Needs neither a network nor polars."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.workloads import sample_pack
from pairscore.kernels import linear_int16
from pairscore.kernels.attention_reference import Scoring
from pairscore.kernels.linear import linear, pack
from pairscore.kernels.quantize import quantize
from pairscore.kernels.reference import log_softmax_gather
from pairscore.kernels.scores import ONLY_LOGPROBS
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.models.device import backend
from pairscore.models.head import LinearHead
from pairscore.models.kernel_choice import elapsed
from pairscore.models.output_cpu import CpuOutput
from pairscore.models.output_gpu import GpuOutput
from pairscore.models.parts.tree_attention import attend
from pairscore.timing.race import interleave

Forms = dict[str, Callable[[], Tensor]]


def _linear(x: Tensor) -> Forms:
    weight, bias = torch.randn(3072, 768) / 28, torch.randn(3072)
    forms: Forms = {
        "torch": functools.partial(functional.linear, x, weight, bias),
        "numba": functools.partial(linear, x, pack(weight, bias)),
    }
    if INSTRUCTIONS:
        layer = linear_int16.pack(weight, bias)
        forms["numba, int16"] = lambda: linear_int16.product(quantize(x), layer)
    return forms


def _head(x: Tensor) -> Forms:
    weight, rows = (torch.randn(50257, 768) / 28).to(x), torch.arange(len(x), device=x.device)
    head, case = LinearHead(weight), (x, rows, rows * 3, ONLY_LOGPROBS, 1.0, None)
    ours: dict[str, Any] = {}
    if isinstance(head.output, GpuOutput):
        ours |= {"triton rows": head.output.chunked, "triton fused": head.output.fused}
    elif not x.is_cuda:
        tiled = CpuOutput(pack(weight))
        ours["numba"] = tiled.scores
        if INSTRUCTIONS:
            ours["numba, int16"] = tiled.low_precision().scores
    forms: Forms = {"torch": lambda: log_softmax_gather(x @ weight.T, rows, rows * 3).logprob}
    return forms | {
        name: functools.partial(lambda run: run(*case).logprob, run) for name, run in ours.items()
    }


def _attention(x: Tensor) -> Forms:
    kernels = dict.fromkeys(["torch", backend(x.device)])
    packs = {name: sample_pack(len(x) // 100, x.device, name) for name in kernels}
    q, k, v = torch.randn(3, len(packs["torch"]), 12, 64).to(x)
    return {
        name: functools.partial(lambda one: attend(one, {}, q, k, v, Scoring(0.125)), one)
        for name, one in packs.items()
    }


def time_kernels(device: torch.device, dtype: torch.dtype, repeats: int) -> dict[str, Any]:
    torch.manual_seed(0)
    x = torch.randn(8192 if device.type == "cuda" else 768, 768).to(device, dtype)
    kernels = {"head": _head, "attention": _attention} | ({} if x.is_cuda else {"linear": _linear})
    results = []
    for kernel, build in kernels.items():
        forms = build(x)
        runs = {
            name: functools.partial(lambda f: (elapsed(f, device, 2), f()), form)
            for name, form in forms.items()
        }
        timings = interleave(runs, repeats)
        for name, (timing, found) in timings.items():
            gap = float((found.float() - timings["torch"][1].float()).abs().max())
            results.append(
                {"workload": kernel, "contender": name, **timing, "largest_difference": gap}
            )
    return {"rows": len(x), "dtype": str(dtype), "results": results}
