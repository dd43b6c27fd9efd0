"""One model's committed scores, in a folder of their own.

    model.json   the model as it was asked for, and its provenance
    N-R-T-F      the Nth part: the scores of R rows, which had T tokens, F of them run

A part names its rows by `_row`, so it outlives the staged files and their order.
"""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from pairscore.engine.scheduler import ScoredChunk
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write, sync_folder
from pairscore.jobs.pages import is_sound, read_pages, write_pages

_log = logging.getLogger("pairscore")


def read_note(path: Path, *keys: str) -> dict[str, Any] | None:
    """Read one of the small JSON files of a job's folder, which must have these keys."""
    try:
        note = dict(json.loads(path.read_bytes()))
        if not note.keys() >= set(keys):
            raise ValueError
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise PairscoreError(f"{path} is damaged; start again with --restart") from None
    return note


def write_note(path: Path, content: dict[str, Any], scratch: Path) -> None:
    with atomic_write(path, scratch) as file:
        file.write(json.dumps(content, indent=2).encode())


class Part(NamedTuple):
    number: int
    rows: int
    tokens: int
    forward: int

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


def parts_in(folder: Path) -> list[Part]:
    names = [path.name for path in folder.glob("*")]
    ours = [name for name in names if re.fullmatch(r"\d+-\d+-\d+-\d+", name)]
    return sorted(Part(*map(int, name.split("-"))) for name in ours)


class FolderStore:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self._scratch = path, scratch
        self._next_number = max((part.number for part in self.parts()), default=-1) + 1

    def model_note(self) -> dict[str, Any] | None:
        return read_note(self.path / "model.json", "asked", "provenance")

    def write_model_note(self, content: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_note(self.path / "model.json", content, self._scratch)
        for folder in self.path.parents[:2]:
            sync_folder(folder)

    def commit(self, scored: ScoredChunk) -> None:
        part = Part(self._next_number, scored.rows, scored.tokens, scored.forward)
        self._next_number += 1
        with atomic_write(self.path / part.name, self._scratch) as file:
            write_pages(file, [scored.results])

    def parts(self) -> list[Part]:
        return parts_in(self.path)

    def results(self) -> Iterator[pl.DataFrame]:
        for part in self.parts():
            yield from read_pages(self.path / part.name)

    def drop_damaged_parts(self) -> None:
        """Delete the parts that fail their checksum, or all if nothing says whose they are."""
        nameless = self.model_note() is None
        if nameless and self.parts():
            _log.warning("%s has lost its model.json, so it will be scored again", self.path)
        for path in (self.path / part.name for part in self.parts()):
            if nameless:
                path.unlink()
            elif not is_sound(path):
                _log.warning("%s is damaged, so its sentences will be scored again", path)
                path.unlink()
