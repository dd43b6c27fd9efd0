"""Wraps pairscore, and the plain reference, in the form that a `ContenderProcess` runs."""

import contextlib
from typing import Any

import polars as pl
import torch
import transformers

from pairscore.api import Scorer
from pairscore.engine.engine import Batch
from pairscore.models.base import NoLowPrecision
from pairscore.models.decoder import Decoder
from pairscore.models.device import choose_device
from pairscore.models.head import LinearHead
from pairscore.models.tree import TreeModel, TreePlan
from pairscore.settings import Layout, ModelSettings, Request
from pairscore.stimuli.reader import StimulusReader

Sequence = tuple[list[int], int]  # token ids, and the place of the first scored one
_WARM_UP = {"item": [0, 0], "context": ["a", "a"], "text": ["b c", "b d"]}


class Ours:
    def __init__(self, settings: ModelSettings, chat: bool = False) -> None:
        self.scorer, self._chat = Scorer(**vars(settings), chat=chat), chat
        self.engine = self.scorer._engine
        self.scorer.score(_WARM_UP)

    def score(self, table: Any) -> list[float | None]:
        return self.scorer.score(table)["logprob"].to_list()

    def _prepare(self, table: Any) -> Batch:
        request = Request(chat=self._chat)
        reader = StimulusReader(Layout(), request, self.engine.settings.separator)
        return self.engine.prepare(reader.read_table(table).work, request)

    def _operations(self, batch: Batch) -> int | None:
        """Count the floating-point operations, for a model on the decoder."""
        model, plan = self.engine.model, batch.plan
        if not (isinstance(model, TreeModel) and isinstance(plan, TreePlan)):
            return None
        if not (isinstance(model.body, Decoder) and isinstance(model.head, LinearHead)):
            return None
        in_body = model.body.operations(plan.tree)
        return in_body + 2 * model.head.size * model.head.vocabulary * int(plan.tree.predicts.sum())

    def work(self, table: Any) -> dict[str, Any]:
        """Count the sentences, tokens, nodes and operations."""
        batch = self._prepare(table)
        return {
            "sentences": len(batch.encoded.sequences),
            "tokens": len(batch.encoded.sequences.ids),
            "forward": batch.n_forward,
            "operations": self._operations(batch),
        }

    def sequences(self, table: Any) -> dict[int, Sequence]:
        """Return the token ids of each row that is scored."""
        encoded = self._prepare(table).encoded
        ids, bounds = encoded.sequences.ids, encoded.sequences.bounds
        return {
            row: (ids[bounds[i] : bounds[i + 1]].tolist(), int(encoded.sequences.first[i]))
            for i, row in enumerate(encoded.rows["_row"])
        }

    def alone(self, table: pl.DataFrame) -> list[float | None]:
        """Score each item by itself."""
        return [score for item in table.partition_by("item") for score in self.score(item)]

    def is_masked(self) -> bool:
        return self.engine.model.info.masked


class Fast(Ours):
    """Runs `--fast`. Making the 16-bit weights is start-up; sampling and rescoring are timed."""

    def __init__(self, settings: ModelSettings, chat: bool = False) -> None:
        super().__init__(settings, chat)
        with contextlib.suppress(NoLowPrecision):  # `record` will name it
            self.engine.run(self._prepare(_WARM_UP), model=self.engine.low_precision_model)

    def score(self, table: Any) -> list[float | None]:
        return self.scorer.score(table, fast=True)["logprob"].to_list()

    def record(self) -> dict[str, Any]:
        """Return what the provenance of the last call says of the mode."""
        return self.scorer.provenance["fast"]


class Reference:
    """Scores each sentence by one unpadded, uncached float32 pass of the model's own forward."""

    def __init__(self, settings: ModelSettings) -> None:
        transformers.logging.disable_progress_bar()
        model = transformers.AutoModelForCausalLM.from_pretrained(
            settings.model,
            revision=settings.revision,
            dtype=torch.float32,
            trust_remote_code=settings.trust_remote_code,
            weights_only=not settings.allow_pickle,
        )
        if getattr(model.config, "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")
        self.model = model.to(choose_device(settings.device)).eval().requires_grad_(False)

    def score(self, sequences: list[Sequence]) -> list[float]:
        scores = []
        for ids, first in sequences:
            tokens, first = torch.tensor(ids, device=self.model.device), max(first, 1)
            logits = self.model(tokens[None], use_cache=False).logits[0, first - 1 : -1]
            picked = logits.log_softmax(-1).gather(1, tokens[first:, None])
            scores.append(float(picked.cpu().double().sum()))
        return scores

    def score_in_float64(self, sequences: list[Sequence]) -> list[float]:
        """Score with far less rounding, which shows the reference's own error."""
        self.model.double()
        try:
            return self.score(sequences)
        finally:
            self.model.float()
