"""Run suites under several models, one in memory at a time."""

import dataclasses
import gc
from collections.abc import Sequence
from typing import Any

import polars as pl

from pairscore.api import Scorer
from pairscore.engine.results import model_labels, stacked_provenance
from pairscore.settings import ModelSettings
from pairscore.suites.reading import Suite
from pairscore.suites.running import score_suites


def sweep_suites(
    suites: Sequence[Suite], models: Sequence[ModelSettings], chat: bool, progress: bool
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, Any]]:
    """Give the verdicts and the regions' scores, stacked model by model, and their provenance."""
    verdicts, regions, provenances = [], [], []
    for settings in models:
        scorer = Scorer(**dataclasses.asdict(settings), chat=chat)
        judged, scored = score_suites(suites, scorer, progress)
        labels = {name: pl.lit(text) for name, text in model_labels(settings, models).items()}
        verdicts.append(judged.with_columns(**labels))
        regions.append(scored.with_columns(**labels))
        provenances.append(scorer.provenance)
        del scorer
        gc.collect()  # a model's modules refer to each other, so counting does not free it
    return pl.concat(verdicts), pl.concat(regions), stacked_provenance(provenances)
