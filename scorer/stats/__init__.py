"""Turns stored scores into findings. Nothing here needs a model, or torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pairscore.stats.analysis import compare as compare
    from pairscore.stats.bootstrap import Bootstrap as Bootstrap
    from pairscore.stats.estimates import *  # noqa: F403
    from pairscore.stats.ranks import auc as auc
    from pairscore.stats.ranks import spearman as spearman
    from pairscore.stats.thresholds import matthews as matthews

# Imported on first use, so that `--help` can read `question` without loading polars or scipy.
_HOMES = {
    "compare": "analysis",
    "Bootstrap": "bootstrap",
    **dict.fromkeys(("Estimate", "McNemar", "TTest", "f1", "holm", "mcnemar"), "estimates"),
    **dict.fromkeys(("mean", "paired_t", "preference_ratio", "proportion"), "estimates"),
    **dict.fromkeys(("auc", "spearman"), "ranks"),
    "matthews": "thresholds",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairscore.stats' has no attribute {name!r}")
    return getattr(import_module(f"pairscore.stats.{_HOMES[name]}"), name)
