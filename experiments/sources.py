"""Finds the public data sets: in `PAIRSCORE_DATA`, in the cache, or upstream at a pinned commit.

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


@dataclass(frozen=True)
class Copy:
    """An unpacked repository. `pinned` says whether its files are those of the pinned commit."""

    path: Path
    digest: str
    pinned: bool


REPOSITORIES = {
    repository.name: repository
    for repository in (
        Repository(
            "alexwarstadt",
            "blimp",
            "3e56b06fcabca9b30822fc66435fca6b1aa40bb1",
            (
                "data/*.jsonl",
                "raw_results/summary/models_summary.jsonl",
                "raw_results/summary/human_validation_summary.csv",
            ),
            "6a4a41c8faa001ac0db6158abcd3e263ac10e38842a90e126b87575c66619335",
            "Warstadt et al. 2020, CC BY 4.0",
        ),
        Repository(
            "cpllab",
            "syntactic-generalization",
            "43f1f86b746254406dafc89bd17b9d4976607ef6",
            (
                "test_suites/json/*.json",
                "test_suites/csv/*.csv",
                "data/raw/sg_results/syntaxgym_results_gpt-2-pretrained_.csv",
            ),
            "a6d2f861a9cb15ec02a5e0f3009f0b18fd6bc53a35ad05919d27da345758b965",
            "Hu et al. 2020, MIT",
        ),
        Repository(
            "rk-fujifuji",
            "ntc_topicalization",
            "a602621e6b6cd718ccce1c564fd6fbd79459fcea",
            ("metadata.jsonl",),
            "bfce7f4f21e9f6ec767946ad8ae991559a585d85854ce73e89a446913b8a3850",
            "Fujihara et al., no licence stated",
        ),
        Repository(
            "ku-nlp",
            "WikipediaAnnotatedCorpus",
            "7d87af5ebb4ddb5aca5b6b99f00d66cfa239c570",
            ("knp/*/*.knp", "id/train.id", "id/dev.id", "id/test.id"),
            "906d71665c1b31ee4ebf4df6b72c78ce68f5e49cd907ba1960c8160fd54af594",
            "Kyoto University, CC BY-SA 4.0",
        ),
        Repository(
            "ku-nlp",
            "KWDLC",
            "c6ae49d29eca4e1134c6676d682adf5ed6a25f5a",
            ("knp/*/*.knp", "id/train.id", "id/test.id"),
            "8084f3a2d41b3b91be44259ad030a45d86a16a70e5abe1d56a86d633fcd094a9",
            "Kyoto University, no licence stated",
        ),
        Repository(
            "matakahas",
            "lign167_project",
            "a875481129797beac1e64fbcbbe756b541df1452",
            (
                "data/test_prompt/test_stimuli_new.csv",
                "data/result/result_GPT2_pretrained.csv",
                "data/result/result_LSTM_pretrained.csv",
            ),
            "1009d0b95449972e675b7173ef585f3eb61d1964295a8780584f4af384858c58",
            "Maho Takahashi, no licence stated",
        ),
        Repository(
            "kuribayashi4",
            "surprisal_reading_time_en_ja",
            "dddaedd0bb6b5df91721649321a3c8bdf057ab13",
            ("japanese-dict/dict.txt", "japanese-dict/spm/japanese_gpt2_unidic.model"),
            "fabc6fd0f3d5b91204f81bb49e22c1e503afab70885cd64df5d0631d14ef9557",
            "Kuribayashi et al. 2021, no licence stated",
        ),
    )
}


def fetch(name: str, *, offline: bool = False) -> Path:
    """The folder of the repository `name`, with upstream's paths below it."""
    return locate(name, offline=offline).path


def locate(name: str, *, offline: bool = False) -> Copy:
    """Look in `PAIRSCORE_DATA`, then the cache, then upstream.

    `offline`, or `PAIRSCORE_OFFLINE=1`, rules out the download. A copy that the user supplies is
    used even if it is of another commit, with a warning. A download must match the pin.
    """
    if name not in REPOSITORIES:
        raise PairscoreError(f"no data set {name!r}; there are {', '.join(REPOSITORIES)}")
    repository = REPOSITORIES[name]
    if (supplied := _supplied(repository)) is not None:
        digest = content_digest(supplied, repository.files)
        if digest != repository.digest:
            log.warning(
                f"the copy of {name} in PAIRSCORE_DATA differs from commit "
                f"{repository.commit[:10]}, so figures may differ from the documented ones"
            )
        return Copy(supplied, digest, digest == repository.digest)
    folder = cache_dir() / "data" / repository.commit / name
    if content_digest(folder, repository.files) != repository.digest:
        if offline or os.environ.get("PAIRSCORE_OFFLINE", "") not in ("", "0"):
            raise _unavailable(repository, "downloads are switched off")
        _download(repository, folder)
    return Copy(folder, repository.digest, True)


def content_digest(folder: Path, patterns: tuple[str, ...]) -> str:
    """SHA-256 of the names and contents of the matching files."""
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
    """The user's clone, or their archive unpacked into the cache."""
    if not (setting := os.environ.get("PAIRSCORE_DATA")):
        return None
    root = Path(setting).expanduser()
    if not root.is_dir():
        raise PairscoreError(f"PAIRSCORE_DATA names {root}, which is not a folder")
    stems = (repository.name, f"{repository.name}-{repository.commit}")
    for clone in (root / stem for stem in stems):
        if clone.is_dir():
            _require_files(repository, clone, str(clone))
            return clone
    for archive in (root / (stem + suffix) for stem in stems for suffix in _ARCHIVE_SUFFIXES):
        if archive.is_file():
            try:
                return _unpacked(repository, archive)
            except _READ_ERRORS as error:
                raise _unavailable(repository, f"cannot unpack {archive}: {error}") from error
    return None


def _require_files(repository: Repository, folder: Path, origin: str) -> None:
    for pattern in repository.files:
        if next(folder.glob(pattern), None) is None:
            raise _unavailable(repository, f"{origin} has no {pattern}")


def _unpacked(repository: Repository, archive: Path) -> Path:
    with archive.open("rb") as stream:
        key = hashlib.file_digest(stream, "sha256")
        key.update(repr(repository.files).encode())
        folder = cache_dir() / "data" / key.hexdigest()[:40] / repository.name
        if not folder.is_dir():
            stream.seek(0)
            with _staged(folder) as staging:
                _extract(stream, repository.files, staging)
                _require_files(repository, staging, str(archive))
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
            if content_digest(staging, repository.files) != repository.digest:
                raise _unavailable(repository, f"the files at {url} do not match their checksum")
    except _READ_ERRORS as error:
        raise _unavailable(repository, f"downloading {url} failed: {error}") from error


@contextlib.contextmanager
def _staged(folder: Path, *, replace: bool = False) -> Iterator[Path]:
    """An empty folder that becomes `folder` if the block succeeds, and vanishes otherwise."""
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
