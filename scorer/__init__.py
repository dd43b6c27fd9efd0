"""A fast, exact batch scorer for linguistic minimal pairs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pairscore.errors import PairscoreError
from pairscore.r_bridge import register_with_r

if TYPE_CHECKING:
    from pairscore.api import Scorer
    from pairscore.benchmarks.run import evaluate
    from pairscore.jobs.run import score_files
    from pairscore.training.job import train

__version__ = "0.3.0"
__all__ = ["PairscoreError", "Scorer", "evaluate", "score_files", "train"]
register_with_r()

# Imported on first use, so that `pairscore --help` loads neither torch nor polars.
_HOMES = {
    "evaluate": "pairscore.benchmarks.run",
    "score_files": "pairscore.jobs.run",
    "Scorer": "pairscore.api",
    "train": "pairscore.training.job",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairscore' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
