"""Test the topicalization paper's claims, each with the first data set that can test it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from pairscore import stats
from pairscore.experiments.claims import Claim, Evidence, above, below, includes
from pairscore.experiments.crowd.agreement import krippendorff_alpha
from pairscore.experiments.evaluation import Evaluation
from pairscore.experiments.resampling import bootstrapped, f1_gain, group_difference
from pairscore.experiments.tables import Gap, percent
from pairscore.experiments.topic import model_tables, votes
from pairscore.experiments.topic.dataset import NEEDS_VOTES, Dataset
from pairscore.stats import Estimate

_NEEDS_MODEL = Gap("needs a left-to-right model")


def claims(datasets: Sequence[Dataset], models: Mapping[str, Sequence[Evaluation]]) -> list[Claim]:
    """Test the claims. `models` are the left-to-right ones that could be run."""
    return [*_on_people(datasets), *_on_models(datasets, models)]


def _first_with(
    datasets: Sequence[Dataset], select: Callable[[Dataset], pl.DataFrame | Gap]
) -> tuple[Dataset, pl.DataFrame | Gap]:
    """Find the first data set that has what `select` takes, or else say what the paper's lacks."""
    selected = [(data, select(data)) for data in datasets]
    return next((pair for pair in selected if not isinstance(pair[1], Gap)), selected[0])


def _on_people(datasets: Sequence[Dataset]) -> list[Claim]:
    def measured(
        settings: tuple[str, ...], measure: Callable[[Dataset, pl.DataFrame], Estimate]
    ) -> tuple[Evidence | Gap, str]:
        data, counts = _first_with(datasets, lambda data: data.votes_in(*settings))
        if isinstance(counts, Gap):
            return counts, ""
        size = counts["item"].n_unique()
        return {"people": [measure(data, counts)]}, f"{data.title} ({size:,} instances)"

    return [
        Claim(
            "は/が: people agree reliably, given the context",
            "Krippendorff's α in C+S+A",
            above(0.667),
            "0.689",
            *measured(("C+S+A",), _agreement),
            digits=3,
        ),
        Claim(
            "は/が: people prefer は for what the context has mentioned",
            "mean r if mentioned, less mean r if not,",
            above(0),
            "0.39 (once), 0.42 (more often)",
            *measured(("C+S+A",), _mention_effect),
        ),
        Claim(
            "は/が: context changes people's votes on about half of the instances",
            "the percentage with Δ ≠ 0",
            includes(53),
            "about 53",
            *measured(("C+S+A", "S+A"), _share_changed),
            digits=1,
        ),
        Claim(
            "は/が: people cannot choose from the argument alone",
            "the percentage of “both okay” in A",
            above(50),
            "96.7",
            *measured(("A",), _share_undecided),
            digits=1,
        ),
    ]


def _agreement(_data: Dataset, counts: pl.DataFrame) -> Estimate:
    table = counts.select(votes.COUNTS).to_numpy()

    def alphas(weights: np.ndarray) -> np.ndarray:
        resamples = (table.repeat(draws, axis=0) for draws in weights.astype(np.int64))
        return np.array([krippendorff_alpha(resample) for resample in resamples], np.float64)

    return bootstrapped(alphas, len(table))


def _mention_effect(data: Dataset, counts: pl.DataFrame) -> Estimate:
    mentioned = data.mentioned
    if not isinstance(data.instances, Gap):
        mentioned = data.instances.select("item", mentioned=pl.col("mentions") > 0)
    assert mentioned is not None
    ratios = votes.ratios(counts).join(mentioned, on="item", maintain_order="left")
    return group_difference(ratios["ratio"].to_numpy(), ratios["mentioned"].to_numpy())


def _share_changed(_data: Dataset, counts: pl.DataFrame) -> Estimate:
    return percent(stats.mean(votes.deltas(counts)["delta"] != 0, t=False))


def _share_undecided(_data: Dataset, counts: pl.DataFrame) -> Estimate:
    both, total = counts["n_both"].to_numpy(), counts.select(votes.COUNTS).to_numpy().sum(axis=1)
    return bootstrapped(lambda weights: 100 * (weights @ both) / (weights @ total), len(both))


