"""Runs a network's own modules over a prefix tree, for models that the decoder does not fit."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor, nn

from pairscore.kernels.attention_reference import Scoring
from pairscore.models import device as devices
from pairscore.models.budget import fit_budget
from pairscore.models.linear import LiveRows, pack_linears
from pairscore.models.parts import tree_attention
from pairscore.models.parts.pack import Pack, State, packs
from pairscore.plan.tree import Tree


class Mixing:
    """Does all that passes between tokens while one pack goes through a network.

    Each call takes the next of `states`, so a layer that runs twice has two of them.
    """

    def __init__(
        self, pack: Pack, states: dict[int, State], live: LiveRows, total_calls: int | None
    ) -> None:
        self.pack, self.calls = pack, 0
        self._states, self._live, self._total_calls = states, live, total_calls

    def next_state(self) -> State:
        """Return the state for one more call. After the last, only the rows that predict go on."""
        self.calls += 1
        if self.calls == self._total_calls and len(self.pack.rows) < len(self.pack):
            self._live.keep(self.pack.rows, len(self.pack))
        return self._states[self.calls]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> Tensor:
        """Attend over each node's path. Tensors are [nodes, heads, size]."""
        if not len(q) == len(k) == len(v) == len(self.pack):
            raise NotImplementedError("its attention does not have one key for each token")
        state, rows = self.next_state(), self._live.rows
        mixed = tree_attention.attend(self.pack, state, q, k, v, scoring, rows)
        return mixed if rows is None else self._live.spread(mixed)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """Attend as `networks.transformer` asks to."""
        return self.attend(q, k, v, Scoring(scale))


class AttentionBody:
    """Implements `tree.Body` for a network that leaves what passes between tokens to its caller.

    `forward(tokens, positions, mixing)` returns the hidden states of one pack. `live` is from
    `pack_linears`, if the module is packed already. `kernels` are those of a `Pack`.
    """

    def __init__(
        self,
        module: nn.Module,
        forward: Callable[[Tensor, Tensor, Mixing], Tensor],
        batch_tokens: int | None,
        live: LiveRows | None = None,
        kernels: str | None = None,
    ) -> None:
        self.device = next(module.parameters()).device
        self.budget = fit_budget(module, batch_tokens)
        self.kernels = kernels or ("numba" if devices.backend(self.device) == "numba" else "torch")
        self._forward, self._live = forward, live or pack_linears(module)
        self._calls: int | None = None  # of `Mixing` in a pass; known once a pack has run

    def walk(self, tree: Tree) -> Iterator[tuple[np.ndarray, Tensor]]:
        states: dict[int, State] = defaultdict(dict)
        for pack in packs(tree, self.budget.tokens, self.device, self.kernels):
            mixing = Mixing(pack, states, self._live, self._calls)
            try:
                hidden = self._forward(pack.tokens.long(), pack.positions.long(), mixing)
            finally:
                self._live.keep_all()
            if self._calls not in (None, mixing.calls):
                raise NotImplementedError("the number of its layers depends on the text")
            self._calls = mixing.calls
            yield pack.predicting, hidden.index_select(0, pack.rows[: len(pack.predicting)])
