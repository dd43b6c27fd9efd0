"""Defines a weight that stays in its checkpoint until an operation needs its values.

A `Mapped` tensor has the shape, dtype and device that a loaded weight would have, so transformers
builds a model from it and runs that model as usual. Operations that only rearrange it, such as
fusing a layer's experts, give another `Mapped`. Any other operation reads it, for that one use.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
Rows = slice | Tensor  # along the first dimension
Fetch = Callable[[Tensor], Tensor]  # brings a piece of the checkpoint to the device
Read = Callable[[Rows, Fetch], Tensor]
EVERY_ROW = slice(None)
# Weights that one product reads at once: few enough that the allocator reuses their memory. An
# expanded weight takes more, as some formats expand all of it for each block.
_BLOCK, _EXPANDED_BLOCK = 2**20, 2**25


class Mapped(Tensor):
    """Stands for a weight that `read` gives in `stored_dtype`, from the tensors `files`."""

    read: Read
    files: tuple[Tensor, ...]
    stored_dtype: torch.dtype
    is_expanded: bool  # reading it computes, as for a quantized weight, and does not just copy
    cut_from: tuple["Mapped", slice] | None = None  # if it is some rows of an expanded weight
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, tensor: Tensor) -> "Mapped":
        """Wrap a tensor that is mapped from a file."""

        def read(rows: Rows, fetch: Fetch) -> Tensor:
            return fetch(tensor[rows])

        return cls.computed(tensor.shape, tensor.dtype, (tensor,), read, is_expanded=False)

    @classmethod
    def computed(
        cls,
        shape: Sequence[int],
        stored_dtype: torch.dtype,
        files: Sequence[Tensor],
        read: Read,
        dtype: torch.dtype | None = None,
        device: torch.device | str = "cpu",
        is_expanded: bool = True,
    ) -> "Mapped":
        """Make a weight that `read` computes, as by expanding a quantized one."""
        with torch.inference_mode(False):  # a view of an ordinary tensor must be an ordinary one
            weight = Tensor._make_wrapper_subclass(
                cls, tuple(shape), dtype=dtype or stored_dtype, device=torch.device(device)
            )
        weight = cast(Mapped, weight)
        weight.read, weight.files, weight.stored_dtype = read, tuple(files), stored_dtype
        weight.is_expanded = is_expanded
        return weight

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _RULES and (found := _RULES[func](*args, **kwargs)) is not NotImplemented:
            return found
        if (found := func.decompose(*args, **kwargs)) is not NotImplemented:
            return found
        if func._schema.is_mutable and isinstance(kwargs.get("out", args[0]), Mapped):
            raise NotImplementedError(f"{func} would change a weight that stays in its checkpoint")
        args, kwargs = tree_map_only(Mapped, loaded, (args, kwargs))
        return func(*args, **kwargs)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if value is not self:  # torch would take the new values, and `read` would ignore them
            raise NotImplementedError("a weight that stays in its checkpoint cannot be replaced")

    def float(self) -> Tensor:
        """Read the values. This is how a small weight, such as a router's, gets into memory."""
        return loaded(self).float().contiguous()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Copy into memory, since whoever copies a weight means to change it."""
        copy = loaded(self).clone()
        return nn.Parameter(copy, False) if isinstance(self, nn.Parameter) else copy

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Mapped({tuple(self.shape)}, {self.dtype}, {self.device})"


def stored(weight: Tensor, fetch: Fetch | None = None, rows: Rows = EVERY_ROW) -> Tensor:
    """Read a weight onto its device without widening it. On a CPU that seldom copies anything."""
    if not isinstance(weight, Mapped):
        return weight if rows is EVERY_ROW else weight[rows]
    return weight.read(rows, fetch or (lambda piece: piece.to(weight.device)))


def loaded(weight: Tensor, rows: Rows = EVERY_ROW) -> Tensor:
    """Read a weight in the dtype that it claims."""
    return stored(weight, rows=rows).to(weight.dtype)


def replace_weights(module: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
    """Apply `change` to the module's parameters. Those that are tied stay tied."""
    changed: dict[Tensor, nn.Parameter] = {}
    for part in module.modules():
        for name, weight in list(part.named_parameters(recurse=False, remove_duplicate=False)):
            if weight not in changed:
                changed[weight] = nn.Parameter(change(weight).detach(), requires_grad=False)
            setattr(part, name, changed[weight])


# The rules below read only the rows that are asked for wherever they can. That is what makes one
# expert of a fused layer, or a few words of an embedding, cheap.


def _like(x: Mapped, shape: Sequence[int], read: Read) -> Mapped:
    return Mapped.computed(shape, x.stored_dtype, x.files, read, x.dtype, x.device, x.is_expanded)


def _shape_of(x: Tensor) -> Tensor:
    return torch.empty(x.shape, device="meta")


def _rearranged(x: Mapped, change: Callable[[Tensor], Tensor], keeps_rows: bool) -> Mapped:
    def read(rows: Rows, fetch: Fetch) -> Tensor:
        if keeps_rows:
            return change(x.read(rows, fetch))
        return change(x.read(EVERY_ROW, fetch))[rows]

    return _like(x, change(_shape_of(x)).shape, read)


def _same(x: Mapped, **_: Any) -> Mapped:
    return _like(x, x.shape, x.read)