def _on_models(
    datasets: Sequence[Dataset], models: Mapping[str, Sequence[Evaluation]]
) -> list[Claim]:
    def measured(
        select: Callable[[Dataset], pl.DataFrame | Gap], measure: Callable[[pl.DataFrame], Estimate]
    ) -> tuple[Evidence | Gap, str]:
        """Apply `measure` to the selected instances, with one seed's ratio in each setting."""
        data, items = _first_with(datasets, select)
        if isinstance(items, Gap) or not models:
            return items if isinstance(items, Gap) else _NEEDS_MODEL, ""
        evidence = {
            label: [
                measure(items.join(seed.topic[data.key], on="item", maintain_order="left"))
                for seed in seeds
            ]
            for label, seeds in models.items()
        }
        return evidence, f"{data.title} ({items.height:,} instances)"

    return [
        Claim(
            "は/が: models' preferences correlate with people's",
            "ρ_r in C+S+A on the challenging set",
            above(0),
            "0.67 to 0.72",
            *measured(_challenging, lambda rows: stats.spearman(rows["ratio"], rows["C+S+A"])),
        ),
        Claim(
            "は/が: context does not move models as it moves people",
            "ρ_Δ on the challenging set",
            below(0.1),
            "−0.20 to −0.07",
            *measured(
                _challenging,
                lambda rows: stats.spearman(rows["delta"], rows["C+S+A"] - rows["S+A"]),
            ),
        ),
        Claim(
            "は/が: without context, models choose better than people",
            "models' macro F1 less people's in S+A, on the challenging set,",
            above(0),
            "0.6 to 2.6",
            *measured(_challenging, _lead_over_people),
            digits=1,
        ),
        Claim(
            "は/が: models choose the original particle from the sentence alone",
            "macro F1 in S+A",
            above(50),
            "85.3 to 87.5",
            *measured(_all_instances, lambda rows: model_tables.macro_f1(rows, "S+A")),
            digits=1,
        ),
        Claim(
            "は/が: context adds little to models' choices",
            "macro F1 in C+S+A less that in S+A",
            below(2),  # the paper calls differences of up to 1.8 little
            "−0.1 to 0.6",
            *measured(_all_instances, model_tables.context_gain),
            digits=1,
        ),
        Claim(
            "は/が: models choose the original particle from the argument alone",
            "macro F1 in A",
            above(50),
            "63.8 to 65.9",
            *measured(_all_instances, lambda rows: model_tables.macro_f1(rows, "A")),
            digits=1,
        ),
        # A constant leaning to one particle lowers F1, but leaves the ranking as it is.
        Claim(
            "は/が: the argument alone tells models something about its particle",
            "AUC in A",
            above(0.5),
            "not given; implied by its F1",
            *measured(_all_instances, lambda rows: model_tables.auc(rows, "A")),
        ),
        Claim(
            "は/が: from the argument alone, models hardly correlate with people",
            "ρ_r in A",
            below(0.3),
            "0.17 to 0.18",
            *measured(_judged_alone, lambda rows: stats.spearman(rows["ratio"], rows["A"])),
        ),
    ]


def _all_instances(data: Dataset) -> pl.DataFrame | Gap:
    if isinstance(data.instances, Gap):
        return data.instances
    return data.instances.select("item", "original")


def _challenging(data: Dataset) -> pl.DataFrame | Gap:
    """Select the challenging instances, with people's `ratio` in C+S+A and their `delta`."""
    items, counts = model_tables.items_of(5, data), data.votes_in("C+S+A", "S+A")
    if isinstance(items, Gap) or isinstance(counts, Gap):
        return items if isinstance(items, Gap) else counts
    return items.join(votes.deltas(counts), on="item", maintain_order="left")


def _judged_alone(data: Dataset) -> pl.DataFrame | Gap:
    """Select the instances that have people's `ratio` in A."""
    items, counts = _all_instances(data), data.votes_in("A")
    if isinstance(items, Gap) or isinstance(counts, Gap):
        return NEEDS_VOTES
    return items.join(votes.ratios(counts), on="item", maintain_order="left")


def _lead_over_people(rows: pl.DataFrame) -> Estimate:
    scored = rows.drop_nulls("S+A")
    # Rounded, so that the subtraction cannot lift a tie above one half.
    people = (scored["ratio"] - scored["delta"]).round(9)
    return f1_gain(
        (scored["original"] == "TOP").to_numpy(),
        (scored["S+A"] > 0.5).to_numpy(),
        (people > 0.5).to_numpy(),
    )
