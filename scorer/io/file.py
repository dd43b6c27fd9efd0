"""Read one version of one file, uncompressed, and refuse it if it changes meanwhile."""

import bz2
import contextlib
import gzip
import hashlib
import io
import logging
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from pairscore.errors import PairscoreError
from pairscore.settings import INPUT_FORMATS

FilePath = str | os.PathLike[str]
_ALIASES = {"tab": "tsv", "ndjson": "jsonl", "json": "jsonl", "feather": "arrow", "xlsm": "xlsx"}
EXTENSIONS = {kind: kind for kind in INPUT_FORMATS} | _ALIASES
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)
_log = logging.getLogger("pairscore")


def _open_zstd(path: Path) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(path.open("rb"), "zstd"))


_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _open_zstd,
}


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()  # a program can set the time of modification back, but not `ctime`
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class InputFile:
    """A regular file, which is opened anew for each pass and so may be saved between two."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        self._stamp = _stamp(path)
        self._digest: str | None = None
        self._noticed: set[str] = set()
        with path.open("rb") as raw:
            magic = raw.read(8)
        fitting = (opener for mark, opener in _DECOMPRESSORS.items() if re.match(mark, magic))
        self._decompress = next(fitting, None)

    @property
    def is_compressed(self) -> bool:
        return self._decompress is not None

    def open(self) -> IO[bytes]:
        return self._decompress(self.path) if self._decompress else self.path.open("rb")

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def sha256(self) -> str:
        """Hash the file as it was when it was opened."""
        if self._digest is None:
            with self.reading(), self.path.open("rb") as raw:
                digest = hashlib.file_digest(raw, "sha256").hexdigest()
                self.check_unchanged()
            self._digest = digest
        return self._digest

    def check_unchanged(self) -> None:
        """Refuse unless everything that was read so far came from one version of the file."""
        with contextlib.suppress(OSError):
            if _stamp(self.path) == self._stamp:
                return
        raise PairscoreError(
            f"{self.name} changed while it was being read. Run the command again once it is saved"
        )

    def notice(self, level: int, message: str) -> None:
        """Log something about the file once, however often it is read."""
        if message not in self._noticed:
            self._noticed.add(message)
            _log.log(level, "%s: %s", self.name, message)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Explain failures. A file that is being saved looks damaged, so check that first."""
        with explained(self.name):
            try:
                yield
            except Exception:
                self.check_unchanged()
                raise


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn a failure to read into a message that names the file."""
    try:
        yield
    except (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile) as error:
        raise PairscoreError(f"{name} is damaged or cut short: {error}") from error
    except UnicodeError as error:
        raise PairscoreError(f"{name} cannot be decoded: {error}; see --encoding") from error
    except OSError as error:
        raise PairscoreError(f"{name} cannot be read: {error.strerror or error}") from error


def uncompressed_name(name: str) -> str:
    return _COMPRESSED.sub("", name)


def extension(name: str) -> str:
    """Give `csv` for `Items.CSV.gz`."""
    return Path(uncompressed_name(name)).suffix.lower().removeprefix(".")


class Copies:
    """A temporary folder for what cannot be read twice where it is: pipes, and packed files."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack  # removes the folder
        self._folder: Path | None = None
        self._count = 0

    def add(self, name: str, stream: IO[bytes]) -> InputFile:
        if self._folder is None:
            made = tempfile.TemporaryDirectory(prefix="pairscore-")
            self._folder = Path(self._stack.enter_context(made))
        self._count += 1
        path = self._folder / str(self._count)  # an archive's own names never reach the disk
        try:
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)
        except OSError as error:
            if error.errno is None:  # raised by a decompressor
                raise
            raise PairscoreError(
                f"{name} cannot be copied to {self._folder.parent}: {error.strerror}. "
                "The variable TMPDIR chooses that folder"
            ) from error
        return InputFile(name, path)
