"""What a job is asked to do, what scores it, and what it reports."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.settings import Dialect, Layout, ModelSettings, Request, take, take_models

COMMIT_EVERY = 15.0
# These change how fast a job runs or whether a model loads, but not its scores.
_FREE_SETTINGS = ("device", "batch_tokens", "trust_remote_code", "allow_pickle")

Advance = Callable[[float], None]  # told how many more sentences are scored


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]
    output: Path | None
    settings: ModelSettings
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

    @staticmethod
    def of(inputs: tuple[str, ...], output: Path | None, **options: Any) -> "Job":
        """A job from flat options: those of `Job` itself and of the groups that it holds."""
        (settings,) = options.pop("models", None) or take_models(options)
        layout = options.pop("layout", None) or take(Layout, options)
        request = options.pop("request", None) or take(Request, options)
        dialect = options.pop("dialect", None) or take(Dialect, options)
        for name in options.keys() - {part.name for part in dataclasses.fields(Job)}:
            raise PairscoreError(f"a job has no option {name!r}")
        return Job(inputs, output, settings, layout, request.for_layout(layout), dialect, **options)

    def options(self) -> dict[str, Any]:
        """Every option that bears on the result, as JSON would give it back."""
        chosen: dict[str, Any] = {}
        for group in (self.settings, self.request, self.layout, self.dialect):
            chosen |= dataclasses.asdict(group)
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in (chosen | {"shard": self.shard}).items()
            if name not in _FREE_SETTINGS
        }


@dataclass(frozen=True)
class Summary:
    """What a finished job did."""

    sentences: int
    unscored: dict[str, int]  # sentences by cause
    flagged: dict[str, int]  # scored sentences by the result column that flags them
    tokens: int
    forward: int  # tokens that passed through the model
    resumed: int  # sentences that an earlier run had scored
    seconds: float
    provenance: dict[str, Any]

    @property
    def reuse(self) -> float:
        """The share of tokens that did not have to pass through the model."""
        return 1 - self.forward / self.tokens if self.tokens else 0.0


def unfinished(output: Path) -> Path:
    """The folder that holds a job's work until its output is whole."""
    return output.with_name(f"{output.name}.unfinished")


def differences(before: dict[str, Any], now: dict[str, Any], flags: bool = False) -> list[str]:
    """Each entry that differs, in words. The device and the version may differ."""
    found = []
    for name in before | now:
        old, new = before.get(name), now.get(name)
        if old == new or (name not in before and not new) or name in ("device", "version"):
            continue
        if name == "inputs":
            found += _input_differences(old or [], new or [])
        elif isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, new, flags=name == "options")
        else:
            label = f"--{name.replace('_', '-')}" if flags else name
            found.append(f"{label} was {old!r} and is now {new!r}")
    return found


def _input_differences(before: list[dict[str, str]], now: list[dict[str, str]]) -> list[str]:
    if len(before) != len(now):
        return [f"there were {len(before)} inputs and are now {len(now)}"]
    return [
        f"the input {new['name']} has changed"
        if old["name"] == new["name"]
        else f"the input was {old['name']} and is now {new['name']}"
        for old, new in zip(before, now, strict=True)
        if old["sha256"] != new["sha256"]
    ]
