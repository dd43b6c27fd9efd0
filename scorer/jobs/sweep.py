"""Scoring the staged work with each of a job's models in turn."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pairscore.engine.fast import score_fast
from pairscore.engine.results import model_labels
from pairscore.engine.scheduler import RowSet, score_missing
from pairscore.errors import PairscoreError
from pairscore.jobs.backends import Backends
from pairscore.jobs.folder import Folder
from pairscore.jobs.identity import DifferentJobError, differences
from pairscore.jobs.job import Job
from pairscore.jobs.pages import read_pages_ahead
from pairscore.jobs.stage import Staged
from pairscore.jobs.store import FolderStore
from pairscore.options import Changes
from pairscore.progress import Stopwatch
from pairscore.settings import ModelSettings

_log = logging.getLogger("pairscore")


@dataclass
class Sweep:
    job: Job
    folder: Folder
    staged: Future[Staged]
    phases: Stopwatch
    backends: Backends
    waits: Stopwatch = field(default_factory=Stopwatch)
    resumed: int = 0  # sentences that earlier runs had scored
    provenances: list[dict[str, Any]] = field(default_factory=list)  # of the finished models

    def score(self) -> None:
        """Commit all the scores of every model."""
        models = self.job.models
        for number, settings in enumerate(models):
            if len(models) > 1 and self.job.progress:
                label = " at ".join(filter(None, model_labels(settings, models).values()))
                _log.info("model %d of %d: %s", number + 1, len(models), label)
            self.provenances.append(self._score_with(settings, self.folder.store(number)))

    def _score_with(self, settings: ModelSettings, store: FolderStore) -> dict[str, Any]:
        job, asked = self.job, {"model": settings.model, "revision": settings.revision}
        store.drop_damaged_parts()
        scored = len(RowSet(store.results()))
        self.resumed += scored
        note = store.model_note()
        if note and len(job.models) > 1 and note["asked"] == asked and _is_whole(note, store):
            return dict(note["finished"]["provenance"])

        with self.phases.timing("loading"):
            backend = self.backends.open(job, settings, self.waits)
        provenance = backend.provenance | job.layout.recorded(Changes.SCORES)
        self._require_same_frequencies(provenance)
        if note is None:
            note = {"asked": asked, "provenance": provenance}
            store.write_model_note(note)
        self._require_same_model(note, asked, provenance)
        if note.pop("finished", None):  # new parts could reach the old count before the end
            store.write_model_note(note)

        with self.waits.timing("staging"):
            total = self.staged.result().own
        if scored:
            _log.info("resuming: %s of %s sentences are scored", f"{scored:,}", f"{total:,}")
        pages = partial(read_pages_ahead, self.folder.work)
        with self.phases.timing("scoring"):
            if job.request.fast:
                provenance["fast"] = score_fast(backend, pages, total, store, job.progress)
            else:
                score_missing(backend, pages, total, store, job.progress)

        if len(job.models) > 1:  # so that resuming need not load this model again
            finished = {"provenance": provenance, "parts": len(store.parts())}
            store.write_model_note(note | {"finished": finished})
        return provenance

    def _require_same_model(
        self, note: dict[str, Any], asked: dict[str, Any], provenance: dict[str, Any]
    ) -> None:
        """Compare the files' digest or the hub's commit, however the model's path is spelled."""
        recorded = {key: value for key, value in note["provenance"].items() if key != "model"}
        if found := differences(recorded, provenance):
            renamed = differences({"options": note["asked"]}, {"options": asked})
            raise DifferentJobError(self.folder.path, renamed + found)

    def _require_same_frequencies(self, provenance: dict[str, Any]) -> None:
        if self.provenances and self.provenances[0]["frequencies"] != provenance["frequencies"]:
            raise PairscoreError(
                f"{self.job.request.frequencies} has changed since the first model was scored. "
                "Put it back as it was and resume, or start again with --restart"
            )


def _is_whole(note: dict[str, Any], store: FolderStore) -> bool:
    return "finished" in note and note["finished"]["parts"] == len(store.parts())
