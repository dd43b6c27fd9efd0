"""Writing a file so that it has its name only once it is whole and on the disk."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path` when the block ends. After a failure, `path` is as it was.

    The draft lies beside `path`, or in `scratch`, which must be on the same file system.
    """
    with atomic_path(path, scratch) as draft, draft.open("wb") as file:
        yield file


@contextlib.contextmanager
def atomic_path(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Name a draft, with the same suffix, for a library that opens the file itself."""
    draft = (scratch or path.parent) / f".pairscore-{uuid.uuid4().hex}{path.suffix}"
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        move_into_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def durable(path: Path) -> Iterator[IO[bytes]]:
    """Open a draft whose content is on the disk when the block ends, for `move_into_place`."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def move_into_place(draft: Path, path: Path) -> None:
    """Give a finished draft its name, in one step that survives a power cut."""
    os.replace(draft, path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make the folder's names survive a power cut, where the system has a way to."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
