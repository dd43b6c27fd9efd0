"""Runs one model over everything that the two papers ask of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pairscore.experiments.islands.items import ItemSet
from pairscore.experiments.models import Subject
from pairscore.experiments.steps import Result
from pairscore.experiments.tables import Gap
from pairscore.experiments.topic import instances
from pairscore.experiments.topic.dataset import Dataset
from pairscore.experiments.topic.model_tables import model_ratios


@dataclass(frozen=True)
class Evaluation:
    """One model's results, by the key of the data set or item set."""

    provenance: dict[str, Any]
    training: dict[str, Any]
    topic: dict[str, pl.DataFrame] = field(default_factory=dict)  # ratios
    islands: dict[str, pl.DataFrame] = field(default_factory=dict)  # region-level scores
    scores: dict[str, Result] = field(default_factory=dict)  # as scored, by a file's stem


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
    return result


def _by_instance(scores: pl.DataFrame, described: pl.DataFrame) -> pl.DataFrame:
    """The scores as `pairscore compare` wants them: one item in all settings, with its labels."""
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
    return model.score(items.title, frame, {}, level="region", regions=regions)
