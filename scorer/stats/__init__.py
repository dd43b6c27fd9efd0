"""From stored scores to findings. Nothing here needs a model, or torch."""

from pairscore.stats.analysis import compare
from pairscore.stats.bootstrap import Bootstrap
from pairscore.stats.estimates import (
    Estimate,
    TTest,
    f1,
    holm,
    mean,
    paired_t,
    preference_ratio,
    proportion,
    spearman,
)

__all__ = [
    "Bootstrap",
    "Estimate",
    "TTest",
    "compare",
    "f1",
    "holm",
    "mean",
    "paired_t",
    "preference_ratio",
    "proportion",
    "spearman",
]
