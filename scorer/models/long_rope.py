"""LongRoPE, as in Phi-3: a text past a certain length has all of its tokens rotated in another way.

Long and short texts can then share no node, so they get separate trees on the same decoder.
"""

from dataclasses import dataclass
from typing import cast

from pairscore.models.base import Model, Plan, Progress, Scores, Wanted
from pairscore.models.decoder import Decoder
from pairscore.models.plain import SplitModel
from pairscore.models.tree import TreeModel
from pairscore.plan.sequences import Sequences


@dataclass
class _LongTexts:
    """Runs a model on the decoder with its rotation for long texts."""

    model: TreeModel

    def __post_init__(self) -> None:
        self.info, self.tokenizer = self.model.info, self.model.tokenizer

    @property
    def arithmetic(self) -> str:
        return self.model.arithmetic

    def plan(self, sequences: Sequences, wanted: Wanted) -> Plan:
        return self.model.plan(sequences, wanted)

    def run(self, plan: Plan, progress: Progress) -> Scores:
        decoder = self.model.body
        assert isinstance(decoder, Decoder)
        decoder.long_texts = True
        try:
            return self.model.run(plan, progress)
        finally:
            decoder.long_texts = False


class _LongRopeModel(SplitModel):
    def low_precision(self) -> SplitModel:
        """Make one twin for both lengths."""
        twin = cast(TreeModel, self.short).low_precision()
        return _LongRopeModel(twin, _LongTexts(twin), self.limit)


def with_long_rope(model: TreeModel, limit: int | None) -> Model:
    """Give texts of more than `limit` tokens the long rotation, if the model has such a limit."""
    return model if limit is None else _LongRopeModel(model, _LongTexts(model), limit)
