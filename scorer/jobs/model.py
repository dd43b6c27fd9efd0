"""Loading one of a job's models, with the tokens that the job began with."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pairscore import __version__
from pairscore.jobs.job import Job
from pairscore.settings import ModelSettings

if TYPE_CHECKING:
    from pairscore.engine.stages import Stages


@dataclass(frozen=True)
class ModelToLoad:
    settings: ModelSettings
    recorded_tokenizer: str | None = None  # as `Engine` takes it

    def load(self, job: Job) -> "Stages":
        # Imported here, since torch takes seconds and a Ray driver never needs it.
        from pairscore.engine.engine import Engine
        from pairscore.engine.stages import Stages

        engine = Engine(self.settings, None, self.recorded_tokenizer)
        return Stages(engine, job.request, job.word_rows, job.running.commit_every)


def as_begun(settings: ModelSettings, begun: dict[str, Any] | None) -> ModelToLoad:
    """A job that another release began keeps that release's tokenizer and start token.

    `begun` is the provenance that the job recorded for this model, if it has got that far.
    """
    if begun is None or begun["version"] == __version__:
        return ModelToLoad(settings)
    if settings.bos == "auto" and begun["method"] == "causal" and "chat_template" not in begun:
        settings = dataclasses.replace(settings, bos=begun["start_token"] or "none")
    return ModelToLoad(settings, begun["tokenizer"])
