"""The models under test: training the paper's presets, and cached scoring."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

import pairscore
from pairscore.errors import PairscoreError
from pairscore.experiments import steps
from pairscore.experiments.profiles import FULL_SIZE, SCALED_DOWN
from pairscore.experiments.tables import Gap
from pairscore.loaders.source import locate
from pairscore.settings import ModelSettings
from pairscore.training.recipe import recipe_of

log = logging.getLogger("pairscore")

PRESETS = (*FULL_SIZE, *SCALED_DOWN)


@dataclass(frozen=True)
class TrainingText:
    train: Path
    valid: Path | None
    description: str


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
    training: dict[str, Any] = field(default_factory=dict)
    _loaded: tuple[dict[str, Any], Any] | None = None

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
        """Scores and provenance. `settings` go to `Scorer`, and `request` to its `score`."""

        def run() -> steps.Result:
            log.info(f"scoring {task} with {self.label}: {stimuli.height:,} sentences")
            scorer = self._scorer(settings)
            return scorer.score(stimuli, progress=True, **request), scorer.provenance

        inputs = (*self._identity, stimuli, settings, request)
        return steps.cached(self.cache, "scores", inputs, run)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.label, self.revision

    def _scorer(self, settings: dict[str, Any]) -> Any:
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
    """A hub model or a folder."""
    return Subject(name, name, locate(ModelSettings(name)).revision, cache, device)


def train(
    preset: str, text: TrainingText, overrides: Mapping[str, Any], out: Path, device: str
) -> Subject:
    """Train a preset, resume it, or find it finished."""
    recipe = dataclasses.asdict(recipe_of(preset, dict(overrides)))
    # The text files are named by their content.
    identity = steps.key(recipe, text.train.name, text.valid and text.valid.name)
    folder = out / "models" / f"{preset}-{identity}"
    log.info(f"{label_of(preset)}: {folder}")
    result = pairscore.train(
        text.train, folder, preset=preset, valid=text.valid, device=device, **overrides
    )
    revision = locate(ModelSettings(str(folder))).revision
    facts = recipe | result | {"text": text.description}
    return Subject(label_of(preset), str(folder), revision, out / "cache", device, facts)
