"""Make the island paper's Table 1 and t-tests, for our models and for the author's release."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from pairscore import stats
from pairscore.experiments.islands.items import CONDITIONS, ItemSet
from pairscore.experiments.resampling import over_seeds
from pairscore.experiments.tables import (
    OURS,
    SEEDS_NOTE,
    Gap,
    Table,
    cells_over_seeds,
    published,
    table,
)
from pairscore.reports import Figure, Section, plot_estimates

Models = Mapping[str, Sequence[pl.DataFrame] | Gap]  # by the model's label, each seed's regions

ALPHA = 0.05
CONTRASTS = (("no_ext", "ext_noisl"), ("no_ext", "ext_isl"), ("ext_noisl", "ext_isl"))
EXTRACTION_AND_ISLAND = "(3a) < (3b) < (3c): extraction and the island constraint"
EXTRACTION_ONLY = "(3a) < (3b) = (3c): extraction only"
_NO_KOTO = Gap("not released", "The author released no koto sentences; our own items have them.")
_PAPER_TABLE_1 = published(
    ("model", *CONDITIONS), [("LSTM", 4.63, 4.86, 4.82), ("GPT-2", 7.15, 9.21, 9.13)]
)
_PAPER_TESTS = published(
    ("model", "contrast", "t", "reported p"),
    [
        ("LSTM", "all three", None, "> 0.05"),
        ("GPT-2", "no_ext − ext_noisl", -4.32, "< 0.001"),
        ("GPT-2", "no_ext − ext_isl", 4.54, "< 0.001"),
        ("GPT-2", "ext_noisl − ext_isl", 0.52, "0.61"),
    ],
)
_LEGEND = (
    "no_ext (3a) has no extraction; ext_noisl (3b) extracts from a koto clause; ext_isl (3c) from "
    "a relative clause."
)


def critical_means(scores: pl.DataFrame, critical: tuple[str, ...]) -> pl.DataFrame:
    """Give bits per token in the critical region: a row an item, a column a condition."""
    return (
        scores.filter(pl.col("region_name").is_in(critical))
        .group_by("item", "condition", maintain_order=True)
        .agg(mean=pl.col("surprisal").sum() / pl.col("n_tokens").sum())
        .pivot("condition", index="item", values="mean")
    )


def unevenly_tokenized(scores: pl.DataFrame, critical: tuple[str, ...]) -> int:
    """Find items whose critical region, the same text throughout, varies in its token count."""
    regions = scores.filter(pl.col("region_name").is_in(critical))
    sizes = regions.group_by("item", "condition").agg(pl.sum("n_tokens"))
    return sizes.filter(pl.col("n_tokens").n_unique().over("item") > 1)["item"].n_unique()


def contrasts(means: pl.DataFrame) -> list[dict[str, Any]]:
    """Paired t-tests by item, with Holm's correction over them."""
    pairs = [pair for pair in CONTRASTS if set(pair) <= set(means.columns)]
    tests = [stats.paired_t(means[first], means[second], t=False) for first, second in pairs]
    rows = []
    for pair, test, p_holm in zip(pairs, tests, stats.holm([t.p for t in tests]), strict=True):
        t = Gap(f"undefined: {test.note}") if test.t is None else test.t
        row = {"contrast": " − ".join(pair), "difference": test.difference}
        rows.append(row | {"t": t, "df": test.df, "p": test.p, "p_holm": p_holm})
    return rows


def pattern(tests: list[dict[str, Any]]) -> str:
    """Say which of the paper's two predictions the three `contrasts` bear out."""
    if len(tests) < len(CONTRASTS) or any(test["p_holm"] is None for test in tests):
        return "undefined: a t-test is undefined"
    ab, ac, bc = ("=" if t["p_holm"] >= ALPHA else "<" if t["t"] < 0 else ">" for t in tests)
    if ab == ac == "<" and bc != ">":
        return EXTRACTION_AND_ISLAND if bc == "<" else EXTRACTION_ONLY
    return f"neither: (3a) {ab} (3b), (3a) {ac} (3c), (3b) {bc} (3c)"


