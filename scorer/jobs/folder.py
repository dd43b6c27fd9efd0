"""OUT.unfinished: everything that a stopped job needs in order to go on.

    job.json     the format's version, the options, and the inputs' checksums
    stimuli      the user's columns, in input order
    work         the sentences, in scoring order
    schema       the types of the user's columns
    staged.json  written when those three are whole
    scores/N/    the scores of the Nth model, as `store` describes them
    done.json    written just before OUT is moved into place

A file gets its name only once its content is on the disk, so whatever has a name can be trusted.
"""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from pairscore.errors import PairscoreError
from pairscore.files import sync_folder
from pairscore.jobs.job import unfinished
from pairscore.jobs.store import FolderStore, read_note, write_note

FORMAT = 3  # also raised when the rules of scoring change
_LOCK_FILES = ("lock", "lock.soft")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# In the order of removal: what is left after a kill at any point is still consistent.
_CONTENTS = (
    *("scratch", "parts", "scores"),  # format 1 kept its scores in `parts`
    *("staged.json", "schema", "work", "stimuli", "job.json", "done.json"),
)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / "scratch"
        self.stimuli = path / "stimuli"
        self.work = path / "work"
        self.schema = path / "schema"

    def note(self, name: str, *keys: str) -> dict[str, Any] | None:
        return read_note(self.path / f"{name}.json", *keys)

    def write_note(self, name: str, content: dict[str, Any]) -> None:
        write_note(self.path / f"{name}.json", content, self.scratch)

    def begin(self, identity: dict[str, Any]) -> None:
        self.clear()
        self.empty_scratch()
        self.write_note("job", {"format": FORMAT} | identity)
        sync_folder(self.path.parent)

    def store(self, model: int) -> FolderStore:
        return FolderStore(self.path / "scores" / str(model), self.scratch)

    def begun_models(self) -> list[int]:
        """List the places in the job of the models that have been loaded."""
        return sorted(int(note.parent.name) for note in self.path.glob("scores/*/model.json"))

    def has_scores(self) -> bool:
        return any(self.path.glob("scores/*/*-*-*-*")) or any(self.path.glob("parts/*"))

    def empty_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)

    def clear(self) -> None:
        if (scores := self.path / "scores").exists():
            # In one step, as parts would be misread without the notes beside them.
            self.empty_scratch()
            scores.rename(self.scratch / "scores")
        for path in (self.path / name for name in _CONTENTS):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def open_folder(output: Path | None) -> Iterator[Folder]:
    """Lock the folder of an output. It is removed at the end unless it holds a begun job."""
    if output is None:
        with tempfile.TemporaryDirectory(prefix="pairscore-") as name:
            yield Folder(Path(name))
        return
    folder = Folder(unfinished(output))
    path = folder.path
    if path.exists() and not (path / "job.json").exists():
        names = set(os.listdir(path)) if path.is_dir() else {""}
        if names - {*_CONTENTS, *_LOCK_FILES}:
            raise PairscoreError(f"{path} is in the way, and is not a job's; move it")
    path.mkdir(exist_ok=True)
    spent = False
    try:
        with _locked(path, output):
            try:
                yield folder
            finally:
                shutil.rmtree(folder.scratch, ignore_errors=True)
                spent = not any((path / name).exists() for name in ("job.json", "done.json"))
                if spent:
                    folder.clear()
                    with contextlib.suppress(OSError):  # Windows cannot while it is held
                        (path / "lock").unlink()
    finally:
        if spent:
            with contextlib.suppress(OSError):
                if os.name == "nt":
                    (path / "lock").unlink(missing_ok=True)
                path.rmdir()


@contextlib.contextmanager
def _locked(folder: Path, output: Path) -> Iterator[None]:
    """Keep other processes out, by a lock that dies with its process, or else by a file."""
    lock: filelock.BaseFileLock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        try:
            lock.acquire()
        except (OSError, NotImplementedError) as error:  # the second is filelock 3's ENOSYS
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            lock = filelock.SoftFileLock(folder / "lock.soft", blocking=False)
            lock.acquire()
    except filelock.Timeout:
        raise PairscoreError(
            f"another process is writing {output}. If none is, on any host, then one was killed "
            f"on a file system without locks: delete {lock.lock_file}, and run this again"
        ) from None
    try:
        yield
    finally:
        lock.release()
