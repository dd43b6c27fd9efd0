"""Each kernel against torch, at GPT-2's sizes. Needs neither a network nor polars."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pairscore.kernels import reference
from pairscore.kernels.attention_cpu import KeyValueStack
from pairscore.kernels.linear import linear, pack
from pairscore.kernels.scores import ONLY_LOGPROBS, Scores
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.models.attention import sample_blocks
from pairscore.models.head import LinearHead
from pairscore.models.kernel_choice import elapsed
from pairscore.models.output_gpu import GpuOutput
from pairscore.timing.race import interleave

Forms = dict[str, Callable[[], Tensor]]


def _linear(x: Tensor) -> Forms:
    weight, bias = torch.randn(3072, 768) / 28, torch.randn(3072)
    return {
        "torch": lambda: functional.gelu(functional.linear(x, weight, bias), approximate="tanh"),
        "numba": functools.partial(linear, x, pack(weight, bias), "gelu_tanh"),
    }


def _head(x: Tensor) -> Forms:
    weight, rows = (torch.randn(50257, 768) / 28).to(x), torch.arange(len(x), device=x.device)
    head, case = LinearHead(weight), (x, rows, rows * 3, ONLY_LOGPROBS)
    ours: dict[str, Callable[..., Scores[Tensor]]]
    if isinstance(head.output, GpuOutput):
        ours = {"triton rows": head.output.chunked, "triton fused": head.output.fused}
    else:
        ours = {"numba": head} | ({"numba, int16": head.low_precision()} if INSTRUCTIONS else {})
    forms: Forms = {
        "torch": lambda: reference.log_softmax_gather(x @ weight.T, rows, rows * 3).logprob
    }
    return forms | {
        name: functools.partial(lambda run: run(*case).logprob, run) for name, run in ours.items()
    }


def _attention(x: Tensor) -> Forms:
    blocks = sample_blocks(len(x) // 100, x.device)
    q, k, v = torch.randn(3, len(blocks.depth), 12, 64).to(x)
    forms: Forms = {"torch": lambda: reference.tree_attention(q, k, v, blocks, 0.125)}
    if x.is_cuda:
        from pairscore.kernels.attention_triton import tree_attention

        return forms | {"triton": lambda: tree_attention(q, k, v, blocks, 0.125)}
    stack, depth = KeyValueStack(12, 64, 86), blocks.depth.numpy()
    return forms | {"numba": lambda: stack.attend((q, k, v), depth, np.ones(len(q), bool), 0.125)}


def time_kernels(device: torch.device, dtype: torch.dtype, repeats: int) -> dict[str, Any]:
    torch.manual_seed(0)
    x = torch.randn(8192 if device.type == "cuda" else 768, 768).to(device, dtype)
    kernels = {"head": _head, "attention": _attention} | (
        {} if x.is_cuda else {"linear + GELU": _linear}
    )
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
