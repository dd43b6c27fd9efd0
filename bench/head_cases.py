"""The specialisations of the head's Triton kernels that `compile_triton` compiles."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pairscore.kernels import gather_triton, head_triton


class Case(NamedTuple):
    name: str
    kernel: Any
    types: dict[str, str]  # of the arguments that are neither constants nor int32
    launch: dict[str, Any]  # constants, None for a pointer that is not used, and Triton's options


_OPTIONAL = {
    "bias": {"bias": "*fp32"},
    "subsets": {"members": "*u8", "masses": "*fp32"},
    "entropy": {"means": "*fp32"},
    "rank": {"bounds": "*i32", "larger": "*i32"},
    "top": {"top_logits": "*fp32", "top_ids": "*i32"},
}


def _sums(arch: int, dtype: str, size: int, *wanted: str) -> Case:
    types = {"hidden": dtype, "weight": dtype, "targets": "*i64"}
    types |= dict.fromkeys(["factors", "sums", "picked"], "*fp32")
    launch: dict[str, Any] = {"VOCABULARY": 50_257, "SIZE": size, "SPLIT": head_triton.SPLIT}
    launch |= {"CAP": 30.0 if "cap" in wanted else 0.0, "TOP": 16 if "top" in wanted else 0}
    for feature, pointers in _OPTIONAL.items():
        if feature in wanted:
            types |= pointers
        else:
            launch |= dict.fromkeys(pointers)
    name = " ".join(["head", dtype[1:], str(size), *wanted])
    return Case(
        name,
        head_triton.sums_kernel,
        types,
        launch | head_triton.launch(not wanted, hopper=arch == 90),
    )


def head_cases(arch: int) -> Iterator[Case]:
    types = dict.fromkeys(["logits", "logprob", "mass"], "*fp32")
    types |= {"bounds": "*i32", "targets": "*i64", "members": "*u8", "scale": "fp32", "cap": "fp32"}
    yield Case(
        "gather", gather_triton.gather_kernel, types, {"SUBSETS": True, **gather_triton.LAUNCH}
    )

    types = dict.fromkeys(["factors", "bias", "picked"], "*fp32")
    types |= {"hidden": "*fp16", "weight": "*fp16", "rows": "*i64", "targets": "*i64"}
    launch = {"SIZE": 768, "CAP": 30.0, **head_triton.EDGE_LAUNCH}
    yield Case("head edges", head_triton.edges_kernel, types, launch)

    yield _sums(arch, "*fp16", 768)
    yield _sums(arch, "*bf16", 2048)
    yield _sums(arch, "*fp16", 3 * 768)  # float32, split
    yield _sums(arch, "*bf16", 2304, "cap")
    yield _sums(arch, "*fp16", 768, "bias", "subsets")
    yield _sums(arch, "*fp16", 768, "entropy", "rank")
    yield _sums(arch, "*fp16", 768, "top")
