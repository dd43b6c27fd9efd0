"""Train the paper's presets, and score with each model through a cache."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

import pairscore
from pairscore.errors import PairscoreError
from pairscore.experiments import steps
from pairscore.experiments.profiles import FULL_SIZE, SCALED_DOWN
from pairscore.experiments.tables import Gap
from pairscore.loaders.source import locate
from pairscore.progress import duration
from pairscore.settings import ModelSettings
from pairscore.training.recipe import Recipe, recipe_of

log = logging.getLogger("pairscore")

PRESETS = (*FULL_SIZE, *SCALED_DOWN)


@dataclass(frozen=True)
class TrainingText:
    train: Path
    valid: Path | None
    description: str


@dataclass(frozen=True)
class Training:
    """How one of our own models came to be."""

    recipe: Recipe
    seed: int
    parameters: int
    valid_perplexity: float
    text: str  # what it was trained on, in words


def label_of(name: str) -> str:
    if name in SCALED_DOWN:
        return f"{name.removesuffix('-small').upper()} (scaled down)"
    return name.upper() if name in FULL_SIZE else name


@dataclass
class Subject:
    """One model. It is loaded only for a result that is not in the cache."""

    label: str
    location: str
    revision: str | None
    cache: Path
    device: str
    training: Training | None = None
    _loaded: tuple[dict[str, Any], "pairscore.Scorer"] | None = None

    @property
    def provenance(self) -> dict[str, Any]:
        def load() -> steps.Result:
            return pl.DataFrame({"model": [self.label]}), self._scorer({}).provenance

        return steps.cached(self.cache, "model", self._identity, load)[1]

    @property
    def masked(self) -> bool:
        return bool(self.provenance["method"] != "causal")

    def score(
        self, task: str, stimuli: pl.DataFrame, settings: dict[str, Any], **request: Any
    ) -> steps.Result:
        """Give scores and provenance. `settings` go to `Scorer`, and `request` to its `score`."""

        def run() -> steps.Result:
            log.info(f"scoring {task} with {self.label}: {stimuli.height:,} sentences")
            scorer = self._scorer(settings)
            scores = scorer.score(stimuli, verbatim=True, progress=True, **request)
            return scores, scorer.provenance

        inputs = (*self._identity, stimuli, settings, request)
        return steps.cached(self.cache, "scores", inputs, run)

    @property
    def _identity(self) -> tuple[object, ...]:
        # A release may correct a score, so it takes none from an earlier one.
        return self.label, self.revision, pairscore.__version__

    def _scorer(self, settings: dict[str, Any]) -> "pairscore.Scorer":
        if self._loaded is None or self._loaded[0] != settings:
            self._loaded = None  # first, so that two copies are never in memory
            scorer = pairscore.Scorer(self.location, device=self.device, separator="", **settings)
            self._loaded = settings, scorer
        return self._loaded[1]


def unavailable(name: str, error: PairscoreError) -> Gap:
    log.warning(f"{name} is left out: {error}")
    return Gap(
        "needs the model",
        f"{name} could not be run: {str(error).rstrip('.')}. Run again where it can be downloaded, "
        "or name a folder that holds it in MODELS (or --models).",
    )


def find(name: str, cache: Path, device: str) -> Subject:
    """Find a hub model or a folder."""
    return Subject(name, name, locate(ModelSettings(name)).revision, cache, device)


@dataclass(frozen=True)
class TrainingRun:
    """One preset with one seed."""

    preset: str
    seed: int
    text: TrainingText
    overrides: Mapping[str, Any]
    out: Path

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.preset, dict(self.overrides))

    @property
    def folder(self) -> Path:
        settings = dataclasses.asdict(self.recipe)
        if not self.recipe.average:
            del settings["average"]  # so that the runs of 0.1, which lacked it, keep their folders
        # The text files are named by their content.
        valid = self.text.valid
        name = f"{self.preset}-{steps.key(settings, self.text.train.name, valid and valid.name)}"
        return self.out / "models" / (f"{name}-seed{self.seed}" if self.seed else name)

    def train(self, device: str) -> Subject:
        """Train the model, resume it, or find it finished."""
        label, text = label_of(self.preset), self.text
        log.info(f"{label}, seed {self.seed}: {self.folder}")
        result = pairscore.train(
            text.train,
            self.folder,
            preset=self.preset,
            valid=text.valid,
            seed=self.seed,
            device=device,
            **self.overrides,
        )
        revision = locate(ModelSettings(str(self.folder))).revision
        training = Training(
            self.recipe,
            self.seed,
            result["parameters"],
            result["valid_perplexity"],
            text.description,
        )
        return Subject(label, str(self.folder), revision, self.out / "cache", device, training)


def announce_training_time(runs: Sequence[TrainingRun], device: str) -> None:
    """Time one pass of each full-size model, and say how long its training will take."""
    from pairscore.training.forecast import seconds_left

    large = [run for run in runs if run.preset in FULL_SIZE]
    left = {label_of(run.preset): seconds_left(run.recipe, run.folder, device) for run in large}
    if total := sum(left.values()):
        each = ", ".join(f"{label} {duration(seconds)}" for label, seconds in left.items())
        log.info(
            f"Estimated training time: {duration(total)} ({each}), besides segmenting the corpus "
            "and validating. After an interruption, the same command resumes."
        )
