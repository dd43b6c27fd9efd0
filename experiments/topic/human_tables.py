"""Make the paper's results on people: Tables 3, 4 and 8, Figure 2, α and the challenging set."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from pairscore import stats
from pairscore.experiments.crowd.agreement import krippendorff_alpha
from pairscore.experiments.tables import OURS, Gap, Table, published, table
from pairscore.experiments.topic import votes
from pairscore.experiments.topic.dataset import Dataset
from pairscore.experiments.topic.instances import SETTINGS
from pairscore.reports import Figure, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHARES = ("TOP %", "both okay %", "NOM %")
MENTION_GROUPS = {
    "0": pl.col("mentions") == 0,
    "1": pl.col("mentions") == 1,
    "2+": pl.col("mentions") >= 2,
}
_PAPER_TABLE_3 = published(
    ("setting", "labels", *SHARES, "α interval"),
    [
        ("C+S+A", 8039, 55.3, 1.49, 43.2, 0.689),
        ("S+A", 8094, 52.9, 3.47, 43.6, 0.699),
        ("A", 7621, 1.86, 96.7, 1.42, 0.074),
    ],
)
_PAPER_TABLE_4 = published(
    ("mentions", "instances", "mean r", "SD"),
    [("0", 1082, 0.48, 0.43), ("1", 197, 0.87, 0.25), ("2+", 76, 0.90, 0.22)],
)
_PAPER_TABLE_8 = published(
    ("setting", "labels", *SHARES),
    [
        ("C+S+A", 1853, 65.7, 1.73, 32.5),
        ("S+A", 1900, 54.9, 8.47, 36.6),
        ("A", 1732, 2.02, 97.1, 0.88),
    ],
)
_CONTEXT = ("instances", "Δ ≠ 0", "Δ ≠ 0 %", "challenging TOP", "challenging NOM")
_PAPER_CONTEXT = published(_CONTEXT, [(1355, None, 53.0, 209, 102)])


def section(data: Dataset) -> Section:
    blocks: list[str | Table | Figure] = [data.note] if data.note else []
    blocks += [table_3(data), table_4(data), figure_2(data), context_effect(data), table_8(data)]
    return Section(f"Topicalization, people: {data.title}", blocks)


def _distribution(counts: pl.DataFrame | Gap) -> dict[str, Any]:
    if isinstance(counts, Gap):
        return dict.fromkeys(("labels", *SHARES), counts)
    totals = counts.select(votes.COUNTS).sum().row(0)
    shares = [100 * n / sum(totals) if sum(totals) else Gap("undefined: no items") for n in totals]
    return {"labels": sum(totals), **dict(zip(SHARES, shares, strict=True))}


def _alpha(counts: pl.DataFrame | Gap, metric: str) -> float | Gap:
    if isinstance(counts, Gap):
        return counts
    alpha = krippendorff_alpha(counts.select(votes.COUNTS).to_numpy(), metric)
    return Gap("undefined: no variation") if alpha is None else alpha


def table_3(data: Dataset) -> Table:
    rows = []
    for setting in SETTINGS:
        counts = data.votes_in(setting)
        alphas = {f"α {metric}": _alpha(counts, metric) for metric in ("interval", "ordinal")}
        rows.append({"source": OURS, "setting": setting, **_distribution(counts), **alphas})
    return table(
        f"topic-table3-{data.key}",
        f"Table 3. Labels and Krippendorff's α: {data.title}",
        rows + _PAPER_TABLE_3,
        "The paper's α is weighted by TOP < both okay < NOM; it does not say by which metric.",
        {"α interval": 3, "α ordinal": 3},
    )


def _ratio_row(mentions: str, ratios: pl.Series | Gap) -> dict[str, Any]:
    row = {"source": OURS, "mentions": mentions}
    if isinstance(ratios, Gap):
        return row | dict.fromkeys(("instances", "mean r", "SD"), ratios)
    spread = ratios.std() if len(ratios) > 1 else Gap("undefined: too few items")
    return row | {"instances": len(ratios), "mean r": stats.mean(ratios, t=False), "SD": spread}


def table_4(data: Dataset) -> Table:
    counts = data.votes_in("C+S+A")
    groups: dict[str, pl.Series | Gap]
    if isinstance(counts, Gap):
        groups = dict.fromkeys(MENTION_GROUPS, counts)
    elif isinstance(data.instances, Gap):
        assert data.mentioned is not None
        ratios = votes.ratios(counts).join(data.mentioned, on="item")
        groups = {
            "0": ratios.filter(mentioned=False)["ratio"],
            "1+": ratios.filter(mentioned=True)["ratio"],
            **dict.fromkeys(("1", "2+"), data.instances),
        }
    else:
        ratios = votes.ratios(counts).join(data.instances, on="item")
        groups = {name: ratios.filter(group)["ratio"] for name, group in MENTION_GROUPS.items()}
    return table(
        f"topic-table4-{data.key}",
        f"Table 4. People's ratio r in C+S+A, by earlier mentions: {data.title}",
        [_ratio_row(*group) for group in groups.items()] + _PAPER_TABLE_4,
        "r is the share of votes for は, with “both okay” as half a vote for each.",
        {"mean r": 3, "SD": 3},
    )


def figure_2(data: Dataset) -> Figure | str:
    counts = data.votes_in("C+S+A", "S+A")
    if isinstance(counts, Gap):
        return f"Figure 2, the histogram of Δ, is not drawn. {counts.remedy}"
    changes = votes.deltas(counts)["delta"].to_numpy()

    def draw(axes: "Axes") -> None:
        # Bins are centred on 0, and the rounding is symmetric in the sign.
        axes.hist(changes.round(1), np.linspace(-1.05, 1.05, 22).tolist(), edgecolor="white")
        axes.set(xlabel="Δ = r(C+S+A) − r(S+A)", ylabel="instances")

    return Figure(
        f"topic-figure2-{data.key}",
        f"Figure 2. How context changes people's ratio: {data.title}",
        draw,
        f"{len(changes):,} instances.",
        (6.0, 3.2),
    )


def context_effect(data: Dataset) -> Table:
    counts, chosen = data.votes_in("C+S+A", "S+A"), data.challenging_set()
    values: list[Any] = [chosen] * len(_CONTEXT)
    if not isinstance(counts, Gap) and not isinstance(chosen, Gap):
        changed = (votes.deltas(counts)["delta"] != 0).to_numpy()
        sizes = [chosen.filter(choice=choice).height for choice in ("TOP", "NOM")]
        values = [len(changed), int(changed.sum()), float(100 * changed.mean()), *sizes]
    return table(
        f"topic-context-{data.key}",
        f"The effect of context, and the challenging set: {data.title}",
        [{"source": OURS, **dict(zip(_CONTEXT, values, strict=True))}, *_PAPER_CONTEXT],
        _challenging_note(data),
        1,
    )


def _challenging_note(data: Dataset) -> str:
    rule = (
        "The challenging set has r > 0.5 and Δ above its upper quartile (TOP), or r < 0.5 and Δ "
        "below its lower quartile (NOM)"
    )
    if isinstance(data.instances, Gap):
        return (
            f"{rule}. Ours is by votes alone: the paper also requires that the original text has "
            "that particle, which needs NTC_DIR."
        )
    return f"{rule}, and that particle in the original text."


def table_8(data: Dataset) -> Table:
    chosen, rows = data.challenging_set(), []
    for setting in SETTINGS:
        counts = chosen if isinstance(chosen, Gap) else data.votes_in(setting)
        if not isinstance(counts, Gap) and not isinstance(chosen, Gap):
            counts = counts.join(chosen, on="item", how="semi")
        rows.append({"source": OURS, "setting": setting, **_distribution(counts)})
    return table(
        f"topic-table8-{data.key}",
        f"Table 8. Labels in the challenging set: {data.title}",
        rows + _PAPER_TABLE_8,
        _challenging_note(data),
    )
