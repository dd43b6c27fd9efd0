"""Runs the CUDA branches without a GPU, on tensors that say `cuda:1` and hold CPU data.

As on a real card, it is an error to mix devices, to give Triton a CPU pointer, to launch on another
device than the current one, or to ask cuBLAS for what the card lacks. Kernels are interpreted.
"""

import contextlib
import ctypes
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_map

from pairscore.models.streaming_tensor import Mapped

aten = torch.ops.aten
card = SimpleNamespace(current=0, capability=(9, 0), launches=[])


class Misuse(BaseException):
    """Is no `Exception`, since the product would catch that and fall back."""


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, device):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=device, **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, dict(kwargs or {}))

    def __repr__(self):
        return f"OnCard({self.host})"

    def tolist(self):
        return self.host.tolist()

    def new_tensor(self, data):
        return torch.tensor(data, dtype=self.dtype).to(self.device)

    def __getitem__(self, index):
        """Convert lists and arrays here, as torch would do that out of this class's sight."""
        parts = index if isinstance(index, tuple) else (index,)
        parts = (torch.as_tensor(p) if isinstance(p, list | np.ndarray) else p for p in parts)
        return super().__getitem__(tuple(parts))


def _product_in_float32(operation, args, kwargs):
    """Stand in for cuBLAS's 16-bit product with a float32 result, which CPUs lack."""
    *start, left, right = (value for value in args if isinstance(value, torch.Tensor))
    if left.dtype != right.dtype or left.dtype.itemsize != 2:
        raise Misuse(f"{operation} of {left.dtype} and {right.dtype}")
    if left.dtype == torch.bfloat16 and card.capability < (8, 0):
        raise Misuse("bfloat16 with a float32 result needs compute capability 8.0")
    kwargs.pop("out_dtype", None)
    return operation.overloadpacket(*start, left.float(), right.float(), **kwargs)


def _dispatch(operation, args, kwargs):
    tensors = [one for one in tree_flatten((args, kwargs))[0] if isinstance(one, torch.Tensor)]
    on_card = {id(one.host): one for one in tensors if isinstance(one, OnCard)}
    devices = {one.device for one in on_card.values()}
    asked = kwargs.get("device")
    to_card = asked is not None and asked.type == "cuda"
    if not devices and not to_card:
        return operation(*args, **kwargs)

    kind = operation.overloadpacket
    indexes = kind in (aten.index, aten.index_put_) and isinstance(args[0], OnCard)
    mixes = devices and any(not isinstance(one, OnCard) and one.ndim for one in tensors)
    if len(devices) > 1 or (mixes and kind is not aten.copy_ and not indexes):
        raise Misuse(f"{operation} mixes devices")
    if to_card:
        device = torch.device("cuda", card.current if asked.index is None else asked.index)
        kwargs["device"] = torch.device("cpu")
    elif asked is not None or (kind is aten.copy_ and not isinstance(args[0], OnCard)):
        device = None
    else:
        (device,) = devices

    args, kwargs = tree_map(lambda v: v.host if isinstance(v, OnCard) else v, (args, kwargs))
    if kind in (aten.mm, aten.addmm) and operation._overloadname.startswith("dtype"):
        result = _product_in_float32(operation, args, kwargs)
    else:
        result = operation(*args, **kwargs)

    def wrapped(value):
        if device is None or not isinstance(value, torch.Tensor):
            return value
        changed_in_place = operation._schema.is_mutable and id(value) in on_card
        return on_card[id(value)] if changed_in_place else OnCard(value, device)

    return tree_map(wrapped, result)


class _Mode(TorchDispatchMode):
    """Catches the operations that make a tensor on the card from none that is there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if Mapped in types:  # it reads the checkpoint onto the card, by operations that come here
            with _Mode():
                return Mapped.__torch_dispatch__(operation, types, args, kwargs)
        return _dispatch(operation, args, dict(kwargs or {}))


@contextlib.contextmanager
def _device_of(tensor):
    before, card.current = card.current, tensor.device.index
    try:
        yield
    finally:
        card.current = before


@contextlib.contextmanager
def _idle_device_guard():
    """Lend CUDA the CPU's device guard, which does nothing. Without one, indexing raises."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    cpu, cuda = guards
    guards[1] = cpu
    try:
        yield
    finally:
        guards[1] = cuda


class _Stream:
    """Runs its work at once. So the order of two streams' work is not tested."""

    def __init__(self, device=None):
        self.device = device

    def synchronize(self):
        pass

    def wait_stream(self, other):
        if other.device != self.device:
            raise Misuse(f"a stream of {self.device} waits for one of {other.device}")


def _on_stream(stream):
    card.launches.append("second stream")
    return _Mode()  # a mode belongs to a thread, and this may be another


def _move_module(module, convert, recurse=True):
    """Replace the parameters, since torch would assign to the `data` of another class."""
    for part in module.modules():
        for name, weight in part._parameters.items():
            if weight is not None:
                part._parameters[name] = torch.nn.Parameter(convert(weight.detach()), False)
        for name, buffer in part._buffers.items():
            part._buffers[name] = None if buffer is None else convert(buffer)
    return module


def _patch_triton(monkeypatch):
    from triton.runtime.interpreter import GridExecutor

    launch = GridExecutor.__call__

    def checked(executor, *args, **named):
        for value in (*args, *named.values()):
            if isinstance(value, torch.Tensor) and str(value.device) != f"cuda:{card.current}":
                raise Misuse(f"{executor.fn.__name__} gets a pointer to {value.device}")
        card.launches.append(executor.fn.__name__)
        args, named = tree_map(lambda v: v.host if isinstance(v, OnCard) else v, (args, named))
        with _disable_current_modes():
            return launch(executor, *args, **named)

    monkeypatch.setattr(GridExecutor, "__call__", checked)


def _patch_torch(monkeypatch):
    stand_ins = {
        "_lazy_init": lambda: None,
        "Stream": _Stream,
        "current_stream": _Stream,
        "stream": _on_stream,
        "device_count": lambda: 2,
        "device_of": _device_of,
        "get_device_capability": lambda device=None: card.capability,
        "get_device_name": lambda device=None: f"pretend {card.capability}",
        "get_device_properties": lambda device=None: SimpleNamespace(major=card.capability[0]),
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device=None: (2**36, 2**36),
        "memory_allocated": lambda device=None: 0,
        "memory_reserved": lambda device=None: 0,
        "synchronize": lambda device=None: None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(torch.nn.Module, "_apply", _move_module)
    real_tensor = torch.tensor

    def tensor(data, *, device=None, **options):
        if "cuda" in str(device):
            return real_tensor(data, **options).to(device)
        return real_tensor(data, device=device, **options)

    monkeypatch.setattr(torch, "tensor", tensor)

    # In inference mode a wrapper cannot be a view, so that mode only switches gradients off.
    def enter(mode):
        mode.had_gradients = torch.is_grad_enabled()
        torch.set_grad_enabled(False)

    def leave(mode, *_):
        torch.set_grad_enabled(mode.had_gradients)

    monkeypatch.setattr(torch.inference_mode, "__enter__", enter)
    monkeypatch.setattr(torch.inference_mode, "__exit__", leave)


@contextlib.contextmanager
def pretend_cuda(monkeypatch, capability=(9, 0)):
    """Yield the card, whose `launches` name the Triton kernels and streams that have run."""
    card.capability, card.launches = capability, []
    with monkeypatch.context() as patch, _idle_device_guard(), _Mode():
        _patch_torch(patch)
        _patch_triton(patch)
        yield card
