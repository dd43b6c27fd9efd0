"""Presents a quantized checkpoint as a plain one, whose weights are expanded when they are read.

Each format's own library does the expanding. Activations are never quantized, so a score does not
depend on its batch.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pairscore.errors import PairscoreError
from pairscore.models.streaming_tensor import EVERY_ROW, Fetch, Mapped, Rows

Tensors = dict[str, Tensor]
FORMATS = "FP8, MXFP4, compressed-tensors, bitsandbytes and GGUF"
_COMPRESSED_FORMATS = {
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized"),
}


def unread(what: str) -> PairscoreError:
    return PairscoreError(
        f"the weights are quantized with {what}, which pairscore does not read. It reads "
        f"{FORMATS}; or score the unquantized model, which need not fit in memory"
    )


def library(name: str) -> Any:
    """Import a format's library, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise PairscoreError(
            f"these weights need the package {error.name}: pip install '.[quantized]'"
        ) from None


def format_of(settings: dict[str, Any]) -> str:
    """Name the format of a `quantization_config`, or refuse it. No weight is needed for that."""
    method = settings.get("quant_method")
    if settings.get("load_in_4bit"):  # the oldest of these name no method
        return f"bitsandbytes {settings.get('bnb_4bit_quant_type', 'fp4')}"
    if settings.get("load_in_8bit"):
        return "bitsandbytes int8"
    if method == "compressed-tensors":
        if settings.get("transform_config"):
            raise unread("compressed-tensors' transforms")
        if (sparse := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
            raise unread(f"compressed-tensors' {sparse}")
        groups = (settings.get("config_groups") or {}).values()
        kinds = {str(group.get("format") or settings.get("format")) for group in groups}
        if other := kinds - _COMPRESSED_FORMATS:
            raise unread(f"compressed-tensors' format {other.pop()}")
        return " ".join(["compressed-tensors", *sorted(kinds)])
    if method in ("fp8", "mxfp4"):
        return str(method)
    raise unread(str(method or "an unnamed method"))


def expand(tensors: Tensors, settings: dict[str, Any], has_conv1d: bool) -> None:
    """Replace each quantized weight and its scales in `tensors` by one `Mapped` weight."""
    kind = format_of(settings)
    if kind == "fp8":
        _fp8(tensors, settings.get("weight_block_size"))
    elif kind == "mxfp4":
        _mxfp4(tensors)
    elif kind.startswith("bitsandbytes"):
        _bitsandbytes(tensors, has_conv1d)
    else:
        _compressed_tensors(tensors, settings)


def refuse_leftovers(tensors: Tensors) -> None:
    """Refuse quantized weights that no format claimed. transformers would drop their scales."""
    for name, tensor in tensors.items():
        is_float = tensor.is_floating_point()
        if tensor.element_size() == 1 if is_float else name.endswith(("weight", "_packed")):
            raise unread(f"a method that stores {name} in {tensor.dtype}")


def expanded(
    shape: Sequence[int],
    dtype: torch.dtype,
    parts: Sequence[Tensor],
    routine: Callable[..., Tensor],
    by_rows: bool = False,
) -> Mapped:
    """Stand for `routine(*parts)`. With `by_rows`, a row of it needs only that row of each part."""

    def read(rows: Rows, fetch: Fetch) -> Tensor:
        first, then = (rows, EVERY_ROW) if by_rows else (..., rows)
        return routine(*(fetch(part[first]) for part in parts))[then].to(dtype)

    return Mapped.computed(shape, dtype, parts, read)


def _fp8(tensors: Tensors, block: Sequence[int] | None) -> None:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    def routine(weight: Tensor, scales: Tensor) -> Tensor:
        rows, columns = weight.shape[-2:]
        if block and scales.ndim > 1:  # the routine takes whole blocks only
            padding = (0, -columns % block[1], 0, -rows % block[0])
            weight = functional.pad(weight.view(torch.uint8), padding).view(weight.dtype)
        scales = scales.float() if scales.is_floating_point() else scales
        return Fp8Dequantize(None)._dequantize_one(weight, scales)[..., :rows, :columns]

    for name, weight in list(tensors.items()):
        key = next((k for k in (f"{name}_scale_inv", f"{name}_scale") if k in tensors), None)
        if key and weight.is_floating_point():
            scales = tensors.pop(key)
            by_expert = weight.ndim == scales.ndim == 3
            parts = (weight, scales)
            tensors[name] = expanded(weight.shape, torch.float32, parts, routine, by_expert)


def _mxfp4(tensors: Tensors) -> None:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors as routine

    for name in [key.removesuffix("_blocks") for key in tensors if key.endswith("_blocks")]:
        parts = tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales")
        experts, outputs, groups, pairs = parts[0].shape
        shape = (experts, 2 * groups * pairs, outputs)
        tensors[name] = expanded(shape, torch.bfloat16, parts, routine, by_rows=True)


def _take(tensors: Tensors, prefix: str) -> Tensors:
    """Remove the tensors whose names begin with `prefix`, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def _bitsandbytes(tensors: Tensors, has_conv1d: bool) -> None:
    routines = library("bitsandbytes.functional")

    def four_bits(packed: Tensor, statistics: Tensors) -> Mapped:
        def state(device: torch.device) -> Any:
            return routines.QuantState.from_dict(dict(statistics), device)

        host = state(torch.device("cpu"))
        return expanded(
            host.shape, host.dtype, [packed], lambda x: routines.dequantize_4bit(x, state(x.device))
        )

    for name in [key for key in tensors if key.endswith(".weight")]:
        owner = name.removesuffix("weight")
        if f"{owner}SCB" in tensors:
            if int(tensors.pop(f"{owner}weight_format", 0)):
                raise unread("bitsandbytes' layout for one kind of GPU")
            parts, routine = (
                (tensors[name], tensors.pop(f"{owner}SCB")),
                routines.int8_vectorwise_dequant,
            )
            weight = expanded(parts[0].shape, torch.float32, parts, routine, by_rows=True)
        elif f"{name}.absmax" in tensors:
            weight = four_bits(tensors[name], _take(tensors, f"{name}."))
        else:
            continue
        # GPT-2's linear layer, Conv1D, is stored transposed, but was quantized as a plain one.
        tensors[name] = weight.T if has_conv1d and owner != "lm_head." else weight


def _compressed_tensors(tensors: Tensors, settings: dict[str, Any]) -> None:
    package = library("compressed_tensors")
    from compressed_tensors.utils.match import match_name

    config = package.QuantizationConfig.model_validate(settings)
    schemes = [scheme for scheme in config.config_groups.values() if scheme.weights]

    def scheme_of(owner: str) -> Any:
        """Find the scheme that names the module, or else the one for a class of modules."""
        named = [s for s in schemes if any(match_name(owner, target) for target in s.targets)]
        kind = "Embedding" if "embed" in owner else "Linear"
        found = named or [scheme for scheme in schemes if kind in scheme.targets]
        if len(found) != 1:
            raise unread(f"{len(found)} schemes of compressed-tensors for {owner}")
        return found[0]

    def weight_of(owner: str) -> Mapped:
        scheme, parts = scheme_of(owner), _take(tensors, f"{owner}.weight")
        parts = {f"weight{ending}": part for ending, part in parts.items()}
        compressor = package.BaseCompressor.get_value_from_registry(scheme.format or config.format)
        if "weight_g_idx" in set(parts) - set(compressor.compression_param_names(scheme)):
            raise unread("compressed-tensors' reordered groups (actorder: group)")
        shape: Sequence[int]
        if "weight_shape" in parts:
            shape = parts["weight_shape"].tolist()
        elif "weight" in parts:
            shape = parts["weight"].shape
        else:  # two 4-bit floats in each byte
            shape = (len(parts["weight_packed"]), 2 * parts["weight_packed"].shape[1])

        def routine(*values: Tensor) -> Any:
            return compressor.decompress(dict(zip(parts, values, strict=True)), scheme)["weight"]

        return expanded(shape, torch.float32, [*parts.values()], routine)

    for owner in [k.removesuffix(".weight_scale") for k in tensors if k.endswith(".weight_scale")]:
        tensors[f"{owner}.weight"] = weight_of(owner)
