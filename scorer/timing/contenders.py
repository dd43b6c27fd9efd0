"""pairscore itself, and the plain reference, in the form that a `Lane` runs."""

from typing import TYPE_CHECKING, Any

from pairscore.settings import Layout, ModelSettings, Request

if TYPE_CHECKING:
    import polars as pl

Sequence = tuple[list[int], int]  # token ids, and the place of the first scored one


class Ours:
    def __init__(self, settings: ModelSettings) -> None:
        from pairscore.api import Scorer

        self.scorer = Scorer(**vars(settings))
        self.engine = self.scorer._engine
        self.scorer.score({"item": [0, 0], "context": ["a", "a"], "text": ["b c", "b d"]})

    def score(self, table: Any) -> list[float | None]:
        return self.scorer.score(table)["logprob"].to_list()

    def _prepare(self, table: Any) -> Any:
        from pairscore.io.frames import as_frame
        from pairscore.stimuli.table import to_stimuli

        work = to_stimuli(as_frame(table), Layout(), self.engine.settings.separator)
        return self.engine.prepare(work, Request())

    def work(self, table: Any) -> dict[str, Any]:
        """How much there is to do. Operations are counted for Transformers on the tree."""
        batch, model = self._prepare(table), self.engine.model
        tree, size = (
            getattr(batch.plan, "tree", None),
            getattr(getattr(model, "head", None), "size", None),
        )
        count = getattr(getattr(model, "body", None), "operations", None)
        if operations := (count(tree) if count and size else None):
            operations += 2 * size * model.head.vocabulary * int(tree.predicts.sum())  # type: ignore
        return {
            "sentences": len(batch.encoded.sequences),
            "tokens": len(batch.encoded.sequences.ids),
            "forward": batch.n_forward,
            "operations": operations,
        }

    def sequences(self, table: Any) -> dict[int, Sequence]:
        """The token ids of each row that is scored."""
        encoded = self._prepare(table).encoded
        ids, bounds, first = (
            getattr(encoded.sequences, name) for name in ("ids", "bounds", "first")
        )
        return {
            row: (ids[bounds[i] : bounds[i + 1]].tolist(), int(first[i]))
            for i, row in enumerate(encoded.rows["_row"])
        }

    def alone(self, table: "pl.DataFrame") -> list[float | None]:
        """Each item's scores when it is scored by itself."""
        return [score for item in table.partition_by("item") for score in self.score(item)]

    def is_masked(self) -> bool:
        return self.engine.model.info.masked


class Reference:
    """For each sentence, one unpadded, uncached float32 pass of the model's own forward."""

    def __init__(self, settings: ModelSettings) -> None:
        import torch
        import transformers

        from pairscore.models.device import choose_device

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
        import torch

        scores = []
        for ids, first in sequences:
            tokens, first = torch.tensor(ids, device=self.model.device), max(first, 1)
            logits = self.model(tokens[None], use_cache=False).logits[0, first - 1 : -1]
            picked = logits.log_softmax(-1).gather(1, tokens[first:, None])
            scores.append(float(picked.cpu().double().sum()))
        return scores

    def score_in_float64(self, sequences: list[Sequence]) -> list[float]:
        """The same with far less rounding, which shows the reference's own error."""
        self.model.double()
        try:
            return self.score(sequences)
        finally:
            self.model.float()
