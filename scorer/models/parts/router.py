"""Chooses each node's experts, and weighs them. It works in float32 in every arithmetic."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Routes(NamedTuple):
    experts: Tensor  # [nodes, active]
    weights: Tensor
    # [nodes]: no change of the logits by less than this can change a node's choice of experts
    leeway: Tensor


@dataclass(frozen=True)
class Router:
    """Scores the experts by a softmax, or each by a sigmoid of its own, and takes the best."""

    weight: Tensor  # [experts, width]
    bias: Tensor | None
    active: int  # experts for each node
    renormalizes: bool = True  # the active experts' weights sum to 1, before `scale`
    scale: Tensor | None = None  # [experts]
    sigmoid: bool = False
    # With sigmoids, as in DeepSeek-V3:
    preference: Tensor | None = None  # [experts]: added for the choice, but not to the weights
    groups: int = 1
    active_groups: int = 1  # only the groups whose two best experts are best are open
    eps: float = 0.0  # added to the sum that renormalizes

    def route(self, x: Tensor) -> Routes:
        logits = functional.linear(x, self.weight, self.bias)
        if self.sigmoid:
            scores = logits.sigmoid()
            experts, leeway = self._choose_by_sigmoids(scores)
            weights = scores.gather(1, experts)
            if self.renormalizes:
                weights /= weights.sum(1, keepdim=True) + self.eps
        else:
            experts, gap = _best(logits, self.active)
            leeway = gap / 2
            if self.renormalizes:
                weights = logits.gather(1, experts).softmax(1)
            else:
                weights = logits.softmax(1).gather(1, experts)
        return Routes(
            experts, weights if self.scale is None else weights * self.scale[experts], leeway
        )

    def _choose_by_sigmoids(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """A sigmoid moves by at most a quarter of its logit's change, and a gap has two ends."""
        merits = scores if self.preference is None else scores + self.preference
        if self.active_groups >= self.groups:
            experts, gap = _best(merits, self.active)
            return experts, 2 * gap
        by_group = merits.unflatten(1, (self.groups, -1))
        groups, group_gap = _best(by_group.topk(2).values.sum(2), self.active_groups)
        closed = torch.ones_like(by_group[..., 0], dtype=torch.bool).scatter_(1, groups, False)
        experts, gap = _best(
            by_group.masked_fill(closed[..., None], -torch.inf).flatten(1), self.active
        )
        return experts, torch.minimum(2 * gap, group_gap)


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Give the places of each row's best scores, and the gap from the last of those to the next."""
    values, places = scores.topk(min(count + 1, scores.shape[1]))
    runner_up = values[:, count] if count < scores.shape[1] else -torch.inf
    return places[:, :count], values[:, count - 1] - runner_up
