"""Scores masked LMs on masked copies in length buckets. The head runs only where it is read."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from pairscore.models.base import ModelInfo, Plan, Progress, Scores, Wanted
from pairscore.models.budget import Budget
from pairscore.models.collect import Collector
from pairscore.models.device import upload
from pairscore.models.linear import LiveRows
from pairscore.models.readout import Readout
from pairscore.plan.masks import MaskPlan, plan_masks
from pairscore.plan.packs import length_buckets
from pairscore.plan.sequences import Sequences, ranges
from pairscore.tokens.base import Frame, Tokenizer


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


@dataclasses.dataclass
class MaskedModel:
    info: ModelInfo
    tokenizer: Tokenizer
    readout: Readout
    budget: Budget
    frame: Frame
    reads_earlier: bool = False  # a mask's prediction lies one place before it, as in GPT-BERT
    positions_from_zero: bool = False  # else the module numbers the positions in its own way

    def __post_init__(self) -> None:
        self._narrowing: list[RemovableHandle] = []
        self._live = LiveRows()

    def narrow(self, live: LiveRows) -> None:
        """Compute only the rows that are read, from the last attention on."""
        base, self._live = self.readout.module.base_model, live

        def after_attention(*_: Any) -> None:
            live.keep(self._rows, self._total)

        def after_body(_module: Any, _inputs: Any, output: Any) -> None:
            live.keep_all()
            output.last_hidden_state = output[0].flatten(0, 1).index_select(0, self._rows)[None]

        self._narrowing.append(base.register_forward_hook(after_body))
        last = getattr(getattr(base, "encoder", None), "layer", [None])[-1]
        if (projection := getattr(getattr(last, "attention", None), "output", None)) is not None:
            self._narrowing.append(projection.register_forward_pre_hook(after_attention))

    def widen(self) -> None:
        """Undo `narrow`."""
        while self._narrowing:
            self._narrowing.pop().remove()

    def states(self, ids: Tensor, rows: Tensor) -> Tensor:
        """Return the head's input at `rows` of the flattened ids."""
        self._rows, self._total = rows, ids.numel()
        self._live.keep_all()  # the last pass may have run out of memory half-way
        inputs = {}
        if self.positions_from_zero:
            inputs["position_ids"] = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
        found = self.readout.states(ids, **inputs)
        return found if self._narrowing else found.index_select(0, rows)

    @property
    def arithmetic(self) -> str:
        return self.readout.head.arithmetic

    def plan(self, sequences: Sequences, wanted: Wanted) -> MaskedPlan:
        return MaskedPlan(plan_masks(sequences), wanted)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        assert isinstance(plan, MaskedPlan)
        return self.budget.attempt(lambda: self._run(plan.copies, plan.wanted, progress))

    @torch.inference_mode()
    def _run(self, plan: MaskPlan, wanted: Wanted, progress: Progress) -> Scores:
        (opening, closing), device = self.frame, self.readout.module.device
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

        for copies in length_buckets(lengths + extra, self.budget.tokens):
            tokens = plan.start[copies, None] + np.arange(lengths[copies[0]])
            hidden = (tokens >= plan.low[copies, None]) & (tokens < plan.high[copies, None])
            edges = [np.tile(np.array(ids, np.int64), (len(copies), 1)) for ids in self.frame]
            masked = np.where(hidden, self.tokenizer.mask_id, plan.ids[tokens])
            ids = np.hstack([edges[0], masked, edges[1]])
            places = len(opening) + hidden.argmax(1) - self.reads_earlier
            rows = np.arange(len(copies)) * ids.shape[1] + places
            waiting.append((copies, self.states(upload(ids, device), upload(rows, device))))
            if sum(len(copies) for copies, _ in waiting) >= self.budget.tokens // 2:
                read_masks()
            progress(tokens.size / plan.n_forward)
        if waiting:
            read_masks()
        return collector.scores()
