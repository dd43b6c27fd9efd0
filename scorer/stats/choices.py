"""Which sentence the model prefers: accuracy, preference and agreement with people."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy import special

from pairscore.stats import estimates
from pairscore.stats.bootstrap import Bootstrap
from pairscore.stats.estimates import notes
from pairscore.stats.items import UNPAIRED, Row, usable
from pairscore.stats.question import Question

_ROUNDING = 1e-9  # float64 sums of the same numbers in another order
_PRECISION = 1e-3  # nats: how far two passes over the same tokens may differ


def with_margin(items: pl.DataFrame, n_conditions: int) -> pl.DataFrame:
    """Add `_margin`: the first condition's lead over the best of the others, 0 for a tie."""
    others = range(1, n_conditions)
    margin = pl.col("_value0") - pl.max_horizontal(f"_value{place}" for place in others)
    same = pl.col("_same0") & pl.any_horizontal(f"_same{place}" for place in others)
    tie = margin.abs() <= pl.when(same).then(_PRECISION).otherwise(_ROUNDING)
    return items.with_columns(
        _margin=pl.when(pl.col("_state") == 0).then(pl.when(tie).then(0.0).otherwise(margin))
    )


def accuracy(items: pl.DataFrame, question: Question) -> Iterator[Row]:
    """The share of items whose first condition wins. A tie is no win."""
    good, counts = usable(items)
    wins, ties, n = int((good["_margin"] > 0).sum()), int((good["_margin"] == 0).sum()), len(good)
    share = estimates.proportion(wins, n, question.bootstrap, question.interval == "wilson")
    tally = {"correct": wins, "ties": ties, "wrong": n - wins - ties}
    yield {"n": n, **share.columns("accuracy"), **tally, **counts, "note": share.note}


def preference(items: pl.DataFrame, bootstrap: Bootstrap) -> Iterator[Row]:
    """The mean preference ratio, and the share of items where it exceeds one half."""
    good, counts = usable(items)
    margin = good["_margin"].to_numpy()
    ratio = estimates.mean(special.expit(margin), bootstrap)
    share = estimates.proportion(int((margin > 0).sum()), len(margin), bootstrap)
    yield {
        "n": len(good),
        **ratio.columns("ratio"),
        **share.columns("preferred"),
        "ties": int((margin == 0).sum()),
        **counts,
        "note": ratio.note,
    }


def changes(
    items: pl.DataFrame, keys: Sequence[str], setting: str, levels: Sequence[str]
) -> pl.DataFrame:
    """One row an item: `_delta`, its ratio in the first setting less that in the second."""
    rated = ["_rating"] if "_rating" in items.columns else []
    ratios = items.with_columns(_ratio=special.expit(items["_margin"].to_numpy()))
    first, second = (
        ratios.filter(pl.col(setting).cast(pl.String) == level).select(
            *keys, pl.col("_ratio", "_state", *rated).name.suffix(str(place))
        )
        for place, level in enumerate(levels)
    )
    both = first.join(
        second, on=keys, how="full", coalesce=True, nulls_equal=True, maintain_order="left_right"
    )
    return both.with_columns(
        # Rounded, so that 5/6 - 4/6 and 2/6 - 1/6 share a rank.
        *[(pl.col("_rating0") - pl.col("_rating1")).round(12).alias(name) for name in rated],
        _delta=(pl.col("_ratio0") - pl.col("_ratio1")).fill_nan(None),
        _state=pl.max_horizontal(pl.col("_state0", "_state1").fill_null(UNPAIRED)),
    )


def delta(changed: pl.DataFrame, bootstrap: Bootstrap) -> Iterator[Row]:
    """The mean change, and its rank correlation with the change in ratings."""
    good, counts = usable(changed)
    change = estimates.mean(good["_delta"], bootstrap)
    row = {"n": len(good), **change.columns("delta")}
    note = change.note
    if "_rating" in good.columns:
        rated = good.drop_nulls("_rating")
        rho = estimates.spearman(rated["_delta"], rated["_rating"], bootstrap)
        row |= {**rho.columns("rho"), "unrated": len(good) - len(rated)}
        note = notes(note, rho.note)
    yield {**row, **counts, "note": note}


def correlation(table: pl.DataFrame, score: str, bootstrap: Bootstrap) -> Iterator[Row]:
    """Spearman's rho between `score` and the ratings, of items or of their sentences."""
    good, counts = usable(table)
    rated = good.drop_nulls("_rating")
    item = rated["_id"] if rated["_id"].is_duplicated().any() else None
    rho = estimates.spearman(rated[score], rated["_rating"], bootstrap, item)
    unrated = len(good) - len(rated)
    yield {"n": rho.n, **rho.columns("rho"), "unrated": unrated, **counts, "note": rho.note}


def f1(items: pl.DataFrame, conditions: Sequence[str], bootstrap: Bootstrap) -> Iterator[Row]:
    """F1 of the most probable condition. A tie goes to the later, as in Fujihara et al."""
    good, counts = usable(items)
    known = good.drop_nulls("_gold")
    places = list(range(len(conditions)))
    rest = known.select(f"_value{place}" for place in places[:0:-1]).to_numpy()
    chosen = np.where(known["_margin"].to_numpy() > 0, 0, places[-1] - rest.argmax(axis=1))
    gold = known["_gold"].replace_strict(conditions, places, return_dtype=pl.Int64)
    each, macro = estimates.f1(gold, chosen, places, bootstrap)
    tally = {"ties": int((known["_margin"] == 0).sum()), "unlabelled": len(good) - len(known)}
    for label, score in [*zip(conditions, each.values(), strict=True), ("(macro)", macro)]:
        yield {
            "class": label,
            "n": score.n,
            **score.columns("f1"),
            **tally,
            **counts,
            "note": score.note,
        }
