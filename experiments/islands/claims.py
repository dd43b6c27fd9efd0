"""Test the island paper's claims, on the author's released surprisals and on our own items."""

from collections.abc import Mapping, Sequence

import polars as pl

from pairscore import stats
from pairscore.experiments.claims import Claim, Evidence, above, includes, not_above
from pairscore.experiments.evaluation import Evaluation
from pairscore.experiments.islands.items import ItemSet
from pairscore.experiments.islands.released import critical_item_means
from pairscore.experiments.islands.tables import critical_means
from pairscore.experiments.tables import Gap


def claims(
    items: ItemSet,
    models: Mapping[str, Sequence[Evaluation]],
    released: Mapping[str, pl.DataFrame] | Gap,
) -> list[Claim]:
    """Test the claims on `items` in all three conditions, and on the left-to-right `models`."""

    def theirs(model: str, unit: str) -> tuple[Evidence | Gap, str]:
        if isinstance(released, Gap):
            return released, ""
        means = critical_item_means(released[model])
        evidence = {
            f"the paper's {model}": [stats.mean(means["ext_isl"] - means["no_ext"], t=False)]
        }
        return evidence, f"the author's surprisals of {2 * means.height} sentences, in {unit}"

    def ours(architecture: str | None, higher: str, lower: str) -> tuple[Evidence | Gap, str]:
        evidence = {
            label: [difference(seed, items, higher, lower) for seed in seeds]
            for label, seeds in models.items()
            if architecture in (None, seeds[0].architecture)
        }
        return evidence or Gap("needs such a model"), f"{items.title}, in bits"

    return [
        Claim(
            "Islands: GPT-2 finds extraction surprising",
            "(3c) − (3a)",
            above(0),
            "1.98",
            *theirs("GPT-2", "bits"),
        ),
        Claim(
            "Islands: the paper's LSTM does not notice extraction",
            "(3c) − (3a)",
            includes(0),
            "0.19, not significant",
            *theirs("LSTM", "nats"),
        ),
        Claim(
            "Islands: a Transformer finds extraction surprising",
            "(3b) − (3a)",
            above(0),
            "2.06",
            *ours("transformer", "ext_noisl", "no_ext"),
        ),
        Claim(
            "Islands: an LSTM does not find extraction surprising",
            "(3b) − (3a)",
            not_above(0),
            "0.23, not significant",
            *ours("lstm", "ext_noisl", "no_ext"),
        ),
        Claim(
            "Islands: no model finds the island more surprising than other extraction",
            "(3c) − (3b)",
            not_above(0),
            "−0.08 (GPT-2), −0.04 (LSTM), not significant",
            *ours(None, "ext_isl", "ext_noisl"),
        ),
    ]


def difference(seed: Evaluation, items: ItemSet, higher: str, lower: str) -> stats.Estimate:
    """Subtract two conditions' bits per token in the critical region, paired by item."""
    means = critical_means(seed.islands[items.key], items.critical)
    return stats.mean(means[higher] - means[lower], t=False)
