"""Run one model over everything that the two papers ask of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.experiments.islands.items import ItemSet
from pairscore.experiments.models import Subject, Training
from pairscore.experiments.profiles import GPT2
from pairscore.experiments.steps import Result
from pairscore.experiments.tables import Gap
from pairscore.experiments.topic import argument, instances
from pairscore.experiments.topic.dataset import Dataset
from pairscore.experiments.topic.model_tables import model_ratios


@dataclass(frozen=True)
class Evaluation:
    """The results of one model, or of one seed of it, by the key of the data set or item set."""

    provenance: dict[str, Any]
    training: Training | None
    topic: dict[str, pl.DataFrame] = field(default_factory=dict)  # ratios
    arguments: dict[str, pl.DataFrame] = field(default_factory=dict)  # ratios in variants of A
    unrelated: dict[str, pl.DataFrame] = field(default_factory=dict)  # ratios after other contexts
    islands: dict[str, pl.DataFrame] = field(default_factory=dict)  # region-level scores
    scores: dict[str, Result] = field(default_factory=dict)  # as scored, by a file's stem

    @property
    def left_to_right(self) -> bool:
        return bool(self.provenance["method"] == "causal")

    @property
    def seed(self) -> int:
        return self.training.seed if self.training else 0

    @property
    def architecture(self) -> str | None:
        """Name it as a recipe does. It is known only of our models and the island paper's GPT-2."""
        if self.training:
            return self.training.recipe.architecture
        return "transformer" if is_gpt2(self.provenance["model"]) else None


Results = Mapping[str, Sequence[Evaluation] | Gap]  # by the model's label, one for each seed


def is_gpt2(name: str) -> bool:
    """Tell whether a hub name or a folder is called as the island paper's Transformer is."""
    return Path(name).name == Path(GPT2).name


def evaluate(
    model: Subject, datasets: Sequence[Dataset], item_sets: Sequence[ItemSet]
) -> Evaluation:
    result = Evaluation(model.provenance, model.training)
    for items in item_sets:
        if not isinstance(items.frame, Gap):
            scores = _regions(model, items, items.frame)
            result.scores[f"islands-{items.key}"] = scores
            result.islands[items.key] = scores[0]
    for data in datasets:
        if not isinstance(data.instances, Gap):
            # A masked model fills in the particle, as people did.
            settings = {"method": "cloze"} if model.masked else {}
            stimuli = instances.stimuli(data.instances)
            scores = model.score(data.title, stimuli, settings, truncate=True)
            result.scores[f"topic-{data.key}"] = (
                _by_instance(scores[0], data.instances),
                scores[1],
            )
            result.topic[data.key] = model_ratios(scores[0])
            if model.training:
                result.unrelated[data.key] = _unrelated_ratios(model, data.title, data.instances)
            if not model.masked:
                ratios = argument.variant_ratios(model, data.title, data.instances, scores[0])
                result.arguments[data.key] = ratios
    return result


def _unrelated_ratios(model: Subject, title: str, described: pl.DataFrame) -> pl.DataFrame:
    """Compute ratios in C+S+A, each with the context of the instance half the data set away.

    A control: a model may gain from having read any text, whatever it says.
    """
    far_away = (pl.int_range(pl.len()) + pl.len() // 2) % pl.len()
    swapped = described.with_columns(pl.col("context").gather(far_away))
    stimuli = instances.stimuli(swapped).filter(setting="C+S+A")
    return model_ratios(model.score(f"{title}, other contexts", stimuli, {}, truncate=True)[0])


def _by_instance(scores: pl.DataFrame, described: pl.DataFrame) -> pl.DataFrame:
    """Arrange the scores for `pairscore compare`: one item in all settings, with its labels."""
    labels = described.select("item", "corpus", "original", "mentions")
    named = scores.with_columns(item="instance").drop("instance")
    return named.join(labels, on="item", how="left", maintain_order="left")


def author_tokens(model: Subject, items: ItemSet) -> pl.DataFrame | Gap:
    """Token surprisals as the island paper's author computed them: with no start token."""
    if isinstance(items.frame, Gap):
        return items.frame
    text = pl.concat_str(*items.lead, *items.critical)
    stimuli = items.frame.select("item", "condition", text=text)
    return model.score(items.title, stimuli, {"bos": "none"}, level="token")[0]


def _regions(model: Subject, items: ItemSet, frame: pl.DataFrame) -> Result:
    regions = (*items.lead, *items.critical)
    if model.masked:
        # Each scored token costs a masked model a pass, so only the critical ones are scored.
        frame = frame.with_columns(context=pl.concat_str(items.lead)).drop(items.lead)
        regions = items.critical
    settings = {"method": "pll"} if model.masked else {}
    return model.score(items.title, frame, settings, level="region", regions=regions)
