"""Opening a job's inputs, and failing at once for what their first rows show."""

import contextlib

from pairscore.engine.results import model_labels
from pairscore.io import check_writable
from pairscore.io.header import header_hint
from pairscore.io.read import Input, open_inputs
from pairscore.jobs.job import Job
from pairscore.stimuli.reader import StimulusReader


def reader_of(job: Job) -> StimulusReader:
    added = (*job.request.added_columns, *model_labels(job.models[0], job.models))
    return StimulusReader(job.layout, job.request, job.models[0].separator, added)


def open_sources(job: Job, stack: contextlib.ExitStack) -> list[Input]:
    """Each table that the job reads. This takes no model, and little time."""
    sources: list[Input] = []
    for name in job.inputs:
        sources += stack.enter_context(open_inputs(name, job.dialect, header_hint(job.layout)))
    for source in sources:
        check_writable(reader_of(job).sample(source).rows, job.output)
    return sources
