"""Checks that `--fast` gives float32's verdict on every pair of BLiMP's 67 paradigms."""

import time
from typing import Any

import polars as pl

from bench import workloads
from pairscore import Scorer
from pairscore.timing.figures import flipped_verdicts


def check_verdicts(model: str, pairs: int) -> dict[str, Any]:
    """Score the first `pairs` of each paradigm. The seconds are those of single runs."""
    table = workloads.as_table(workloads.blimp(pairs, paradigms="*"))
    scorer = Scorer(model, device="cpu")

    def scores(fast: bool) -> tuple[pl.DataFrame, float]:
        began = time.perf_counter()
        found = scorer.score(table, fast=fast, progress=True)
        seconds = time.perf_counter() - began
        return found.select(sum="logprob", mean=pl.col("logprob") / pl.col("n_tokens")), seconds

    exact, exact_seconds = scores(fast=False)
    approximate, fast_seconds = scores(fast=True)
    errors = (approximate["sum"] - exact["sum"]).abs()
    flipped = {
        by: flipped_verdicts(table["item"], approximate[by].to_list(), exact[by].to_list())
        for by in ("sum", "mean")
    }
    return {
        "model": model,
        "pairs": len(exact) // 2,
        "flipped": flipped,
        "unscored": errors.null_count(),
        "median_error": errors.median(),
        "largest_error": errors.max(),
        "seconds": {"float32": exact_seconds, "fast": fast_seconds},
        "fast": scorer.provenance["fast"],
    }
