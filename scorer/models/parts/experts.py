"""A mixture of experts. Nodes are routed once, and each expert runs on all of its rows together."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pairscore.kernels import experts_cpu
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.mlp import Mlp
from pairscore.models.parts.pack import Pack
from pairscore.models.parts.part import FeedForward, L
from pairscore.models.parts.router import Router, Routes
from pairscore.models.weights import Norm

_ROWS_AN_EXPERT = 256  # on average: enough to hide reading its weights from memory
_LARGEST_PACK = 8192
# How far 16 bits may move a router's logit, as a share of the logits' size for a random input.
# These are about eight times the median error of SmolLM2's normed stream, and above its largest.
_DRIFT = {torch.int16: 3e-3, torch.float16: 1e-2}


@dataclass(frozen=True)
class Experts(FeedForward[L]):
    router: Router
    experts: tuple[Mlp[L], ...]
    norm: Norm | None
    shared: Mlp[L] | None = None  # an expert for every node
    shared_gate: Tensor | None = None  # [1, width]: its sigmoid weighs the shared expert
    router_norm: Norm | None = None  # if the router reads the stream through one of its own

    def forward(
        self, ops: Arithmetic[Any, L], stream: Tensor, delta: Tensor | None, pack: Pack
    ) -> Tensor:
        x = ops.finish(stream, delta, self.norm, torch.float32)
        routed = ops.normalize(stream, self.router_norm) if self.router_norm else x
        routes = self.router.route(routed)
        if pack.noise is not None:
            pack.add_noise(torch.where(self._is_close(ops, routed, routes), torch.inf, 0.0))

        total = self._shared(ops, x, pack)
        choices = routes.experts.flatten()
        by_expert = choices.argsort(stable=True)
        counts = choices.bincount(minlength=len(self.experts)).tolist()
        rows_of = (by_expert // self.router.active).split(counts)
        weights_of = routes.weights.flatten()[by_expert].split(counts)
        for expert, rows, weights in zip(self.experts, rows_of, weights_of, strict=True):
            if len(rows):
                output = expert.apply(ops, ops.operand(x.index_select(0, rows)), pack, rows)
                if pack.kernels == "numba":
                    experts_cpu.add_weighted(total, rows, output, weights)
                else:  # no row comes twice, so the order of the sums is fixed
                    total.index_add_(0, rows, output * weights[:, None])
        return total

    def _shared(self, ops: Arithmetic[Any, L], x: Tensor, pack: Pack) -> Tensor:
        if not self.shared:
            return torch.zeros_like(x)
        output = self.shared.apply(ops, ops.operand(x), pack).float()
        if self.shared_gate is not None:
            output *= (x @ self.shared_gate.T).sigmoid()
        return output

    def _is_close(self, ops: Arithmetic[Any, L], routed: Tensor, routes: Routes) -> Tensor:
        """Find the nodes to which float32 might have given other experts."""
        size = routed.square().mean(1).sqrt() * self.router.weight.norm(dim=1).max()
        return routes.leeway < _DRIFT[ops.dtype] * size

    def operations(self: "Experts[int]") -> int:
        routed = self.router.active * self.experts[0].operations() + 2 * self.router.weight.numel()
        return routed + (self.shared.operations() if self.shared else 0)

    @property
    def pack_tokens(self) -> int:
        return min(_LARGEST_PACK, _ROWS_AN_EXPERT * len(self.experts) // self.router.active)


@dataclass(frozen=True)
class DenseBesideExperts(FeedForward[L]):
    """Sums a dense part and experts, each between norms of its own, as Gemma 4 does."""

    dense: Mlp[L]
    after_dense: Norm
    experts: Experts[L]
    after_experts: Norm

    def forward(
        self, ops: Arithmetic[Any, L], stream: Tensor, delta: Tensor | None, pack: Pack
    ) -> Tensor:
        dense = ops.normalize(self.dense.forward(ops, stream, delta, pack), self.after_dense)
        routed = self.experts.forward(ops, stream, None, pack)
        return ops.normalize(routed, self.after_experts).add_(dense)

    def operations(self: "DenseBesideExperts[int]") -> int:
        return self.dense.operations() + self.experts.operations()

    @property
    def pack_tokens(self) -> int:
        return self.experts.pack_tokens
