"""Linear recurrences and short convolutions on a tree, in plain torch.

Gated DeltaNet and Mamba 2 are one recurrence. Each head has a state S [key size, value size]:

    S = decay * S;  change = rate * (v - k @ S);  S += outer(k, change);  out = q @ S

Only the delta rule *corrects* v by what the state remembers, k @ S. Mamba 2 leaves that term out.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_STATE_TERMS = 2**24  # of the states of the runs that advance together


class Inputs(NamedTuple):
    """Holds a row for each slot. A group of heads may share its queries and keys."""

    q: Tensor  # [slots, key heads, key size]
    k: Tensor
    v: Tensor  # [slots, heads, value size]
    decay: Tensor  # float32 [slots, heads]
    rate: Tensor


class Steps(NamedTuple):
    """Describes a pack's slots as a forest, which is cut at every checkpoint. Arrays are int64."""

    order: np.ndarray  # the slots by segment, and in preorder within one
    segment: np.ndarray  # [slots], as are the next four
    level: np.ndarray  # the depth within the segment
    parent: np.ndarray  # a slot, or -1 at a segment's top
    load: np.ndarray  # the checkpoint that a top starts from, or -1 for a state of zeros
    store: np.ndarray  # the checkpoint that takes this slot's state, or -1
    checkpoints: int


class Runs(NamedTuple):
    """Lists paths down one segment, in int32. Each repeats the steps that it shares with others."""

    paths: Tensor  # [runs, levels]: slots, of which the last is repeated to fill the row
    first: Tensor  # [runs]: the level from which the results are this run's to write
    length: Tensor
    load: Tensor  # as in `Steps`, for the run's first slot
    store: Tensor  # and for its last


def recur(inputs: Inputs, corrects: bool, checkpoints: Tensor, waves: list[Runs]) -> Tensor:
    """Return `out` for each slot, in float32, and fill the `checkpoints` [count, heads, k, v]."""
    out = torch.empty_like(inputs.v, dtype=torch.float32, memory_format=torch.contiguous_format)
    together = max(1, _STATE_TERMS // checkpoints.shape[1:].numel())
    for wave in waves:
        for fields in zip(*(field.long().split(together) for field in wave), strict=True):
            _advance(out, inputs, corrects, checkpoints, Runs(*fields))
    return out


def _advance(out: Tensor, inputs: Inputs, corrects: bool, checkpoints: Tensor, runs: Runs) -> None:
    states = checkpoints.new_zeros(len(runs.paths), *checkpoints.shape[1:])
    states[runs.load >= 0] = checkpoints[runs.load[runs.load >= 0]]
    group = inputs.v.shape[1] // inputs.k.shape[1]
    for level in range(int(runs.length.max())):
        slots = runs.paths[:, level]
        q, k, v, decay, rate = (part[slots].float() for part in inputs)
        q, k = (part.repeat_interleave(group, 1)[:, :, None] for part in (q, k))
        states *= decay[:, :, None, None]
        change = v[:, :, None] - k @ states if corrects else v[:, :, None]
        states.addcmul_(k.mT, change * rate[:, :, None, None])
        own = (runs.first <= level) & (level < runs.length)
        out[slots[own]] = (q @ states)[own, :, 0]
    # A checkpoint lies at a segment's last level, so its run has taken no further step.
    checkpoints[runs.store[runs.store >= 0]] = states[runs.store >= 0]


def convolve(
    inherited: Tensor, x: Tensor, ancestors: Tensor, weight: Tensor, bias: Tensor | None, silu: bool
) -> Tensor:
    """Convolve each channel of x [nodes, channels] along the paths, by weight [channels, taps].

    `ancestors` [nodes, taps - 1] holds slots of `inherited` and `x`, or -1 for zeros.
    """
    rows, taps = (
        torch.cat([inherited, x, x.new_zeros(1, x.shape[1])]),
        weight.float().T.contiguous(),
    )
    out = x * taps[-1] if bias is None else torch.addcmul(bias.float(), x, taps[-1])
    for tap, slots in zip(taps, ancestors.T, strict=False):
        out.addcmul_(rows[slots], tap)
    return (functional.silu(out, inplace=True) if silu else out).to(x.dtype)
