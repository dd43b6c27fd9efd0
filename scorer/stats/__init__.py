"""From stored scores to findings. Nothing here needs a model, or torch."""

from pairscore.stats.analysis import compare
from pairscore.stats.bootstrap import Bootstrap
from pairscore.stats.estimates import (
    Estimate,
    McNemar,
    TTest,
    f1,
    holm,
    mcnemar,
    mean,
    paired_t,
    preference_ratio,
    proportion,
)
from pairscore.stats.ranks import auc, spearman
from pairscore.stats.thresholds import matthews

__all__ = [
    "Bootstrap",
    "Estimate",
    "McNemar",
    "TTest",
    "auc",
    "compare",
    "f1",
    "holm",
    "matthews",
    "mcnemar",
    "mean",
    "paired_t",
    "preference_ratio",
    "proportion",
    "spearman",
]
