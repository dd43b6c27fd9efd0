"""Make the paper's Tables 1, 5, 6 and 7 on models, and the ratio by earlier mentions.

A model's `ratios` are one row an instance: `item`, and a column of r for each setting.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from pairscore import stats
from pairscore.experiments.resampling import f1_gain
from pairscore.experiments.tables import (
    OURS,
    SEEDS_NOTE,
    Gap,
    Table,
    cells_over_seeds,
    percent,
    published,
    table,
)
from pairscore.experiments.topic import votes
from pairscore.experiments.topic.dataset import NEEDS_VOTES, Dataset
from pairscore.experiments.topic.human_tables import MENTION_GROUPS
from pairscore.experiments.topic.instances import SETTINGS, blanked
from pairscore.reports import Figure, Section, plot_estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Models = Mapping[str, Sequence[pl.DataFrame] | Gap]  # by the model's label, each seed's ratios

F1 = ("macro F1", "TOP F1", "NOM F1")
_COLUMNS = ("model", "setting", "n", "ρ_r", "ρ_Δ", *F1)
_PAPER: dict[int, list[tuple[Any, ...]]] = {
    5: [
        ("TRANS-L", "C+S+A", 311, 0.67, -0.12, 83.5, 88.8, 78.3),
        ("TRANS-L", "S+A", 311, 0.60, None, 81.7, 87.6, 75.8),
        ("TRANS-S", "C+S+A", 311, 0.72, -0.07, 85.3, 89.5, 81.1),
        ("TRANS-S", "S+A", 311, 0.61, None, 83.7, 88.1, 79.3),
        ("LSTM", "C+S+A", 311, 0.69, -0.20, 81.9, 86.9, 77.0),
        ("LSTM", "S+A", 311, 0.62, None, 82.3, 87.1, 77.5),
        ("people", "C+S+A", 311, None, None, 100.0, 100.0, 100.0),
        ("people", "S+A", 311, None, None, 81.1, 86.5, 75.7),
    ],
    6: [
        ("TRANS-L", "C+S+A", 1355, 0.80, -0.04, 88.1, 89.3, 86.8),
        ("TRANS-L", "S+A", 1355, 0.78, None, 87.5, 88.8, 86.2),
        ("TRANS-S", "C+S+A", 1355, 0.80, -0.02, 87.7, 88.8, 86.5),
        ("TRANS-S", "S+A", 1355, 0.78, None, 87.3, 88.3, 86.3),
        ("LSTM", "C+S+A", 1355, 0.79, -0.01, 85.2, 86.4, 84.1),
        ("LSTM", "S+A", 1355, 0.78, None, 85.3, 86.4, 84.2),
        ("people", "C+S+A", 1355, None, None, 89.7, 91.0, 88.4),
        ("people", "S+A", 1355, None, None, 89.1, 90.4, 87.8),
    ],
    7: [
        ("TRANS-L", "A", 1355, 0.18, None, 63.8, 71.1, 56.5),
        ("TRANS-S", "A", 1355, 0.18, None, 65.9, 72.3, 59.4),
        ("LSTM", "A", 1355, 0.17, None, 65.1, 71.9, 58.4),
        ("people", "A", 1355, None, None, 36.8, 14.0, 59.3),
    ],
}
_TITLES = {5: "The challenging set", 6: "All instances", 7: "The argument alone"}
_LENGTHS = {"context": "context", "sentence": "s_ha", "argument": "argument"}


def model_ratios(scores: pl.DataFrame, measure: str = "mean_logprob") -> pl.DataFrame:
    """Equation 3 from the scores of `instances.stimuli`. Null where a sentence has no score."""
    wide = scores.pivot("condition", index=["instance", "setting"], values=measure)
    ratio = pl.Series(stats.preference_ratio(wide["TOP"], wide["NOM"]), nan_to_null=True)
    return (
        wide.with_columns(ratio=ratio)
        .pivot("setting", index="instance", values="ratio")
        .rename({"instance": "item"})
    )


def section(data: Dataset, models: Models) -> Section:
    blocks: list[str | Table | Figure] = [data.note] if isinstance(data.votes, Gap) else []
    if isinstance(data.instances, Gap):
        blocks += [comparison(number, data, models) for number in (5, 6, 7)]
    else:
        # Without votes there is no challenging set, so Table 5 has no stand-in.
        numbers = (6, 7) if isinstance(data.votes, Gap) else (5, 6, 7)
        blocks += [
            _sizes(data, data.instances),
            *(comparison(number, data, models) for number in numbers),
            *by_mentions(data, data.instances, models),
            examples(data, data.instances, models),
        ]
    return Section(f"Topicalization, models: {data.title}", list(filter(None, blocks)))


def _sizes(data: Dataset, instances: pl.DataFrame) -> Table:
    rows = []
    for part in instances.partition_by("corpus"):
        row = {"source": OURS, "corpus": part["corpus"][0], "instances": part.height}
        row |= {label: part.filter(original=label).height for label in ("TOP", "NOM")}
        rows.append(row | {name: part[c].str.len_chars().mean() for name, c in _LENGTHS.items()})
    paper = published(
        ("corpus", "instances", "TOP", "NOM", *_LENGTHS), [("NTC", 1355, 758, 597, 96.3, 50.1, 4.5)]
    )
    return table(
        f"topic-instances-{data.key}",
        f"Instances by original particle, and mean lengths in characters: {data.title}",
        rows + paper,
        digits=1,
    )


def _f1(original: pl.Series, ratio: pl.Series) -> dict[str, Any]:
    r = ratio.cast(pl.Float64).to_numpy()
    choice = np.select([r > 0.5, r <= 0.5], ["TOP", "NOM"], "unscored")
    each, macro = stats.f1(original.to_numpy(), choice, ("TOP", "NOM"))
    scores = map(percent, (macro, each["TOP"], each["NOM"]))
    return {"n": macro.n, **dict(zip(F1, scores, strict=True))}


def macro_f1(rows: pl.DataFrame, setting: str) -> stats.Estimate:
    """Compute it in points, from instances' `original` particle and a model's ratios."""
    return _f1(rows["original"], rows[setting])["macro F1"]


def auc(rows: pl.DataFrame, setting: str) -> stats.Estimate:
    """Estimate the chance that an original は has a higher ratio than an original が."""
    scored = rows.drop_nulls(setting)
    ratios = scored[setting].cast(pl.Float64).to_numpy()
    return stats.auc(ratios, (scored["original"] == "TOP").to_numpy())


def context_gain(rows: pl.DataFrame) -> stats.Estimate:
    """Macro F1 in C+S+A less that in S+A, on the instances that were scored in both."""
    scored = rows.drop_nulls(["C+S+A", "S+A"])
    shown, hidden = ((scored[setting] > 0.5).to_numpy() for setting in ("C+S+A", "S+A"))
    return f1_gain((scored["original"] == "TOP").to_numpy(), shown, hidden)


def _with_people(items: pl.DataFrame, data: Dataset, setting: str) -> pl.DataFrame | Gap:
    counts = data.votes_in(setting)
    return counts if isinstance(counts, Gap) else items.join(votes.ratios(counts), on="item")


def _model_cells(data: Dataset, items: pl.DataFrame, setting: str) -> dict[str, Any]:
    cells = _f1(items["original"], items[setting])
    both = _with_people(items, data, setting)
    cells["ρ_r"] = both if isinstance(both, Gap) else stats.spearman(both["ratio"], both[setting])
    if setting == "C+S+A":
        counts = data.votes_in("C+S+A", "S+A")
        if isinstance(counts, Gap):
            return cells | {"ρ_Δ": counts}
        both = items.join(votes.deltas(counts), on="item")
        cells["ρ_Δ"] = stats.spearman(both["delta"], both["C+S+A"] - both["S+A"])
    return cells


def items_of(number: int, data: Dataset) -> pl.DataFrame | Gap:
    """Select the instances of Table 5, 6 or 7, with their original particle."""
    if isinstance(data.instances, Gap):
        return data.instances
    items = data.instances.select("item", "original")
    if number != 5:
        return items
    chosen = data.challenging_set()
    return chosen if isinstance(chosen, Gap) else items.join(chosen, on="item", how="semi")


def comparison(number: int, data: Dataset, models: Models) -> Table:
    """Table 5, 6 or 7."""
    items, settings = items_of(number, data), ("A",) if number == 7 else ("C+S+A", "S+A")
    columns = [name for name in _COLUMNS if name != "ρ_Δ" or number != 7]
    rows = []

    def add(model: str, setting: str, cells: dict[str, Any] | Gap, *wanted: str) -> None:
        values = dict.fromkeys(wanted, cells) if isinstance(cells, Gap) else cells
        if number == 7 and data.votes_in("A") is NEEDS_VOTES:  # text alone would not supply these
            values |= dict.fromkeys(F1 if model == "people" else {"ρ_r"} & set(wanted), NEEDS_VOTES)
        rows.append({"source": OURS, "model": model, "setting": setting, **values})

    for label, seeds in models.items():
        if isinstance(items, Gap) or isinstance(seeds, Gap):
            gap = items if isinstance(items, Gap) else seeds
            assert isinstance(gap, Gap)
            add(label, ", ".join(settings), gap, *columns[3:])
            continue
        joined = [items.join(ratios, on="item") for ratios in seeds]
        for setting in settings:
            add(label, setting, cells_over_seeds([_model_cells(data, j, setting) for j in joined]))
    for setting in settings:
        both = items if isinstance(items, Gap) else _with_people(items, data, setting)
        cells = both if isinstance(both, Gap) else _f1(both["original"], both["ratio"])
        add("people", setting, cells, *F1)
    if isinstance(items, Gap):
        add("majority class", "", items, *F1)
    else:
        top = 2 * items.filter(original="TOP").height > items.height
        add("majority class", "", _f1(items["original"], pl.Series([float(top)] * items.height)))
    fewer = dict.fromkeys(
        f" {name} in {row['setting']} rests on the {row[name].n:,} that people judged."
        for row in rows
        for name in ("ρ_r", "ρ_Δ")
        if isinstance(row.get(name), stats.Estimate) and row[name].n != row["n"]
    )
    rows += published(_COLUMNS, _PAPER[number])
    return table(
        f"topic-table{number}-{data.key}",
        f"Table {number}. {_TITLES[number]}: {data.title}",
        [{name: row.get(name) for name in ("source", *columns)} for row in rows],
        "ρ_r and ρ_Δ are Spearman's correlations of r and Δ with people's. F1 is against the "
        "original particle, with は chosen where r > 0.5; n counts the instances that were scored."
        f"{''.join(fewer)} "
        f"Brackets hold 95% bootstrap intervals over instances. {SEEDS_NOTE} The paper's rows are "
        "its full-size models on NTC.",
        dict.fromkeys(F1, 1),
    )


def by_mentions(data: Dataset, instances: pl.DataFrame, models: Models) -> list[Table | Figure]:
    """Table 4's counterpart for models: does context move them towards は for a known referent?"""
    rows: list[dict[str, Any]] = []
    original = instances.select("mentions", top=pl.col("original") == "TOP")
    for name, group in MENTION_GROUPS.items():
        share = stats.mean(original.filter(group)["top"], t=False)
        row = {"model": "original text (share of は)", "mentions": name, "n": share.n}
        rows.append(row | {"r C+S+A": share})
    for label, seeds in models.items():
        if isinstance(seeds, Gap):
            rows.append({"model": label, **dict.fromkeys(("r C+S+A", "r S+A", "Δ"), seeds)})
            continue
        for name, group in MENTION_GROUPS.items():
            members = instances.filter(group)
            cells = [_mean_ratios(members.join(ratios, on="item")) for ratios in seeds]
            rows.append({"model": label, "mentions": name, **cells_over_seeds(cells)})
    result = table(
        f"topic-mentions-{data.key}",
        f"Models' mean ratio and Δ, by earlier mentions: {data.title}",
        rows,
        "Equation 3 takes a root of each sentence's probability, so a left-to-right model's r "
        f"stays near 0.5. A masked model's r compares the two particles alone. {SEEDS_NOTE}",
        4,
    )
    if "Δ_low" not in result.frame.columns:
        return [result]

    def draw(axes: "Axes") -> None:
        axes.axhline(0, color="#999999", linewidth=0.8)
        drawn = result.frame.drop_nulls("Δ")
        plot_estimates(axes, drawn, "mentions", "Δ", "model", label="mean Δ", lines=True)
        axes.set_xlabel("earlier mentions")

    title = f"How context changes the models' ratio: {data.title}"
    return [result, Figure(result.name, title, draw, "Bars are 95% bootstrap intervals.")]


