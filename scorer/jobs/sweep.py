"""Scoring the staged work with each of a job's models, one in memory at a time."""

import contextlib
import gc
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pairscore import __version__
from pairscore.engine.passes import Backend, RowSet, score_all
from pairscore.engine.results import model_labels
from pairscore.errors import PairscoreError
from pairscore.jobs.folder import Folder
from pairscore.jobs.identity import differences
from pairscore.jobs.job import Job
from pairscore.jobs.model import ModelToLoad, as_begun
from pairscore.jobs.pages import read_pages_ahead
from pairscore.jobs.stage import Staged
from pairscore.jobs.store import FolderStore
from pairscore.progress import Stopwatch
from pairscore.settings import ModelSettings

OpenBackend = Callable[[Job, ModelToLoad, Stopwatch], contextlib.AbstractContextManager[Backend]]
_log = logging.getLogger("pairscore")


@contextlib.contextmanager
def open_backend(job: Job, model: ModelToLoad, waits: Stopwatch) -> Iterator[Backend]:
    """The model, loaded in this process or on Ray's workers."""
    if job.running.ray is not None:
        from pairscore.jobs.cluster import open_cluster

        with open_cluster(job, model) as cluster:
            yield cluster
        return
    from pairscore.engine.pipeline import Pipeline

    yield Pipeline(model.load(job), waits)


class DifferentJobError(PairscoreError):
    """The folder holds another job than the one that was asked for."""


def different_job(folder: Folder, found: list[str]) -> DifferentJobError:
    return DifferentJobError(
        f"{folder.path} holds a different job: {'; '.join(found)}. Resume it with its own "
        "command, choose another output, or discard it with --restart"
    )


@dataclass
class Sweep:
    job: Job
    folder: Folder
    staged: Future[Staged]
    phases: Stopwatch
    open_backend: OpenBackend
    waits: Stopwatch = field(default_factory=Stopwatch)
    resumed: int = 0  # sentences that earlier runs had scored

    def score(self) -> list[dict[str, Any]]:
        """Each model's provenance, once all its scores are committed."""
        provenances = []
        for number, settings in enumerate(self.job.models):
            if len(self.job.models) > 1:
                gc.collect()  # a model's modules refer to each other, so counting does not free it
                if self.job.progress:
                    label = " at ".join(model_labels(settings, self.job.models).values())
                    _log.info("model %d of %d: %s", number + 1, len(self.job.models), label)
            provenances.append(self._score_with(settings, self.folder.store(number)))
        return provenances

    def _score_with(self, settings: ModelSettings, store: FolderStore) -> dict[str, Any]:
        asked = {"model": settings.model, "revision": settings.revision}
        store.drop_damaged_parts()
        scored = len(RowSet(store.results()))
        self.resumed += scored
        note = store.model_note()
        if note and len(self.job.models) > 1 and note["asked"] == asked and _is_whole(note, store):
            return dict(note["finished"]["provenance"])

        with contextlib.ExitStack() as stack:
            with self.phases.timing("loading"):
                to_load = as_begun(settings, note and note["provenance"])
                backend = stack.enter_context(self.open_backend(self.job, to_load, self.waits))
            if note is None:
                note = {"asked": asked, "provenance": backend.provenance}
                store.write_model_note(note)
            self._require_same_model(note, asked, backend.provenance)
            if note.pop("finished", None):  # new parts could reach the old count before the end
                store.write_model_note(note)
            with self.waits.timing("staging"):
                total = self.staged.result().own
            if scored:
                _log.info("resuming: %s of %s sentences are scored", f"{scored:,}", f"{total:,}")
            with self.phases.timing("scoring"):
                pages = partial(read_pages_ahead, self.folder.work)
                fast = self.job.request.fast
                fast_record = score_all(backend, pages, total, store, fast, self.job.progress)

        provenance = backend.provenance | {"fast": fast_record or False}
        if len(self.job.models) > 1:  # so that resuming need not load this model again
            finished = {"provenance": provenance, "parts": len(store.parts())}
            store.write_model_note(note | {"finished": finished})
        return provenance

    def _require_same_model(
        self, note: dict[str, Any], asked: dict[str, Any], provenance: dict[str, Any]
    ) -> None:
        """The files' digest or the hub's commit decides, however the model's path is spelled."""
        recorded = {key: value for key, value in note["provenance"].items() if key != "model"}
        if found := differences(recorded, provenance):
            renamed = differences({"options": note["asked"]}, {"options": asked})
            if recorded["version"] != __version__ and not renamed:
                raise DifferentJobError(
                    f"{self.folder.path} was begun by pairscore {recorded['version']}, and the "
                    f"model has changed or now loads otherwise: {'; '.join(found)}. The scores "
                    "would not agree, so start again with --restart"
                )
            raise different_job(self.folder, renamed + found)


def _is_whole(note: dict[str, Any], store: FolderStore) -> bool:
    return "finished" in note and note["finished"]["parts"] == len(store.parts())
