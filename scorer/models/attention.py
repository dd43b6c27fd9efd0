"""Runs a Transformer's own modules over a prefix tree, for models that the decoder does not fit."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pairscore.kernels import reference
from pairscore.kernels.attention_cpu import KeyValueStack
from pairscore.kernels.reference import BLOCK, Blocks
from pairscore.models import device as devices
from pairscore.models.base import NoLowPrecision
from pairscore.models.linear import FastLinear, pack_linears
from pairscore.plan.packs import pack_blocks, tree_packs
from pairscore.plan.sequences import Sequences
from pairscore.plan.tree import Tree, build_tree

Triple = tuple[Tensor, Tensor, Tensor]


class Options(NamedTuple):
    scale: float
    window: int | None
    softcap: float | None


class Attend(Protocol):
    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        scale: float,
        window: int | None = None,
        softcap: float | None = None,
    ) -> Tensor:
        """One layer's attention. Tensors are [nodes, heads, size]."""


class _Stacks:
    """The numba kernel's cache: a stack by depth for each layer."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._levels = tree, int(tree.depth.max(initial=0)) + 1
        self._stacks: dict[int, KeyValueStack] = {}

    def begin(self, pack: slice) -> None:
        self._depth, self._predicts = self._tree.depth[pack], self._tree.predicts[pack]

    def attend(self, layer: int, qkv: Triple, options: Options, last: bool) -> Tensor:
        _, heads, size = qkv[0].shape
        if layer not in self._stacks:
            self._stacks[layer] = KeyValueStack(heads, size, self._levels)
        return self._stacks[layer].attend(qkv, self._depth, self._predicts | (not last), *options)


class _Carried:
    """The tensor kernels' cache: for each layer, the path that the next pack starts under."""

    def __init__(
        self,
        tree: Tree,
        device: torch.device,
        choose: Callable[[Triple, Options], Callable[..., Tensor]],
    ) -> None:
        self._tree, self._device, self._choose = tree, device, choose
        self._paths: dict[int, tuple[Tensor, Tensor]] = {}
        self._roots: dict[int, Tensor] = {}

    def begin(self, pack: slice) -> None:
        arrays, keep = pack_blocks(self._tree, pack, BLOCK)
        self._blocks = Blocks(*(devices.upload(array, self._device) for array in arrays))
        self._keep = devices.upload(keep, self._device)
        is_root = self._tree.depth[pack] == 0
        # Each node's root, counted from 1. Root 0 lies in an earlier pack.
        root_of = np.maximum.accumulate(is_root * np.arange(1, len(is_root) + 1))
        self._root_of = devices.upload(root_of, self._device)

    def _centred(self, layer: int, k: Tensor) -> Tensor:
        """Keys less their root's, for the reason given in `kernels.attention_cpu`."""
        roots = torch.cat([self._roots.get(layer, k[:1]), k]).index_select(0, self._root_of)
        self._roots[layer] = roots[-1:].clone()
        return k - roots

    def attend(self, layer: int, qkv: Triple, options: Options, last: bool) -> Tensor:
        q, k, v = qkv
        if k.dtype == torch.float32 and not options.softcap:  # narrower keys would be rounded twice
            k = self._centred(layer, k)
        if layer in self._paths:
            keys_above, values_above = self._paths[layer]
            k, v = torch.cat([keys_above, k]), torch.cat([values_above, v])
        self._paths[layer] = k.index_select(0, self._keep), v.index_select(0, self._keep)
        return self._choose(qkv, options)(q, k, v, self._blocks, *options)


def sample_blocks(items: int, device: torch.device) -> Blocks:
    """A pack shaped like real stimuli: pairs that share 70 tokens, then run on for 15 each."""
    ids = np.repeat(np.arange(items, dtype=np.int32), 2)[:, None].repeat(86, 1)
    ids[1::2, 70:] += 1
    tree = build_tree(
        Sequences(ids.ravel(), np.arange(len(ids) + 1) * 86, np.ones(len(ids), np.int64))
    )
    arrays, _ = pack_blocks(tree, slice(0, len(tree)), BLOCK)
    return Blocks(*(devices.upload(array, device) for array in arrays))


