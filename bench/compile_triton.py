"""Without a GPU, compile every Triton kernel for A100 and H100, and fail if one spills registers.

The real launchers are called on CPU tensors. Each launch is recorded in place of being run.
"""

import functools
import itertools
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from bench.workloads import sample_pack
from pairscore.kernels import attention_triton, head_triton, recurrence_triton, rows_triton
from pairscore.kernels.attention_reference import Scoring
from pairscore.kernels.recurrence_reference import Inputs, Runs
from pairscore.kernels.rows_triton import Format
from pairscore.kernels.scores import Wanted
from pairscore.models.output_gpu import GpuOutput

_SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}  # the most that a block may have
_ROWS = 35
# The dtype of a product's results, and the form of its operands.
_ARITHMETICS = {
    "float16": (torch.float16, Format(torch.float16)),
    "bfloat16": (torch.bfloat16, Format(torch.bfloat16)),
    "split": (torch.float32, Format(torch.float16, split=True)),
    "float32": (torch.float32, Format(torch.float32)),
}


@dataclass(frozen=True)
class Shape:
    width: int
    ffn: int
    heads: int
    kv_heads: int
    size: int
    activation: str = "silu"
    gated: bool = True
    rotated: int = 0  # terms of a head
    head_norm: int = 0  # terms under one norm of the queries
    window: int | None = None
    softcap: float | None = None


# Between them, these take every branch of the decoder's kernels.
_SHAPES = {
    "GPT-2": Shape(768, 3072, 12, 12, 64, "gelu_tanh", gated=False),
    "pythia-2.8b": Shape(2560, 10240, 32, 32, 80, "gelu", gated=False, rotated=20),
    "OPT-1.3b": Shape(2048, 8192, 32, 32, 64, "relu", gated=False),
    "Mistral-7B": Shape(4096, 14336, 32, 8, 128, rotated=128, window=4096),
    "Qwen3-8B": Shape(4096, 12288, 32, 8, 128, rotated=128, head_norm=128),
    "OLMo-2-1B": Shape(2048, 8192, 16, 16, 128, rotated=128, head_norm=2048),
    "Gemma-2-2b": Shape(2304, 9216, 8, 4, 256, "gelu_tanh", rotated=256, window=4096, softcap=50.0),
}
# Heads, heads of keys, their size, the size of values, and the scoring.
_ATTENTIONS = {
    "gpt-oss": (64, 8, 64, 64, Scoring(0.125, 128, sinks=torch.ones(64))),
    "BLOOM": (16, 16, 128, 128, Scoring(0.125, slopes=torch.ones(16))),
    "DeepSeek-V3": (16, 16, 192, 128, Scoring(0.125)),
    "Gemma-3": (8, 4, 256, 256, Scoring(0.125, 1024)),
}
# Heads of keys, heads, the size of keys and of values, and whether it is the delta rule.
_RECURRENCES = {"Qwen3.5": (16, 32, 128, 128, True), "Granite-4": (1, 48, 128, 64, False)}
_VOCABULARY = 50_257  # GPT-2's
_SUBSETS = Wanted(torch.ones(2, _VOCABULARY, dtype=torch.bool))
_REQUESTS: dict[str, Wanted[torch.Tensor]] = {
    "plain": Wanted(),
    "soft cap": Wanted(),
    "subsets": _SUBSETS,
    "predictors": Wanted(entropy=True, rank=True),
    "top 16": Wanted(top_k=16),
    "chunks": _SUBSETS,
}


class Launch(NamedTuple):
    kernel: Any
    arguments: dict[str, Any]
    options: dict[str, Any]


class Usage(NamedTuple):
    registers: int
    spilled: int  # bytes, as is the next
    shared: int


