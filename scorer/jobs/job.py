"""What a job is asked to do, and what it reports."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.options import Changes, Options, count, option, positive, refuse_unknown, take
from pairscore.settings import (
    LONG_RUNS,
    Dialect,
    Layout,
    ModelSettings,
    Request,
    check_fast,
    take_models,
)

MODEL_OPTIONS = ("model", "revision", "name")  # in which the models of a sweep differ
_free = partial(option, changes=Changes.NOTHING)


def _shard(given: Any) -> tuple[int, int]:
    parts = given.split("/") if isinstance(given, str) else given
    if len(parts) != 2 or not all(re.fullmatch(r"\d+(\.0)?", str(part)) for part in parts):
        raise ValueError("must be written as I/N, such as 0/3")
    index, total = (int(float(part)) for part in parts)
    if index >= total:
        raise ValueError("must have 0 <= I < N, since shards count from 0")
    return index, total


@dataclass(frozen=True)
class Running(Options):
    """How a job runs, and what becomes of its files."""

    overwrite: bool = _free(False, "Replace a finished OUT.")
    restart: bool = _free(False, "Discard the unfinished work for OUT.", LONG_RUNS)
    commit_every: float = _free(
        15.0,
        "About how often finished work is saved. [default: 15]",
        LONG_RUNS,
        metavar="SECONDS",
        convert=positive,
    )
    shard: tuple[int, int] | None = option(
        None, "Score part I of N, counted from 0.", LONG_RUNS, metavar="I/N", convert=_shard
    )
    ray: str | None = _free(
        None, "Score on a Ray cluster, or start one here.", LONG_RUNS, metavar="ADDRESS|local"
    )
    workers: int | None = _free(
        None,
        "Ray workers. [default: one per GPU, or per 8 cores]",
        LONG_RUNS,
        metavar="N",
        convert=count,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers is not None and self.ray is None:
            raise PairscoreError("--workers needs --ray")


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]
    output: Path | None
    models: tuple[ModelSettings, ...]
    layout: Layout
    request: Request
    dialect: Dialect
    running: Running
    plain_csv: bool
    progress: bool

    def __post_init__(self) -> None:
        if not self.inputs:
            raise PairscoreError("there is no input")
        if self.inputs.count("-") > 1:
            raise PairscoreError("standard input can be read only once")
        if self.running.shard and self.output is None:
            raise PairscoreError("--shard needs an output file (-o), for `pairscore merge` to read")
        check_fast(self.models[0], self.request.fast)

    @staticmethod
    def of(
        inputs: tuple[str, ...],
        output: Path | None,
        *,
        plain_csv: bool = False,
        progress: bool = False,
        **options: Any,
    ) -> "Job":
        """Make a job from the flat options of `pairscore score`."""
        models, layout = take_models(options), take(Layout, options)
        dialect, running = take(Dialect, options), take(Running, options)
        request = take(Request, options).for_layout(layout)
        refuse_unknown(options, "a job")
        return Job(inputs, output, models, layout, request, dialect, running, plain_csv, progress)

    @property
    def files_read(self) -> tuple[str, ...]:
        """List what the output must never replace."""
        return (*self.inputs, *filter(None, [self.request.frequencies]))

    def options(self) -> dict[str, Any]:
        """List every option that bears on the result, as JSON would give it back."""
        chosen: dict[str, Any] = {}
        for group in (self.models[0], self.request, self.layout, self.dialect, self.running):
            chosen |= group.recorded(Changes.RESULT, Changes.SCORES)
        if len(self.models) > 1:
            chosen |= {name: [vars(each)[name] for each in self.models] for name in MODEL_OPTIONS}
        return chosen


@dataclass(frozen=True)
class Summary:
    """What a finished job did. In a sweep, a sentence counts once for each model."""

    sentences: int
    unscored: dict[str, int]  # sentences by cause
    flagged: dict[str, int]  # scored sentences by the result column that flags them
    tokens: int
    forward: int  # tokens that passed through the model
    resumed: int  # sentences that an earlier run had scored
    seconds: float
    provenance: dict[str, Any]
    # Seconds of loading, staging, scoring and writing. The first two overlap.
    phases: dict[str, float] = field(default_factory=dict)
    # Seconds that the loaded model waited for staging, preparing, committing and writing.
    waited: dict[str, float] = field(default_factory=dict)

    @property
    def reuse(self) -> float:
        """Give the share of tokens that did not have to pass through the model."""
        return 1 - self.forward / self.tokens if self.tokens else 0.0


def unfinished(output: Path) -> Path:
    """Name the folder that holds a job's work until its output is whole."""
    return output.with_name(f"{output.name}.unfinished")
