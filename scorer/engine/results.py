"""Putting the user's rows and their scores side by side, and saying which models gave them."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pairscore.settings import ModelSettings
from pairscore.stimuli.rows import beside


def attach(
    rows: pl.DataFrame, results: pl.DataFrame, labels: dict[str, str | None]
) -> pl.DataFrame:
    """Put each row of `results` after its row of `rows`, in which `_row` counts up without a gap.

    `labels` are the columns that say which model gave the scores.
    """
    first = rows["_row"][0] if rows.height else 0
    scores = results.with_columns(
        pl.lit(text, pl.String).alias(name) for name, text in labels.items()
    )
    return beside(rows[results["_row"] - first], scores.drop("_row"))


def model_labels(settings: ModelSettings, models: Sequence[ModelSettings]) -> dict[str, str | None]:
    """Make the columns that tell one model from the others that are scored with it."""
    labels: dict[str, str | None] = {"model": settings.name or settings.model}
    if len({each.revision for each in models}) > 1:
        labels["revision"] = settings.revision
    return labels


def stacked_provenance(models: list[dict[str, Any]]) -> dict[str, Any]:
    """Keep one model's record. Of several, keep what they share, and each under "models"."""
    if len(models) == 1:
        return models[0]
    common = {
        key: value
        for key, value in models[0].items()
        if all(other.get(key) == value for other in models)
    }
    names = ", ".join(dict.fromkeys(model["model"] for model in models))
    return common | {"model": names, "models": models}
