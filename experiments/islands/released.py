"""Summarise the author's released per-token surprisals, and set ours against them."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from pairscore import stats
from pairscore.experiments.islands.tables import contrasts
from pairscore.experiments.tables import Gap, Table, published, table
from pairscore.reports import Section

_UNITS = {"LSTM": "nats", "GPT-2": "bits"}
_PAIR = ("no_ext", "ext_isl")
_STATISTICS = (*(f"{c}, {over}" for over in ("tokens", "items") for c in _PAIR), "t", "df", "p")
_AGREEMENT = ("author's tokens", "same span", "mean difference", "largest difference", "ρ")


def section(
    tokens: Mapping[str, pl.DataFrame] | Gap, label: str, ours: pl.DataFrame | Gap
) -> Section:
    theirs = tokens if isinstance(tokens, Gap) else tokens["GPT-2"]
    blocks = [statistics(tokens), agreement(theirs, label, ours)]
    return Section("Islands: the author's released surprisals", blocks)


def critical_item_means(tokens: pl.DataFrame) -> pl.DataFrame:
    """Average into a row for each item, and a column for each condition."""
    critical = tokens.filter("critical")
    return critical.pivot("condition", index="item", values="surprisal", aggregate_function="mean")


def statistics(tokens: Mapping[str, pl.DataFrame] | Gap) -> Table:
    rows = []
    for model, unit in _UNITS.items():
        row: dict[str, Any] = {"source": "recomputed", "model": model, "unit": unit}
        if isinstance(tokens, Gap):
            rows.append(row | dict.fromkeys(_STATISTICS, tokens))
            continue
        critical = tokens[model].filter("critical")
        items = critical_item_means(tokens[model])
        (test,) = contrasts(items)
        values = [
            *(critical.filter(condition=c)["surprisal"].mean() for c in _PAIR),
            *(items[c].mean() for c in _PAIR),
            *(test[name] for name in ("t", "df", "p")),
        ]
        rows.append(row | dict(zip(_STATISTICS, values, strict=True)))
    paper = published(("model", *_STATISTICS[:2]), [("LSTM", 4.63, 4.82), ("GPT-2", 7.15, 9.13)])
    return table(
        "islands-released",
        "Critical-region surprisal of the paper's two models on the author's 16 sentences",
        rows + paper,
        "Means are over all critical tokens, and over items' means; t is paired by item. The "
        "release has no koto condition and is not the paper's item set. Its LSTM file counts the "
        "closing </s> as critical in all sentences but one, which we leave as it is.",
        3,
    )


def agreement(theirs: pl.DataFrame | Gap, label: str, ours: pl.DataFrame | Gap) -> Table:
    """Our token surprisals, scored with no start token, against those in the author's file."""
    values: list[Any] = [theirs if isinstance(theirs, Gap) else ours] * len(_AGREEMENT)
    if not isinstance(theirs, Gap) and not isinstance(ours, Gap):
        length = pl.col("token").str.len_chars().cast(pl.Int64)
        end = length.cum_sum().over("item", "condition")
        # The author's first token has a placeholder of 0.
        spans = theirs.with_columns(start=end - length, end=end).filter(pl.col("start") > 0)
        keys = ["item", "condition", "start", "end"]
        mine = ours.drop_nulls("surprisal").group_by(keys).agg(ours=pl.col("surprisal").sum())
        both = spans.join(mine.cast({"start": pl.Int64, "end": pl.Int64}), on=keys)
        gap = (both["ours"] - both["surprisal"]).abs()
        sizes = [gap.mean(), gap.max()] if both.height else [Gap("undefined: no same span")] * 2
        values = [
            spans.height,
            both.height,
            *sizes,
            stats.spearman(both["ours"], both["surprisal"]),
        ]
    return table(
        "islands-token-agreement",
        "Our token surprisals against the author's, on the author's 16 sentences",
        [{"model": label, **dict(zip(_AGREEMENT, values, strict=True))}],
        "Absolute differences in bits, with no start token, as in the author's file.",
        4,
    )
