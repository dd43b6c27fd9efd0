"""`pairscore.score_files`: the `score` command as a function."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pairscore.io.read import FilePath
from pairscore.jobs.job import Job, Summary
from pairscore.jobs.run import run_job


def score_files(
    inputs: FilePath | Iterable[FilePath],
    output: FilePath,
    model: FilePath | Sequence[FilePath],
    **options: Any,
) -> Summary:
    """Score files of any length into `output`. The same call resumes a job that was stopped.

    The options are those of `pairscore score` but for --quiet and --dry-run: `level="word"`,
    `variants=["a", "b"]`, `shard=(0, 3)`, `ray="local"`, `overwrite=True`, `progress=True`.
    `model`, `revision` and `name` may be lists.
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    job = Job.of(tuple(os.fspath(path) for path in paths), Path(output), model=model, **options)
    return run_job(job)
