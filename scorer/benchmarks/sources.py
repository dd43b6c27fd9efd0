"""Find public data sets: in `PAIRSCORE_DATA`, in the cache, or upstream at a pinned commit.

GitHub does not promise stable bytes for its archives, so the pin is a digest of the contents of
the files that we read, and only those files are unpacked.
"""

import contextlib
import hashlib
import http.client
import logging
import lzma
import os
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from pairscore.cache import cache_dir
from pairscore.errors import PairscoreError

log = logging.getLogger("pairscore")

ARCHIVE_URL = "https://codeload.github.com/{owner}/{name}/tar.gz/{commit}"
TIMEOUT_SECONDS = 30
MAX_UNPACKED_BYTES = 1 << 30  # the largest data set takes under 100 MB
_ARCHIVE_SUFFIXES = (".tar.xz", ".tar.gz", ".tgz", ".tar")
_READ_ERRORS = (
    *(OSError, EOFError, tarfile.TarError, lzma.LZMAError, zlib.error),
    http.client.HTTPException,
)


class DataUnavailable(PairscoreError):
    """A data set is neither at hand nor reachable. The message says how to supply it."""


@dataclass(frozen=True)
class Repository:
    owner: str
    name: str
    commit: str
    files: tuple[str, ...]  # glob patterns, from the repository's root
    digest: str
    credit: str

    @property
    def origin(self) -> str:
        return f"github.com/{self.owner}/{self.name} at {self.commit[:7]}"


@dataclass(frozen=True)
class HubDataset:
    name: str
    revision: str
    files: tuple[str, ...]

    @property
    def origin(self) -> str:
        revision = self.revision if "/" in self.revision else self.revision[:7]
        return f"{self.name} on the Hugging Face hub, at {revision}"


@dataclass(frozen=True)
class Copy:
    """An unpacked repository. `pinned` says whether its files are those of the pinned commit."""

    path: Path
    digest: str
    pinned: bool


def locate(repository: Repository, *, offline: bool = False) -> Copy:
    """Look in `PAIRSCORE_DATA`, then the cache, then upstream.

    A copy that the user supplies may be of another commit. A download must match the pin.
    """
    if (supplied := _supplied(repository)) is not None:
        digest = content_digest(supplied, repository.files)
        return Copy(supplied, digest, digest == repository.digest)
    folder = cache_dir() / "data" / repository.commit / repository.name
    if content_digest(folder, repository.files) != repository.digest:
        if _is_offline(offline):
            raise _unavailable(repository, "downloads are switched off")
        _download(repository, folder)
    return Copy(folder, repository.digest, True)


def locate_on_hub(dataset: HubDataset, *, offline: bool = False) -> Path:
    """Look in `PAIRSCORE_DATA`, and then leave the cache and the download to the hub's library."""
    name = dataset.name.rpartition("/")[2]
    if (root := _data_folder()) and (root / name).is_dir():
        return root / name
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            dataset.name,
            repo_type="dataset",
            revision=dataset.revision,
            allow_patterns=list(dataset.files),
            local_files_only=_is_offline(offline),
        )
    except Exception as error:  # the library also lets its HTTP client's own errors through
        cause = (
            "downloads are switched off" if _is_offline(offline) else str(error).partition("\n")[0]
        )
        raise DataUnavailable(
            f"{dataset.origin} is not at hand ({cause}). Download it into a folder {name}, inside "
            "the folder that PAIRSCORE_DATA names."
        ) from error
    return Path(folder)


def _is_offline(asked: bool) -> bool:
    return asked or os.environ.get("PAIRSCORE_OFFLINE", "") not in ("", "0")


def _data_folder() -> Path | None:
    if not (setting := os.environ.get("PAIRSCORE_DATA")):
        return None
    if not (root := Path(setting).expanduser()).is_dir():
        raise PairscoreError(f"PAIRSCORE_DATA names {root}, which is not a folder")
    return root


