"""OUT.unfinished: everything that a stopped job needs in order to go on.

    job.json      the format's version, the options, the inputs' checksums, the model
    stimuli       the user's columns, in input order
    work          the sentences, in scoring order
    staged.json   written when those two, and `schema`, are whole
    parts/A-B-T-F the scores of work rows A to B, which had T tokens, F of them run
    done.json     written just before OUT is moved into place

A file gets its name only once its content is on the disk, so whatever has a name can be trusted.
"""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.files import durable, sync_folder
from pairscore.io.schema import Schema
from pairscore.jobs.job import unfinished
from pairscore.jobs.pages import DamagedPageError, checked_pages, read_pages, write_page

FORMAT = 1
# In the order of removal: what is left after a kill at any point is still consistent.
_CONTENTS = (
    "scratch",
    "parts",
    "staged.json",
    "schema",
    "work",
    "stimuli",
    "job.json",
    "done.json",
)
_log = logging.getLogger("pairscore")


class Part(NamedTuple):
    start: int
    stop: int
    tokens: int
    forward: int

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / "scratch"
        self.stimuli = path / "stimuli"
        self.work = path / "work"

    def note(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.path / f"{name}.json").read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise PairscoreError(f"{self.path} is damaged; start again with --restart") from None

    def write_note(self, name: str, content: dict[str, Any]) -> None:
        with self._atomic(self.path / f"{name}.json") as file:
            file.write(json.dumps(content, indent=2).encode())

    def identity(self) -> dict[str, Any] | None:
        """What the job was started with, or None if it has not started."""
        found = self.note("job")
        if found is not None and (version := found.pop("format", None)) != FORMAT:
            raise PairscoreError(
                f"{self.path} is in format {version}, and this pairscore reads format {FORMAT}. "
                "Finish it with the version that began it, or start again with --restart"
            )
        return found

    def begin(self, identity: dict[str, Any]) -> None:
        self.reset()
        self.write_note("job", {"format": FORMAT} | identity)
        sync_folder(self.path.parent)

    def mark_staged(self, schema: Schema, sentences: int, own: int) -> None:
        """`own` counts the sentences of this shard."""
        with durable(self.path / "schema") as file:
            write_page(file, pl.DataFrame(schema=schema))
        sync_folder(self.path)
        self.write_note("staged", {"sentences": sentences, "own": own})

    def schema(self) -> Schema:
        (empty,) = read_pages(self.path / "schema")
        return dict(empty.schema)

    def commit(self, part: Part, scores: pl.DataFrame) -> None:
        with self._atomic(self.path / "parts" / part.name) as file:
            write_page(file, scores)

    def parts(self) -> list[Part]:
        names = [path.name for path in (self.path / "parts").glob("*")]
        ours = [name for name in names if re.fullmatch(r"\d+-\d+-\d+-\d+", name)]
        return sorted(Part(*map(int, name.split("-"))) for name in ours)

    def sound_parts(self) -> list[Part]:
        """The parts, less any that the disk has spoiled, which are scored again."""
        for part in self.parts():
            path = self.path / "parts" / part.name
            try:
                list(checked_pages(path))
            except DamagedPageError:
                _log.warning("%s is damaged, so its sentences will be scored again", path)
                path.unlink()
        return self.parts()

    def scores(self) -> Iterator[pl.DataFrame]:
        for part in self.parts():
            yield from read_pages(self.path / "parts" / part.name)

    def clear(self) -> None:
        for path in (self.path / name for name in _CONTENTS):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)

    def reset(self) -> None:
        self.clear()
        self.make_room()

    def make_room(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)
        (self.path / "parts").mkdir(exist_ok=True)

    @contextlib.contextmanager
    def _atomic(self, path: Path) -> Iterator[IO[bytes]]:
        draft = self.scratch / path.name
        with durable(draft) as file:
            yield file
        os.replace(draft, path)
        sync_folder(path.parent)


@contextlib.contextmanager
def open_folder(output: Path | None) -> Iterator[Folder]:
    """The locked folder of an output. It is removed at the end unless it holds a begun job."""
    if output is None:
        with tempfile.TemporaryDirectory(prefix="pairscore-") as name:
            yield Folder(Path(name))
        return
    folder = Folder(unfinished(output))
    path = folder.path
    if path.exists() and not (path / "job.json").exists():
        names = set(os.listdir(path)) if path.is_dir() else {""}
        if names - {*_CONTENTS, "lock"}:
            raise PairscoreError(f"{path} is in the way, and is not a job's; move it")
    path.mkdir(exist_ok=True)
    # The system drops this lock when its process dies, however it dies.
    lock = filelock.FileLock(path / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise PairscoreError(f"another process is writing {output}; it has locked {path}") from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder.scratch, ignore_errors=True)
        spent = not any((path / name).exists() for name in ("job.json", "done.json"))
        if spent:
            folder.clear()
            with contextlib.suppress(OSError):  # Windows cannot while it is held
                (path / "lock").unlink()
        lock.release()
        if spent:
            with contextlib.suppress(OSError):
                if os.name == "nt":
                    (path / "lock").unlink(missing_ok=True)
                path.rmdir()
