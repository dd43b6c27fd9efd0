"""Bringing the folder of an unfinished job from format 1 to format 2.

Format 1 had one model, recorded in job.json. Its parts lay in `parts/`, named by their first and
last place in the work, and its stimuli kept each row's place in the input under `_status`.
Every step can be repeated, so a kill in the middle does no harm.
"""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.engine.order import ORDERED_SCHEMA
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write, move_into_place
from pairscore.io.schema import conform
from pairscore.jobs.folder import FORMAT, Folder
from pairscore.jobs.identity import has_partial_words
from pairscore.jobs.pages import is_sound, read_pages, write_pages
from pairscore.jobs.store import parts_in
from pairscore.stimuli.reader import PLACE

_log = logging.getLogger("pairscore")


def upgrade(folder: Folder) -> None:
    """Leave the folder in today's format, if it holds a job."""
    job = folder.note("job")
    if job is None or job.get("format") == FORMAT:
        return
    if job.get("format") != 1:
        raise PairscoreError(
            f"{folder.path} is in format {job.get('format')}, and this pairscore reads up to "
            f"{FORMAT}. Finish it with the version that began it, or start again with --restart"
        )
    _from_format_1(folder, job)


def _from_format_1(folder: Folder, job: dict[str, Any]) -> None:
    options, store = job["options"], folder.store(0)
    asked = {name: options.pop(name) for name in ("model", "revision")}
    store.write_model_note({"asked": asked, "provenance": job["model"]})
    parts = parts_in(folder.path / "parts")
    if parts and has_partial_words(job["model"], options["level"]):
        _log.warning(
            "pairscore 0.1 began this job, and gave a partial sum for a word with a token that is "
            "not scored. Such a word is now null, so its sentences are all scored again."
        )
        parts = []
    for old in parts:
        start, stop = old[:2]
        new = old._replace(number=start, rows=stop - start)
        move_into_place(folder.path / "parts" / old.name, store.path / new.name)
    shutil.rmtree(folder.path / "parts", ignore_errors=True)

    for path in (folder.stimuli, folder.schema):
        _rewrite(path, lambda page: page.rename({"_status": PLACE}, strict=False), folder)
    _rewrite(folder.work, lambda page: conform(page, ORDERED_SCHEMA), folder)
    folder.write_note("job", {"format": FORMAT, "options": options, "inputs": job["inputs"]})


def _rewrite(path: Path, change: Callable[[pl.DataFrame], pl.DataFrame], folder: Folder) -> None:
    if is_sound(path):  # else it will be staged again
        with atomic_write(path, folder.scratch) as file:
            write_pages(file, map(change, read_pages(path)))
