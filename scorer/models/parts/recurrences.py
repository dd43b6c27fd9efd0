"""Convolutions and recurrences over a tree, pack by pack, on plain tensors of any device.

A layer's state keeps what later packs need. `ancestry` says what that is, and how large.
"""

import torch
from torch import Tensor

from pairscore.kernels import recurrence_cpu, recurrence_reference
from pairscore.kernels.recurrence_reference import Inputs
from pairscore.models.parts.pack import Pack, State

_LEAST_LOG_DECAY = -60.0  # below this a state is as good as gone, and would turn subnormal and slow


def convolve(
    pack: Pack, state: State, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool
) -> Tensor:
    """Convolve each channel of x [nodes, channels] along the paths, by weight [channels, taps]."""
    ancestors, carry = pack.window(weight.shape[1] - 1)
    inherited = state.get("convolution", x[:0])
    state["convolution"] = carry.keep(inherited, x)
    kernel = recurrence_cpu.convolve if pack.kernels == "numba" else recurrence_reference.convolve
    return kernel(inherited, x, ancestors, weight, bias, silu)


def delta_rule(
    pack: Pack, state: State, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> Tensor:
    """Run the gated delta rule, and return float32 [nodes, heads, value size].

    q and k [nodes, key heads, size] are already normed and scaled. The last two are [nodes, heads].
    """
    return _recur(pack, state, Inputs(q, k, v, _decay(log_decay), beta.float()), corrects=True)


def state_space(
    pack: Pack, state: State, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor
) -> Tensor:
    """Run Mamba 2's scan, without its D term, on x [nodes, heads, size]. Return float32.

    `dt` [nodes, heads] is past its softplus, `a` is [heads], and `b` and `c` [nodes, groups, n].
    """
    dt = dt.float()
    return _recur(pack, state, Inputs(c, b, x, _decay(dt * a), dt), corrects=False)


def _decay(logarithm: Tensor) -> Tensor:
    return logarithm.float().clamp(min=_LEAST_LOG_DECAY).exp()


def _recur(pack: Pack, state: State, own: Inputs, corrects: bool) -> Tensor:
    steps, carry, _ = pack.steps
    pairs = list(zip(state.get("inputs") or [part[:0] for part in own], own, strict=True))
    state["inputs"] = [carry.keep(*pair) for pair in pairs]
    inputs = Inputs(*map(torch.cat, pairs)) if len(steps.order) > len(pack) else own
    run = _in_strips if pack.kernels == "numba" else _in_waves
    out, state["checkpoints"] = run(pack, inputs, corrects, state.get("checkpoints"))
    return out[-len(pack) :]


def _in_strips(
    pack: Pack, inputs: Inputs, corrects: bool, inherited: Tensor | None
) -> tuple[Tensor, Tensor]:
    steps, _, kept = pack.steps
    return recurrence_cpu.recur(inputs, corrects, steps, inherited, kept)


def _in_waves(
    pack: Pack, inputs: Inputs, corrects: bool, inherited: Tensor | None
) -> tuple[Tensor, Tensor]:
    steps, _, kept = pack.steps
    (_, heads, value_size), size = inputs.v.shape, inputs.k.shape[2]
    checkpoints = inputs.decay.new_empty(steps.checkpoints, heads, size, value_size)
    if inherited is not None:
        checkpoints[: len(inherited)] = inherited
    kernel = recurrence_reference.recur
    if pack.kernels == "triton":
        from pairscore.kernels.recurrence_triton import recur as kernel
    return kernel(inputs, corrects, checkpoints, pack.runs), checkpoints.index_select(0, kept)