def _converted(x: Mapped, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    dtype = dtype or x.dtype
    if not dtype.is_floating_point:
        return NotImplemented
    # Widening loses nothing, so it is left to whoever uses the values.
    kept = x.stored_dtype if dtype.itemsize > x.stored_dtype.itemsize else dtype

    def read(rows: Rows, fetch: Fetch) -> Tensor:
        return x.read(rows, fetch).to(kept)

    return Mapped.computed(x.shape, kept, x.files, read, dtype, device or x.device, x.is_expanded)


def _view(x: Mapped, shape: Sequence[int]) -> Mapped:
    shape = _shape_of(x).view(shape).shape
    if shape[0] == len(x):
        return _rearranged(x, lambda t: t.reshape(len(t), *shape[1:]), True)
    return _rearranged(x, lambda t: t.reshape(shape), False)


def _transpose(x: Mapped, first: int = 0, second: int = -1) -> Mapped:
    keeps_rows = 0 not in (first % x.ndim, second % x.ndim)
    return _rearranged(x, lambda t: t.transpose(first, second), keeps_rows)


def _slice(x: Mapped, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Mapped:
    if dim % x.ndim:
        return _rearranged(x, lambda t: aten.slice(t, dim, start, end, step), True)
    kept = range(len(x))[start:end:step]

    def read(rows: Rows, fetch: Fetch) -> Tensor:
        if isinstance(rows, Tensor):
            return x.read(kept.start + step * rows, fetch)
        return x.read(slice(kept[rows].start, kept[rows].stop, kept[rows].step), fetch)

    part = _like(x, (len(kept), *x.shape[1:]), read)
    if x.is_expanded:
        part.cut_from = x, slice(start, end, step)
    return part


def _select(x: Mapped, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    one = _slice(x, dim, index, index + 1)
    if x.ndim == 1:
        with torch.inference_mode(False):
            return loaded(one).squeeze(0)
    return _rearranged(one, lambda t: t.squeeze(dim), dim % x.ndim > 0)


def _split(x: Mapped, sizes: Any, dim: int = 0) -> list[Mapped]:
    parts, start = [], 0
    for part in _shape_of(x).split(sizes, dim):
        parts.append(_slice(x, dim, start, start + part.shape[dim]))
        start += part.shape[dim]
    return parts


def _read_together(parts: Sequence[Mapped], fetch: Fetch) -> list[Tensor]:
    """Read weights. One that several are cut from, as head after head, is expanded only once."""
    cuts = [part.cut_from or (part, EVERY_ROW) for part in parts]
    wholes = {whole: whole.read(EVERY_ROW, fetch) for whole in dict(cuts)}
    return [wholes[whole][rows] for whole, rows in cuts]


def _joined(parts: Sequence[Any], dim: int, stacks: bool) -> Any:
    if not all(isinstance(part, Mapped) for part in parts):
        return NotImplemented
    join, first = torch.stack if stacks else torch.cat, parts[0]
    shape = list(first.shape)
    dim %= len(shape) + stacks
    if stacks:
        shape.insert(dim, len(parts))
    else:
        shape[dim] = sum(part.shape[dim] for part in parts)

    def read(rows: Rows, fetch: Fetch) -> Tensor:
        if dim:
            return join([part.read(rows, fetch) for part in parts], dim)
        if stacks:
            chosen = torch.arange(len(parts))[rows].tolist()
            return join([parts[number].read(EVERY_ROW, fetch) for number in chosen])
        return join(_read_together(parts, fetch))[rows]

    files = {id(file): file for part in parts for file in part.files}
    kinds = {part.stored_dtype for part in parts}
    stored_dtype = kinds.pop() if len(kinds) == 1 else torch.float32
    return Mapped.computed(
        shape,
        stored_dtype,
        [*files.values()],
        read,
        first.dtype,
        first.device,
        any(part.is_expanded for part in parts),
    )


def _look_up(table: Tensor, ids: Tensor, *_: Any) -> Tensor:
    return loaded(table, ids.flatten().cpu().long()).view(*ids.shape, *table.shape[1:])


def _row_blocks(weight: Tensor) -> list[slice]:
    block = _EXPANDED_BLOCK if getattr(weight, "is_expanded", False) else _BLOCK
    step = max(1, block // math.prod(weight.shape[1:]))
    return [slice(start, start + step) for start in range(0, len(weight), step)]


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    sums = torch.cat([loaded(x) @ loaded(weight, rows).T for rows in _row_blocks(weight)], -1)
    return sums if bias is None else sums + bias


def _equal(x: Tensor, y: Tensor) -> bool:
    blocks = (torch.equal(loaded(x, rows), loaded(y, rows)) for rows in _row_blocks(x))
    return x.shape == y.shape and all(blocks)


_RULES: dict[Any, Callable[..., Any]] = {
    aten.detach.default: _same,
    aten.alias.default: _same,
    aten._to_copy.default: _converted,
    aten.clone.default: _same,
    aten.view.default: _view,
    aten._unsafe_view.default: _view,
    aten.unsqueeze.default: lambda x, dim: _view(x, _shape_of(x).unsqueeze(dim).shape),
    aten.squeeze.dim: lambda x, dim: _view(x, _shape_of(x).squeeze(dim).shape),
    aten.expand.default: lambda x, shape, **_: _rearranged(x, lambda t: t.expand(shape), False),
    aten.t.default: _transpose,
    aten.transpose.int: _transpose,
    aten.permute.default: lambda x, dims: _rearranged(x, lambda t: t.permute(dims), dims[0] == 0),
    aten.slice.Tensor: _slice,
    aten.select.int: _select,
    aten.unbind.int: lambda x, dim=0: [_select(x, dim, n) for n in range(x.shape[dim])],
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split,
    aten.cat.default: lambda parts, dim=0: _joined(parts, dim, stacks=False),
    aten.stack.default: lambda parts, dim=0: _joined(parts, dim, stacks=True),
    aten.embedding.default: _look_up,
    aten.index_select.default: lambda x, dim, ids: NotImplemented if dim else _look_up(x, ids),
    aten.linear.default: _linear,
    aten.equal.default: _equal,
}