def _best_kernel(qkv: Triple, options: Options) -> Callable[..., Tensor]:
    """Triton's tree attention if it proves itself on tensors like these, else the plain one."""
    device, dtype = qkv[0].device, qkv[0].dtype
    if devices.backend(device) != "triton":
        return reference.tree_attention
    try:
        from pairscore.kernels.attention_triton import tree_attention
    except Exception:  # a Triton that does not fit this torch may fail in any way
        return reference.tree_attention

    blocks = sample_blocks(80 if device.type == "cuda" else 1, device)
    random = torch.Generator().manual_seed(0)
    q, k, v = [torch.randn(len(blocks.depth), *t.shape[1:], generator=random).to(t) for t in qkv]
    sample = options._replace(scale=q.shape[2] ** -0.5)
    wins = devices.is_right_and_faster(
        ("block attention", q.shape[1:], k.shape[1:], dtype, options),
        lambda: tree_attention(q, k, v, blocks, *sample),
        lambda: reference.tree_attention(q, k, v, blocks, *sample),
        max(2e-5, 8 * torch.finfo(dtype).eps),
        device,
    )
    return tree_attention if wins else reference.tree_attention


class AttentionBody:
    """A `tree.Body` for any network whose only exchange between tokens is attention.

    `forward(tokens, positions, attend)` returns hidden states, and calls `attend` once a layer.
    """

    def __init__(
        self,
        module: nn.Module,
        forward: Callable[[Tensor, Tensor, Attend], Tensor],
        batch_tokens: int | None,
    ) -> None:
        self.device = next(module.parameters()).device
        self.budget = devices.fit_budget(module, batch_tokens)
        self.layers: int | None = None  # known once a pack has run
        self._module, self._widths = module, (0, 0)  # of a node's queries and of its keys
        self._forward, self._live = forward, pack_linears(module)
        self._kernels: dict[tuple[object, ...], Callable[..., Tensor]] = {}

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        on_cpu = devices.backend(self.device) == "numba"
        cache = _Stacks(tree) if on_cpu else _Carried(tree, self.device, self._kernel)
        for pack in tree_packs(tree, self.budget.tokens):
            cache.begin(pack)
            rows = np.flatnonzero(tree.predicts[pack])
            yield rows + pack.start, self._run(tree, pack, cache, devices.upload(rows, self.device))

    def low_precision(self) -> NoReturn:
        raise NoLowPrecision("the model runs its own modules here, not pairscore's decoder")

    def operations(self, tree: Tree) -> int | None:
        """The floating-point operations that a tree needs, once a pack has shown the shapes."""
        if not self.layers or any("expert" in name for name, _ in self._module.named_modules()):
            return None
        shapes = [m.shape for m in self._module.modules() if isinstance(m, FastLinear)]
        weights, (queries, keys) = sum(map(math.prod, shapes)), self._widths
        pruned = int((~tree.predicts).sum()) * (weights // self.layers - 2 * keys * shapes[0][1])
        seen = tree.depth.astype(np.int64) + 1
        pairs = int(seen.sum() * (self.layers - 1) + seen[tree.predicts].sum())
        return 2 * (weights * len(tree) - pruned) + 4 * queries * pairs

    def _kernel(self, qkv: Triple, options: Options) -> Callable[..., Tensor]:
        q, k, _ = qkv
        key = (q.shape[1:], k.shape[1:], options.window, options.softcap)
        if key not in self._kernels:
            self._kernels[key] = _best_kernel(qkv, options)
        return self._kernels[key]

    def _run(self, tree: Tree, pack: slice, cache: _Stacks | _Carried, rows: Tensor) -> Tensor:
        inputs = devices.upload(
            np.stack([tree.token[pack], tree.depth[pack]]).astype(np.int64), self.device
        )
        prunes, done = len(rows) < inputs.shape[1], 0

        def attend(
            q: Tensor,
            k: Tensor,
            v: Tensor,
            scale: float,
            window: int | None = None,
            softcap: float | None = None,
        ) -> Tensor:
            nonlocal done
            if (
                k.shape != v.shape
                or (len(q), q.shape[2]) != (inputs.shape[1], k.shape[2])
                or len(k) != len(q)
            ):
                raise NotImplementedError("its queries, keys and values differ in shape")
            done, self._widths = done + 1, (q.shape[1:].numel(), k.shape[1:].numel())
            last = done == self.layers
            if last and prunes:
                self._live.rows = rows
            return cache.attend(done, (q, k, v), Options(scale, window, softcap), last)

        try:
            hidden = self._forward(inputs[0], inputs[1], attend)
        finally:
            self._live.rows = None
        self.layers = done
        return hidden.index_select(0, rows) if prunes else hidden