def _launch_layer(shape: Shape, dtype: torch.dtype, form: Format) -> None:
    stream, gain = torch.zeros(_ROWS, shape.width), torch.ones(shape.width)
    rows_triton.add_norm(stream, stream.to(dtype), gain, None if shape.gated else gain, 1e-5, form)
    sums = torch.zeros(_ROWS, shape.ffn * (2 if shape.gated else 1), dtype=dtype)
    rows_triton.activation(sums, shape.activation, shape.gated, form)
    blocks = sample_pack(1, stream.device, "triton").blocks
    counts = [shape.heads, shape.kv_heads, shape.kv_heads]
    qkv = torch.zeros(len(blocks.depth), sum(counts), shape.size, dtype=dtype)
    if shape.rotated:
        cos = torch.ones(_ROWS, shape.rotated // 2)
        norm = torch.ones(shape.head_norm) if shape.head_norm else None
        rows_triton.rotate(
            qkv.flatten(1), blocks.depth, (cos, cos), shape.heads, shape.kv_heads, norm, norm, 1e-6
        )
    q, k, v = qkv.split(counts, 1)
    attention_triton.tree_attention(q, k, v, blocks, Scoring(0.125, shape.window, shape.softcap))


def _launch_attention(name: str, dtype: torch.dtype) -> None:
    heads, kv_heads, size, value_size, scoring = _ATTENTIONS[name]
    blocks = sample_pack(1, torch.device("cpu"), "triton").blocks
    shapes = [(heads, size), (kv_heads, size), (kv_heads, value_size)]
    q, k, v = (torch.zeros(len(blocks.depth), *shape, dtype=dtype) for shape in shapes)
    attention_triton.tree_attention(q, k, v, blocks, scoring)


def _launch_recurrence(name: str, dtype: torch.dtype) -> None:
    key_heads, heads, size, value_size, corrects = _RECURRENCES[name]
    keys = torch.zeros(_ROWS, key_heads, size, dtype=dtype)
    values, rates = torch.zeros(_ROWS, heads, value_size, dtype=dtype), torch.zeros(_ROWS, heads)
    states, zeros = torch.zeros(1, heads, size, value_size), torch.zeros(4, dtype=torch.int32)
    runs = Runs(zeros[:, None], zeros, zeros, zeros, zeros)
    recurrence_triton.recur(Inputs(keys, keys, values, rates, rates), corrects, states, [runs])


def _launch_head(dtype: torch.dtype, request: str) -> None:
    shape = (128_256, 2048) if dtype == torch.bfloat16 else (_VOCABULARY, 768)  # Llama's, GPT-2's
    weight = torch.full(shape, 1 / 3, dtype=dtype)
    bias = torch.ones(_VOCABULARY) if request == "subsets" else None
    output, rows = GpuOutput(weight, bias, dtype, centre=False), torch.arange(_ROWS)
    run = output.chunked if request == "chunks" else output.fused
    run(
        weight[:_ROWS], rows, rows, _REQUESTS[request], 1.0, 30.0 if request == "soft cap" else None
    )


def _recorded(work: Callable[[], None], arch: int) -> list[Launch]:
    launches: list[Launch] = []

    def record(kernel: Any, *args: Any, grid: Any, warmup: bool, **named: Any) -> None:
        given = dict(zip(kernel.arg_names, args, strict=False)) | named
        arguments = {name: given.pop(name) for name in kernel.arg_names}
        launches.append(Launch(kernel, arguments, options=given))

    head_tiles = head_triton.launch
    with (
        mock.patch.object(head_triton, "launch", lambda plain, _: head_tiles(plain, arch == 90)),
        mock.patch.object(JITFunction, "run", record),
        mock.patch.object(attention_triton, "capability", return_value=arch),
    ):
        work()
    return launches


def _cases() -> Iterator[tuple[str, str, Callable[[], None]]]:
    for arithmetic, (dtype, form) in _ARITHMETICS.items():
        # The other two formats differ little from these.
        for model in _SHAPES if arithmetic in ("bfloat16", "split") else ["GPT-2"]:
            yield model, arithmetic, functools.partial(_launch_layer, _SHAPES[model], dtype, form)
        if arithmetic in ("bfloat16", "split"):
            for model in _ATTENTIONS:
                yield model, arithmetic, functools.partial(_launch_attention, model, dtype)
            for model in _RECURRENCES:
                yield model, arithmetic, functools.partial(_launch_recurrence, model, dtype)
        if arithmetic != "float32":  # a float32 head is always split
            for request in _REQUESTS if arithmetic == "float16" else ["plain"]:
                yield request, arithmetic, functools.partial(_launch_head, dtype, request)


def _source(launch: Launch) -> ASTSource:
    """Specialise the kernel on its arguments as a real launch would be."""
    signature, constants, aligned = {}, {}, {}
    for place, parameter in enumerate(launch.kernel.params):
        value = launch.arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
            continue
        signature[parameter.name] = mangle_type(value)
        number = value.data_ptr() if isinstance(value, torch.Tensor) else value
        if isinstance(number, int) and number % 16 == 0 and not parameter.do_not_specialize:
            aligned[place,] = [["tt.divisibility", 16]]
    return ASTSource(launch.kernel, signature, constants, aligned)


def _compile(launch: Launch, arch: int) -> Usage:
    built = triton.compile(_source(launch), GPUTarget("cuda", arch, 32), launch.options)
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder) / "kernel.cubin").write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", str(cubin)]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, spilled = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
    return Usage(int(registers), int(spilled), built.metadata.shared)


def main() -> None:
    line = "{:19}{:13}{:10}{:7}{:>10}{:>11}{:>10}".format
    print(line("kernel", "case", "format", "target", "registers", "spilled B", "shared B"))
    seen, faults = set(), []
    for (model, arithmetic, work), arch in itertools.product(_cases(), _SHARED_BYTES):
        for launch in _recorded(work, arch):
            if (built := (_source(launch).hash(), arch)) in seen:
                continue
            seen.add(built)
            usage, case = _compile(launch, arch), (launch.kernel.__name__, model, arithmetic)
            print(line(*case, f"sm_{arch}", *usage), flush=True)
            if usage.spilled or usage.shared > _SHARED_BYTES[arch]:
                faults.append(f"{' '.join(case)} on sm_{arch}")
    if faults:
        raise SystemExit(f"These spill registers or exceed shared memory: {', '.join(faults)}")


if __name__ == "__main__":
    main()
