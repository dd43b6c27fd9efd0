"""Finds its owner's code in a model in memory: hooks, patches and classes.

No probe can vouch for such code, as it may act on any token, at any length and from any call on.
"""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# Their own hooks and wrappers treat every token alike.
_LIBRARIES = {"torch", "transformers", "peft", "accelerate", "huggingface_hub", "kernels"}
_LIBRARIES |= {"typing_extensions"} | (sys.stdlib_module_names - {"unittest"})
# The files whose functions any model may call.
_SHARED_FILES = (
    "torch.nn.functional",
    "transformers.activations",
    "transformers.integrations.moe",
    "transformers.integrations.sdpa_attention",
    "transformers.masking_utils",
    "transformers.modeling_rope_utils",
)


def is_library_class(kind: type) -> bool:
    return _package(kind.__module__) in _LIBRARIES


def find_hook(parts: Iterable[tuple[str, nn.Module]]) -> str:
    """Describe the first hook or replaced function on these named modules, or return nothing."""
    for name, part in parts:
        where = f"its module {name}" if name else "it"
        hooks = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
        if any(map(_is_foreign, hooks)):
            return f"{where} has a hook"
        for attribute, value in vars(part).items():
            if _is_function(value) and _is_foreign(value) and not _is_method_of(type(part), value):
                return f"{where} has its own {attribute}"
    return ""


def find_alteration(module: Any) -> str:
    """Describe the first way in which the model was altered after its authors wrote it, if any."""
    everywhere = (torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks)
    if any(_is_foreign(hook) for hooks in everywhere for hook in hooks.values()):
        return "a hook is registered for all modules"
    if hook := find_hook(module.named_modules()):
        return hook
    attention = ALL_ATTENTION_FUNCTIONS.get(module.config._attn_implementation)
    if attention is not None and _is_foreign(attention):
        return "its attention function is replaced"

    kinds = {kind for part in module.modules() for kind in type(part).__mro__}
    for kind in sorted(kinds, key=repr):
        if not is_library_class(kind) and is_library_class(type(module)):
            return f"it has a module of the class {kind.__name__}"
        for name, value in vars(kind).items():
            if _is_function(value) and _is_foreign(value) and not _is_method_of(kind, value):
                return f"{kind.__name__}.{name} is patched"
    files = {kind.__module__ for kind in kinds if kind.__module__.startswith("transformers.models")}
    for file in sorted({*files, *_SHARED_FILES} & sys.modules.keys()):
        for name, value in vars(sys.modules[file]).items():
            if _is_function(value) and _is_foreign(value):
                return f"{file}.{name} is patched"
    return ""


def _package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type | nn.Module)


def _layers(function: Any) -> Iterator[Any]:
    """Yield what a callable runs: itself, and whatever it wraps or binds."""
    if isinstance(function, functools.partial):
        yield from _layers(function.func)
    elif inspect.ismethod(function):
        yield from _layers(function.__func__)
    else:
        yield function
    if (wrapped := inspect.getattr_static(function, "__wrapped__", None)) and callable(wrapped):
        yield from _layers(wrapped)


def _is_foreign(function: Any) -> bool:
    # A function's globals say where it was written. `functools.wraps` overwrites `__module__`.
    homes = (
        layer.__globals__.get("__name__", "")
        if inspect.isfunction(layer)
        else type(layer).__module__
        for layer in _layers(function)
    )
    return any(_package(home) not in _LIBRARIES for home in homes)


def _is_method_of(kind: type, function: Any) -> bool:
    """Say whether all that is foreign in a function was written in the class or in its bases."""
    bodies = tuple(f"{base.__qualname__}." for base in kind.__mro__)
    return all(
        inspect.isfunction(layer) and layer.__code__.co_qualname.startswith(bodies)
        for layer in _layers(function)
        if _is_foreign(layer)
    )