def content_digest(folder: Path, patterns: tuple[str, ...]) -> str:
    """Hash the names and contents of the matching files."""
    digest = hashlib.sha256()
    names = {path.relative_to(folder).as_posix() for p in patterns for path in folder.glob(p)}
    for name in sorted(names):
        content = (folder / name).read_bytes().replace(b"\r\n", b"\n")  # git on Windows converts
        digest.update(f"{name}\0{len(content)}\0".encode())
        digest.update(content)
    return digest.hexdigest()


def _unavailable(repository: Repository, cause: str) -> DataUnavailable:
    return DataUnavailable(
        f"{repository.name} is not at hand ({cause}). Clone https://github.com/{repository.owner}/"
        f"{repository.name} at commit {repository.commit[:10]} into a folder, and name that "
        "folder in PAIRSCORE_DATA."
    )


def _supplied(repository: Repository) -> Path | None:
    """Find the user's clone, or unpack their archive into the cache."""
    if (root := _data_folder()) is None:
        return None
    stems = (repository.name, f"{repository.name}-{repository.commit}")
    for clone in (root / stem for stem in stems):
        if clone.is_dir():
            _require_files(repository, clone, str(clone))
            return clone
    for archive in (root / (stem + suffix) for stem in stems for suffix in _ARCHIVE_SUFFIXES):
        if archive.is_file():
            return unpack(repository, archive)
    return None


def _require_files(repository: Repository, folder: Path, origin: str) -> None:
    for pattern in repository.files:
        if next(folder.glob(pattern), None) is None:
            raise _unavailable(repository, f"{origin} has no {pattern}")


def unpack(repository: Repository, archive: Path) -> Path:
    """Unpack the repository's files from a tar archive into the cache, unless they are there."""
    try:
        with archive.open("rb") as stream:
            key = hashlib.file_digest(stream, "sha256")
            key.update(repr(repository.files).encode())
            folder = cache_dir() / "data" / key.hexdigest()[:40] / repository.name
            if not folder.is_dir():
                stream.seek(0)
                with _staged(folder) as staging:
                    _extract(stream, repository.files, staging)
                    _require_files(repository, staging, str(archive))
    except _READ_ERRORS as error:
        raise _unavailable(repository, f"cannot unpack {archive}: {error}") from error
    return folder


def _download(repository: Repository, folder: Path) -> None:
    url = ARCHIVE_URL.format(owner=repository.owner, name=repository.name, commit=repository.commit)
    log.info(f"downloading {url}")
    try:
        with (
            _staged(folder, replace=True) as staging,
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        ):
            _extract(response, repository.files, staging)
            if (found := content_digest(staging, repository.files)) != repository.digest:
                cause = f"the files at {url} do not match their checksum: theirs is {found}"
                raise _unavailable(repository, cause)
    except _READ_ERRORS as error:
        raise _unavailable(repository, f"downloading {url} failed: {error}") from error


@contextlib.contextmanager
def _staged(folder: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` if the block succeeds, and vanishes otherwise."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staging = Path(scratch, "new")
        staging.mkdir()
        yield staging
        if replace and folder.exists():
            folder.rename(Path(scratch, "old"))
        try:
            staging.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process was first, with the same files
                raise


def _extract(stream: IO[bytes], patterns: tuple[str, ...], folder: Path) -> None:
    """Write the archive's matching regular files, without its top folder. Links are ignored."""
    size = 0
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            parts = PurePosixPath(member.name).parts[1:]
            if not member.isfile() or any(p == ".." or "\\" in p or ":" in p for p in parts):
                continue
            # Anchored at both ends: a pattern matches the whole path.
            if not any(PurePosixPath("/", *parts).match(f"/{pattern}") for pattern in patterns):
                continue
            if (size := size + member.size) > MAX_UNPACKED_BYTES:
                raise tarfile.TarError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
            content = archive.extractfile(member)
            assert content is not None  # a regular file
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content.read())
