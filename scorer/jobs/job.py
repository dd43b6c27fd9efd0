"""What a job is asked to do, and what it reports."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.settings import (
    Dialect,
    Layout,
    ModelSettings,
    Request,
    check_fast,
    take,
    take_models,
)

COMMIT_EVERY = 15.0
MODEL_OPTIONS = ("model", "revision", "name")  # in which the models of a sweep differ
# These change how fast a job runs or whether a model loads, but not its scores.
_FREE_SETTINGS = ("device", "batch_tokens", "trust_remote_code", "allow_pickle")


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]
    output: Path | None
    models: tuple[ModelSettings, ...]
    layout: Layout = field(default_factory=Layout)
    request: Request = field(default_factory=Request)
    dialect: Dialect = field(default_factory=Dialect)
    overwrite: bool = False
    shard: tuple[int, int] | None = None
    ray: str | None = None
    workers: int | None = None
    commit_every: float = COMMIT_EVERY
    progress: bool = False

    def __post_init__(self) -> None:
        if not self.inputs:
            raise PairscoreError("there is no input")
        if self.inputs.count("-") > 1:
            raise PairscoreError("standard input can be read only once")
        if self.shard and not 0 <= self.shard[0] < self.shard[1]:
            index, count = self.shard
            raise PairscoreError(f"--shard {index}/{count}: shards count from 0, so 0 <= I < N")
        if self.shard and self.output is None:
            raise PairscoreError("--shard needs an output file (-o), for `pairscore merge` to read")
        if self.workers is not None and (self.ray is None or self.workers < 1):
            raise PairscoreError("--workers needs --ray, and must be at least 1")
        if not self.commit_every > 0:
            raise PairscoreError("--commit-every must be above 0")
        check_fast(self.models[0], self.request.fast)

    @staticmethod
    def of(inputs: tuple[str, ...], output: Path | None, **options: Any) -> "Job":
        """A job from flat options: those of `Job` itself and of the groups that it holds."""
        models = options.pop("models", None) or take_models(options)
        layout = options.pop("layout", None) or take(Layout, options)
        request = options.pop("request", None) or take(Request, options)
        dialect = options.pop("dialect", None) or take(Dialect, options)
        request = dataclasses.replace(request, frequencies_dialect=dialect)
        if unknown := sorted(options.keys() - {own.name for own in dataclasses.fields(Job)}):
            raise PairscoreError(f"a job has no option {unknown[0]!r}")
        return Job(inputs, output, models, layout, request.for_layout(layout), dialect, **options)

    @property
    def word_rows(self) -> bool:
        return self.layout.word_rows is not None

    def options(self) -> dict[str, Any]:
        """Every option that bears on the result, as JSON would give it back."""
        chosen: dict[str, Any] = {}
        for group in (self.models[0], self.request, self.layout, self.dialect):
            chosen |= dataclasses.asdict(group)
        del chosen["frequencies_dialect"]  # the same as `dialect`
        if len(self.models) > 1:
            chosen |= {name: [vars(each)[name] for each in self.models] for name in MODEL_OPTIONS}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in (chosen | {"shard": self.shard}).items()
            if name not in _FREE_SETTINGS
        }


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
        """The share of tokens that did not have to pass through the model."""
        return 1 - self.forward / self.tokens if self.tokens else 0.0


def unfinished(output: Path) -> Path:
    """The folder that holds a job's work until its output is whole."""
    return output.with_name(f"{output.name}.unfinished")
