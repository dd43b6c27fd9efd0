"""Stands in for the convolutions and recurrences of transformers' models, on the prefix tree.

transformers has no interface for them, as it has for attention. But every model's file defines
them as functions, under the same names, so those are swapped while a pack runs. Each stand-in
takes transformers' arguments, with a batch of one row.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN

from pairscore.models.attention import Mixing
from pairscore.models.device import upload
from pairscore.models.parts import recurrences
from pairscore.plan.packs import length_buckets

Function = Callable[..., Any]
Place = tuple[dict[str, Any], str]  # a file's globals, and a function's name there
_swapping = threading.Lock()
_PATH_STEP = 16  # paths are padded to a multiple of this, so that more of them share a batch


def _convolution(
    mixing: Mixing,
    _own: Function,
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **_options: Any,
) -> Tensor:
    taps = weight.new_zeros(len(weight), (weight.shape[1] - 1) * dilation + 1)
    taps[:, ::dilation] = weight
    is_silu = activation in ("silu", "swish")
    x, bias = hidden_states[0].T.float(), None if bias is None else bias.float()
    out = recurrences.convolve(mixing.pack, mixing.next_state(), x, taps.float(), bias, is_silu)
    if activation is not None and not is_silu:
        out = ACT2FN[activation](out)
    return out.T[None].to(hidden_states.dtype)


def _delta_rule(
    mixing: Mixing,
    _own: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_options: Any,
) -> tuple[Tensor, None]:
    q, k, v, log_decay, beta = (tensor[0].float() for tensor in (query, key, value, g, beta))
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q = q * q.shape[-1] ** -0.5
    out = recurrences.delta_rule(mixing.pack, mixing.next_state(), q, k, v, log_decay, beta)
    return out[None].to(query.dtype), None


def _state_space(
    mixing: Mixing, _own: Function, hidden_states: Tensor, dt: Tensor, *abc: Tensor, **options: Any
) -> Tensor:
    x, step, (a, b, c) = hidden_states[0].float(), dt[0].float(), abc
    if options.get("dt_bias") is not None:
        step = step + options["dt_bias"]
    if options.get("dt_softplus"):
        step = functional.softplus(step)
    step = step.clamp(*options.get("dt_limit", (0.0, None)))
    state = mixing.next_state()
    out = recurrences.state_space(
        mixing.pack, state, x, step, a.float(), b[0].float(), c[0].float()
    )
    if options.get("D") is not None:
        out = out + options["D"][:, None] * x
    return out[None]


def _path_by_path(axis: int, mixing: Mixing, own: Function, *given: Any, **named: Any) -> Any:
    """Run the model's own recurrence on each path from a root to a leaf, where we have no kernel.

    The layers around it still run once a node. Its sequences are the arguments of three or more
    dimensions, and their tokens lie along `axis`.
    """
    pack, state = mixing.pack, mixing.next_state()
    arguments: dict[Any, Any] = dict(enumerate(given)) | named
    slots = {}  # the path above the pack, and then its nodes
    for name, value in arguments.items():
        if isinstance(value, Tensor) and value.ndim >= 3:
            nodes = value.movedim(axis, 1)[0]
            slots[name] = torch.cat([state.get(str(name), nodes)[: pack.depth[0]], nodes])
    paths, is_new = _paths(pack.depth)
    last_path = upload(paths[-1], pack.device)
    state.update({str(name): values[last_path] for name, values in slots.items()})

    found, padded = [], -(-np.array([len(path) for path in paths]) // _PATH_STEP) * _PATH_STEP
    for bucket in length_buckets(padded, len(pack)):
        # The tokens that pad a path come after it, so they change nothing in it.
        index = np.stack([np.resize(paths[n], padded[n]) for n in bucket])
        wanted = np.stack([np.pad(is_new[n], (0, padded[n] - len(paths[n]))) for n in bucket])
        rows = upload(index, pack.device)
        batch = arguments | {name: values[rows].movedim(1, axis) for name, values in slots.items()}
        result = own(*(batch[n] for n in range(len(given))), **{n: batch[n] for n in named})
        out = (result[0] if isinstance(result, tuple) else result).movedim(axis, 1).flatten(0, 1)
        found.append((index[wanted], out[upload(np.flatnonzero(wanted), pack.device)]))
    numbers, outputs = zip(*found, strict=True)
    in_order = torch.cat(outputs)[upload(np.argsort(np.concatenate(numbers)), pack.device)]
    whole = in_order[None].movedim(1, axis)
    return (whole, None) if isinstance(result, tuple) else whole


def _paths(depth: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """List the slots on the path to each leaf of a pack, and say which no earlier path has."""
    carried = int(depth[0])
    path, paths, is_new = np.arange(carried), [], []
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(depth) < 1) + 1), len(depth)]):
        path = np.concatenate([path[: depth[start]], carried + np.arange(start, stop)])
        paths.append(path)
        is_new.append(np.arange(len(path)) >= depth[start])
    return paths, is_new


_STAND_INS: dict[str, Function] = {
    "causal_conv1d_fn": _convolution,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "mamba2_chunk_scan": _state_space,
    "mamba_selective_scan": functools.partial(_path_by_path, 2),
    "chunk_kimi_delta_attention": functools.partial(_path_by_path, 1),
}


def find_recurrences(module: nn.Module) -> list[Place]:
    """List the functions with a stand-in that the files of the module's parts define."""
    files = {type(part).__module__ for part in module.modules()}
    spaces = [vars(sys.modules[file]) for file in files if file.startswith("transformers.")]
    return [(space, name) for space in spaces for name in _STAND_INS if name in space]


@contextlib.contextmanager
def standing_in(places: list[Place], mixing: Mixing) -> Iterator[None]:
    """Swap these functions for this thread. Other threads go on getting the originals."""
    thread = threading.get_ident()

    def choose(name: str, own: Function, *given: Any, **named: Any) -> Any:
        if threading.get_ident() != thread:
            return own(*given, **named)
        return _STAND_INS[name](mixing, own, *given, **named)

    with _swapping if places else contextlib.nullcontext(), contextlib.ExitStack() as restore:
        for space, name in places:
            restore.callback(space.__setitem__, name, space[name])
            space[name] = functools.partial(choose, name, space[name])
        yield