def _mean_cells(items: ItemSet, scores: pl.DataFrame) -> dict[str, Any]:
    wide = critical_means(scores, items.critical)
    cells = {c: stats.mean(wide[c], t=False) if c in wide.columns else _NO_KOTO for c in CONDITIONS}
    uneven = unevenly_tokenized(scores, items.critical)
    return cells | {"items": wide.drop_nulls().height, "uneven": uneven}


def section(items: ItemSet, models: Models) -> Section:
    means, tests, patterns = [], [], []
    for label, seeds in models.items():
        row: dict[str, Any] = {"source": OURS, "model": label}
        if isinstance(seeds, Gap):
            means.append(row | dict.fromkeys(CONDITIONS, seeds))
            tests.append(row | {"contrast": "all", "difference": seeds, "t": seeds})
            patterns.append(row | {"pattern": seeds})
            continue
        means.append(row | cells_over_seeds([_mean_cells(items, scores) for scores in seeds]))
        for seed, scores in enumerate(seeds):
            named = row | ({"seed": str(seed)} if len(seeds) > 1 else {})
            results = contrasts(critical_means(scores, items.critical))
            tests += [named | result for result in results]
            patterns.append(named | {"pattern": pattern(results)})
    blocks: list[str | Table | Figure] = [
        table(
            f"islands-table1-{items.key}",
            f"Table 1. Mean surprisal in the critical region: {items.title}",
            means + _PAPER_TABLE_1,
            f"{_LEGEND} The critical region runs from the head noun to the end. Ours are bits per "
            "token, averaged over items, with 95% bootstrap intervals; compare conditions, not "
            "models, since tokens differ. “uneven” counts items whose critical region has more "
            "tokens in one condition than in another. The paper's rows are on its own, "
            f"unreleased items. {SEEDS_NOTE}",
        ),
        table(
            f"islands-tests-{items.key}",
            f"Paired t-tests by item: {items.title}",
            tests + _PAPER_TESTS,
            "Holm's correction is over each seed's tests. The paper's t values have its signs.",
        ),
    ]
    if not isinstance(items.frame, Gap) and set(items.frame["condition"]) == set(CONDITIONS):
        paper = published(("model", "pattern"), [("LSTM", "neither"), ("GPT-2", EXTRACTION_ONLY)])
        title = f"Which predicted pattern holds: {items.title}"
        note = f"< and > mean a Holm-corrected p below {ALPHA}; = means only that it is not."
        blocks.append(table(f"islands-pattern-{items.key}", title, patterns + paper, note))
        blocks += [
            by_region(items, label, seeds)
            for label, seeds in models.items()
            if not isinstance(seeds, Gap)
        ]
    return Section(f"Islands: {items.title}", blocks)


def by_region(items: ItemSet, label: str, seeds: Sequence[pl.DataFrame]) -> Figure:
    rows = []
    places = seeds[0].select("condition", "region_name").drop_nulls().unique(maintain_order=True)
    for condition, region in places.iter_rows():
        parts = [scores.filter(condition=condition, region_name=region) for scores in seeds]
        bits = over_seeds([stats.mean(part["mean_surprisal"], t=False) for part in parts])
        name = f"{region} (critical)" if region in items.critical else region
        rows.append({"condition": condition, "region": name, **bits.columns("bits")})
    frame = pl.DataFrame(rows)
    return Figure(
        f"islands-regions-{label}",
        f"Surprisal by region: {label}, {items.title}",
        lambda axes: plot_estimates(
            axes, frame, "region", "bits", "condition", label="bits per token", lines=True
        ),
        f"Bars are 95% bootstrap intervals over items. {SEEDS_NOTE}",
        (7.0, 2.8),
    )
