"""Compute the ratio of people's votes (Equation 1), its change Δ and the challenging set.

Votes are counts, one row for each `item` and `setting`: `n_top`, `n_both`, `n_nom`.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.experiments.topic.instances import item_name

BOTH_OKAY = "どちらでも良い（この文では判断できない）"
LABELS = ("は", BOTH_OKAY, "が")
COUNTS = ("n_top", "n_both", "n_nom")
_RELEASED_SETTINGS = {"C+S+A": "ans_w", "S+A": "ans_wo"}


def read_released(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read the authors' release: each item's place in NTC with `mentioned`, and the votes."""
    path = folder / "metadata.jsonl"
    places, votes = [], []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            place = (Path(row["file_path"]).stem, int(row["sent_idx"]), int(row["ga_idx"]))
            item = item_name(*place)
            places.append((item, *place, bool(row["is_old_info"])))
            for setting, key in _RELEASED_SETTINGS.items():
                if not row[key] or set(row[key]) - set(LABELS):
                    raise ValueError(f"{key} must list some of {', '.join(LABELS)}")
                votes.append((item, setting, *(row[key].count(label) for label in LABELS)))
        except (ValueError, KeyError, TypeError) as error:
            raise PairscoreError(f"{path}, line {number}: not a row of votes: {error!r}") from error
    return (
        pl.DataFrame(places, ["item", "article", "sentence", "offset", "mentioned"], orient="row"),
        pl.DataFrame(votes, ["item", "setting", *COUNTS], orient="row"),
    )


def _fraction() -> tuple[pl.Expr, pl.Expr]:
    """Equation 1 in half votes, since "both okay" is half a vote for each particle."""
    return 2 * pl.col("n_top") + pl.col("n_both"), 2 * pl.sum_horizontal(COUNTS)


def ratios(votes: pl.DataFrame) -> pl.DataFrame:
    """Give `item`, `setting`, `ratio`."""
    top, total = _fraction()
    return votes.select("item", "setting", ratio=top / total)


def deltas(votes: pl.DataFrame) -> pl.DataFrame:
    """Give `item`, `ratio` with context, and `delta`, for items with votes in C+S+A and S+A."""
    top, total = _fraction()
    shown, hidden = (
        votes.filter(setting=setting).select("item", top=top, total=total)
        for setting in ("C+S+A", "S+A")
    )
    # One division of integers, so that equal fractions give equal floats. Subtracting two rounded
    # ratios would move items across the quartiles, on which many of them lie.
    difference = pl.col("top") * pl.col("total_0") - pl.col("top_0") * pl.col("total")
    return shown.join(hidden, on="item", suffix="_0", maintain_order="left").select(
        "item",
        ratio=pl.col("top") / pl.col("total"),
        delta=difference / (pl.col("total") * pl.col("total_0")),
    )


def challenging_set(votes: pl.DataFrame, instances: pl.DataFrame | None) -> pl.DataFrame:
    """Give `item` and `choice` (TOP or NOM) where context moved people furthest towards it.

    The paper also requires that the original text made that choice, which takes `instances`.
    """
    changes = deltas(votes)
    low, high = np.quantile(changes["delta"], [0.25, 0.75]) if changes.height else (0.0, 0.0)
    ratio, delta = pl.col("ratio"), pl.col("delta")
    choice = (
        pl.when((ratio > 0.5) & (delta > high))
        .then(pl.lit("TOP"))
        .when((ratio < 0.5) & (delta < low))
        .then(pl.lit("NOM"))
    )
    chosen = changes.select("item", choice=choice).drop_nulls()
    if instances is None:
        return chosen
    originals = instances.select("item", choice="original")
    return chosen.join(originals, on=["item", "choice"], how="semi", maintain_order="left")
