"""A fast, exact batch scorer for linguistic minimal pairs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pairscore.errors import PairscoreError

if TYPE_CHECKING:
    from pairscore.api import Scorer
    from pairscore.jobs.api import score_files
    from pairscore.training.job import train

__version__ = "0.2.0"
__all__ = ["PairscoreError", "Scorer", "score_files", "train"]

# Imported on first use, so that `pairscore --help` loads neither torch nor polars.
_HOMES = {
    "score_files": "pairscore.jobs.api",
    "Scorer": "pairscore.api",
    "train": "pairscore.training.job",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairscore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