def _mean_ratios(rows: pl.DataFrame) -> dict[str, Any]:
    delta = stats.mean(rows["C+S+A"] - rows["S+A"], t=False)
    means = {f"r {setting}": stats.mean(rows[setting], t=False) for setting in SETTINGS[:2]}
    return {"n": delta.n, **means, "Δ": delta}


def examples(data: Dataset, instances: pl.DataFrame, models: Models) -> Table | str:
    """Table 1: a short は, a short が, and the instance that context moves most towards は."""
    scored = [(label, seeds) for label, seeds in models.items() if not isinstance(seeds, Gap)]
    if not scored:
        return "Table 1, the examples, needs a model that could be run."
    label, (ratios, *other_seeds) = scored[0]
    label += ", seed 0" if other_seeds else ""
    frame, counts = instances.join(ratios, on="item"), data.votes_in("C+S+A", "S+A")
    if isinstance(counts, Gap):
        frame = frame.with_columns(delta=pl.col("C+S+A") - pl.col("S+A"))
    else:
        frame = frame.join(votes.deltas(counts), on="item")
    length = pl.col("context").str.len_chars() + pl.col("s_ha").str.len_chars()
    moved = frame.sort(-pl.col("delta"), "item", nulls_last=True)
    typical = moved.slice(1).sort((length - 50).abs(), "item")
    picks = [
        typical.filter(pl.col("mentions") > 0, original="TOP"),
        typical.filter(mentions=0, original="NOM"),
        moved,
    ]
    rows = []
    for pick in pl.concat(p.head(1) for p in picks).to_dicts():
        people: tuple[Any, Any] = (counts, counts)
        if not isinstance(counts, Gap):
            people = (pick["ratio"], pick["ratio"] - pick["delta"])
        rows.append(
            {
                "original": pick["original"],
                **dict(zip(("people C+S+A", "people S+A"), people, strict=True)),
                **{f"model {setting}": pick[setting] for setting in SETTINGS[:2]},
                "sentence": blanked(pick["s_ha"], pick["s_ga"], "｛は／が｝"),
                "context": pick["context"],
            }
        )
    return table(
        f"topic-table1-{data.key}",
        f"Table 1. Examples, with the ratios of {label}: {data.title}",
        rows,
        "A は mentioned before and a new が, each about 50 characters with its context, then the "
        f"instance with {'the model' if isinstance(counts, Gap) else 'people'}'s largest Δ.",
        3,
    )
