"""Keeping a second process out of a job's folder."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from pairscore.errors import PairscoreError

LOCK_FILES = ("lock", "lock.soft")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(folder: Path, output: Path) -> Iterator[None]:
    """The system drops its own locks when their process dies. Where it has none, a file is used."""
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
