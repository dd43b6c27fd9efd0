"""Without a GPU, compile every Triton kernel for A100 and H100, and report registers and spills."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pairscore.kernels import attention_triton, gather_triton, head_triton

_TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.float16: "*fp16"}
_FIXED = {
    **dict.fromkeys(["logits", "bias", "sums", "totals", "logprob", "mass"], "*fp32"),
    **dict.fromkeys(["bounds", "depth", "end", "above"], "*i32"),
    **dict.fromkeys(["rows", "targets"], "*i64"),
    **dict.fromkeys(["scale", "cap"], "fp32"),
    "members": "*u8",
}
_OF_THE_MODEL = ("hidden", "weight", "q", "k", "v", "out")
_SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}  # the most that a block may have


def _cases() -> Iterator[tuple[str, Any, torch.dtype, dict[str, int]]]:
    yield (
        "gather",
        gather_triton.gather_kernel,
        torch.float32,
        {"SUBSETS": True, **gather_triton.LAUNCH},
    )
    for dtype in _TYPES:
        fused = {
            "SIZE": 768,
            "SPLIT": head_triton.SPLIT,
            "SUBSETS": True,
            **head_triton.launch(dtype),
        }
        yield "head sums", head_triton.sums_kernel, dtype, fused
        yield (
            "head edges",
            head_triton.edges_kernel,
            dtype,
            {"SIZE": 768, **head_triton.EDGE_LAUNCH},
        )
        for size in (64, 128):
            yield (
                f"attention {size}",
                attention_triton.attention_kernel,
                dtype,
                attention_triton.launch(dtype, size),
            )


def _compile(
    kernel: Any, dtype: torch.dtype, launch: dict[str, int], arch: int
) -> tuple[int, int, int]:
    constants = {name: value for name, value in launch.items() if name.isupper()}
    kinds = (
        _FIXED | dict.fromkeys(_OF_THE_MODEL, _TYPES[dtype]) | dict.fromkeys(constants, "constexpr")
    )
    signature = {name: kinds.get(name, "i32") for name in kernel.arg_names}
    # torch aligns its tensors, and a launch specialises on that.
    aligned = {
        (i,): [["tt.divisibility", 16]]
        for i, kind in enumerate(signature.values())
        if kind[0] == "*"
    }
    options = {name: value for name, value in launch.items() if name.islower()}
    built = triton.compile(
        ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", arch, 32), options
    )
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder) / "kernel.cubin").write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", str(cubin)]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, spilled = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
    return int(registers), int(spilled), built.metadata.shared


def main() -> None:
    print(
        f"{'kernel':15}{'dtype':10}{'target':8}{'registers':>10}{'spilled B':>11}{'shared B':>10}"
    )
    for name, kernel, dtype, launch in _cases():
        for arch, limit in _SHARED_BYTES.items():
            registers, spilled, shared = _compile(kernel, dtype, launch, arch)
            print(
                f"{name:15}{str(dtype)[6:]:10}{f'sm_{arch}':8}{registers:10}{spilled:11}{shared:10}"
            )
            if shared > limit:
                raise SystemExit(f"{name} needs more shared memory than sm_{arch} has")


if __name__ == "__main__":
    main()
