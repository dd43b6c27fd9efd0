"""Scores masked LMs on masked copies in length buckets. The head runs only where it is read."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.models.base import ModelInfo, Plan, Progress, Scores, Wanted
from pairscore.models.collect import Collector
from pairscore.models.device import fit_budget, upload
from pairscore.models.linear import pack_linears
from pairscore.models.readout import Readout
from pairscore.plan.masks import MaskPlan, plan_masks
from pairscore.plan.packs import length_buckets
from pairscore.plan.sequences import Sequences, ranges
from pairscore.tokens.base import Tokenizer


@dataclasses.dataclass(frozen=True)
class MaskedPlan:
    copies: MaskPlan
    wanted: Wanted

    @property
    def n_forward(self) -> int:
        return self.copies.n_forward

    @property
    def n_tokens(self) -> int:
        return self.copies.n_unshared


class MaskedModel:
    def __init__(
        self,
        module: Any,
        info: ModelInfo,
        tokenizer: Tokenizer,
        batch_tokens: int | None,
        positions_from_zero: bool = False,
    ) -> None:
        """Without `positions_from_zero`, the module numbers the positions in its own way."""
        room = info.max_length and info.max_length - sum(map(len, tokenizer.frame))
        self.info = dataclasses.replace(info, max_length=room)
        self.tokenizer = tokenizer
        self._frame, self._mask_id = tokenizer.frame, tokenizer.mask_id
        self.readout, self._budget = Readout(module), fit_budget(module, batch_tokens)
        self._positions_from_zero, self._narrowed = positions_from_zero, False

    def narrow(self) -> None:
        """Compute only the rows that are read, from the last attention on."""
        base = self.readout.module.base_model
        live = pack_linears(base)

        def after_attention(*_: Any) -> None:
            live.keep(self._rows, self._total)

        def before_body(*_: Any) -> None:
            live.keep_all()

        def after_body(_module: Any, _inputs: Any, output: Any) -> None:
            output.last_hidden_state = output[0].flatten(0, 1).index_select(0, self._rows)[None]

        last = getattr(getattr(base, "encoder", None), "layer", [None])[-1]
        if (projection := getattr(getattr(last, "attention", None), "output", None)) is not None:
            projection.register_forward_pre_hook(after_attention)
        base.register_forward_pre_hook(before_body)
        base.register_forward_hook(after_body)
        self._narrowed = True

    def states(self, ids: Tensor, rows: Tensor) -> Tensor:
        """Return the head's input at `rows` of the flattened ids."""
        self._rows, self._total = rows, ids.numel()
        inputs = {}
        if self._positions_from_zero:
            inputs["position_ids"] = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
        found = self.readout.states(ids, **inputs)
        return found if self._narrowed else found.index_select(0, rows)

    @property
    def arithmetic(self) -> str:
        return self.readout.head.arithmetic

    def plan(self, sequences: Sequences, wanted: Wanted) -> MaskedPlan:
        return MaskedPlan(plan_masks(sequences), wanted)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, MaskedPlan)
        return self._budget.attempt(lambda: self._run(plan.copies, plan.wanted, progress))

    @torch.inference_mode()
    def _run(self, plan: MaskPlan, wanted: Wanted, progress: Progress) -> Scores:
        (opening, closing), device = self._frame, self.readout.module.device
        lengths, extra = plan.stop - plan.start, len(opening) + len(closing)
        collector = Collector(self.readout.head, wanted, len(plan.ids), len(lengths))
        # A head call reads the whole vocabulary's weights, so it waits for many masks.
        waiting: list[tuple[np.ndarray, Tensor]] = []

        def read_masks() -> None:
            copies = np.concatenate([copies for copies, _ in waiting])
            counts = plan.edge_bounds[copies + 1] - plan.edge_bounds[copies]
            scored = plan.scored[ranges(plan.edge_bounds[copies], counts)]
            hidden = torch.cat([states for _, states in waiting])
            collector.score(hidden, counts, plan.ids[scored], scored, copies)
            waiting.clear()

        for copies in length_buckets(lengths + extra, self._budget.tokens):
            tokens = plan.start[copies, None] + np.arange(lengths[copies[0]])
            hidden = (tokens >= plan.low[copies, None]) & (tokens < plan.high[copies, None])
            edges = [np.tile(np.array(ids, np.int64), (len(copies), 1)) for ids in self._frame]
            ids = np.hstack([edges[0], np.where(hidden, self._mask_id, plan.ids[tokens]), edges[1]])
            rows = np.arange(len(copies)) * ids.shape[1] + len(opening) + hidden.argmax(1)
            waiting.append((copies, self.states(upload(ids, device), upload(rows, device))))
            if sum(len(copies) for copies, _ in waiting) >= self._budget.tokens // 2:
                read_masks()
            progress(tokens.size / plan.n_forward)
        if waiting:
            read_masks()
        return collector.scores()
