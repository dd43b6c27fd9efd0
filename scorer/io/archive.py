"""Find the file that a path names, and unpack an archive's members into temporary files.

A compressed tar can only be read from its start, and a table is read more than once.
"""

import contextlib
import logging
import os
import re
import stat
import sys
import tarfile
import zipfile
from collections.abc import Callable, Generator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from pairscore.errors import PairscoreError
from pairscore.io.file import EXTENSIONS, Copies, FilePath, InputFile, explained, extension
from pairscore.io.record import SIDECAR_ENDING

MAX_ENTRIES = 100_000  # of any kind
MAX_TABLES = 10_000
MAX_BYTES = 16 << 30  # of the tables together, unpacked
_UNREADABLE = {rb"7z\xbc\xaf\x27\x1c": "7z", rb"Rar!\x1a\x07": "RAR"}
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers")
_TAR_MAGIC = slice(257, 263)
_ABOUT_THE_DATA = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|changelog|changes|authors|citation|requirements)\b.*\.txt",
    re.IGNORECASE,
)
_Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class _Entry:
    name: str
    size: int
    open: _Opener | None  # None for a link


@dataclass(frozen=True)
class Contents:
    """An archive's members, by their paths in it."""

    tables: dict[str, InputFile]  # going by their names, and sorted by them
    sidecars: dict[str, InputFile]
    skipped: list[str]
    named: bool  # whether the user named the tables, as opposed to a folder or the whole archive


def split_path(path: Path) -> tuple[Path, str]:
    """Split `a.zip/data/*.csv` into `a.zip` and `data/*.csv`. Any other path stays whole."""
    if not path.exists():
        for parent in path.parents:
            if parent.is_file():
                return parent, path.relative_to(parent).as_posix()
    return path, ""


def open_path(given: FilePath, copies: Copies) -> tuple[InputFile, Contents | None]:
    """Open the file that a path names. Of an archive, unpack the members that it chooses."""
    name = os.fsencode(given).decode(errors="replace")
    pattern = ""
    with explained(name):
        if name == "-":
            file = copies.add("standard input", sys.stdin.buffer)
        else:
            path, pattern = split_path(Path(given))
            shown = os.fsencode(path).decode(errors="replace") if pattern else name
            file = _regular_file(path, shown, copies)
    with file.reading():
        if _is_archive(file):
            return file, _unpack(file, pattern, copies)
    if pattern:
        raise PairscoreError(f"{name}: no such file")
    return file, None


def _regular_file(path: Path, name: str, copies: Copies) -> InputFile:
    if not path.exists():
        raise PairscoreError(f"{name}: no such file")
    if path.is_dir():
        raise PairscoreError(f"{name} is a folder; name the files in it")
    if path.is_file():
        return InputFile(name, path)
    with path.open("rb") as pipe:
        return copies.add(name, pipe)


def _is_archive(file: InputFile) -> bool:
    start = file.start(512)
    for mark, kind in _UNREADABLE.items():
        if re.match(mark, start):
            raise PairscoreError(f"{file.name} is a {kind} archive; unpack it, or use zip or tar")
    return _is_zip(file, start) or _is_tar(file, start)


def _is_tar(file: InputFile, start: bytes) -> bool:
    return start[_TAR_MAGIC] in (b"ustar\0", b"ustar ") or extension(file.name) in ("tar", "tgz")


def _is_zip(file: InputFile, start: bytes) -> bool:
    """Tell a zip archive from other files, and from a workbook, which is one too."""
    if not start.startswith((b"PK\x03\x04", b"PK\x05\x06")) or file.is_compressed:
        return False
    if extension(file.name) in _WORKBOOKS:
        return False
    with _open_zip(file) as archive:
        return "[Content_Types].xml" not in archive.namelist()


def _unpack(file: InputFile, pattern: str, copies: Copies) -> Contents:
    """Copy the members that match the pattern, or the tables in the folders that do."""
    tables: dict[str, InputFile] = {}
    sidecars: dict[str, InputFile] = {}
    skipped: list[str] = []
    named, size = False, 0
    wanted = PurePosixPath(pattern).parts
    entries = _tar_entries(file) if _is_tar(file, file.start(512)) else _zip_entries(file)
    with contextlib.closing(entries):
        for entry in entries:
            is_sidecar = entry.name.endswith(SIDECAR_ENDING)
            parts = PurePosixPath(entry.name.removesuffix(SIDECAR_ENDING)).parts
            inside = len(parts) >= len(wanted) and all(map(_matches, parts, wanted))
            if not inside or _is_hidden(parts):
                continue
            is_named = len(parts) == len(wanted)
            if not (is_named or _looks_like_table(parts[-1])):
                skipped.append(entry.name)
                continue
            if entry.open is None or entry.name in tables:
                fault = "is in the archive twice" if entry.open else "is a link"
                raise PairscoreError(f"{file.name}/{entry.name} {fault}; unpack the archive first")
            named |= is_named
            size += entry.size
            _check_limits(file.name, len(tables) + (not is_sidecar), size)
            with entry.open() as stream:
                kept = sidecars if is_sidecar else tables
                kept[entry.name] = copies.add(f"{file.name}/{entry.name}", stream)
    file.check_unchanged()
    if not tables:
        what = f"no table that matches {pattern!r}" if pattern else "no table"
        others = f". It holds {_some(skipped)}" if skipped else ""
        raise PairscoreError(f"the archive {file.name} has {what}{others}")
    return Contents(dict(sorted(tables.items())), sidecars, skipped, named)


def report_skipped(file: InputFile, skipped: list[str]) -> None:
    if skipped:
        message = f"{len(skipped):,} file(s) of other kinds are skipped: "
        file.notice(logging.WARNING, message + _some(skipped))


def pattern_for(member: str, others: list[str]) -> str:
    """Suggest a pattern that selects this member and its like, and none of the others."""
    path = PurePosixPath(member)
    pattern = path.with_name("*" + "".join(path.suffixes)).as_posix()
    return member if any(fnmatchcase(other, pattern) for other in others) else pattern


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _matches(part: str, pattern: str) -> bool:
    return part == pattern or fnmatchcase(part, pattern)


def _is_hidden(parts: tuple[str, ...]) -> bool:
    """Recognise the copies that macOS, Excel, git and Jupyter keep."""
    return not parts or any(re.match(r"\.[^.]|__MACOSX$|~\$", part) for part in parts)


def _looks_like_table(name: str) -> bool:
    return extension(name) in (*EXTENSIONS, *_WORKBOOKS) and not _ABOUT_THE_DATA.fullmatch(name)


def _check_limits(name: str, tables: int, size: int) -> None:
    advice = f"Name fewer, as in {name}/FOLDER/*.csv, or unpack it"
    if tables > MAX_TABLES:
        raise PairscoreError(f"{name} has over {MAX_TABLES:,} tables, which is the limit. {advice}")
    if size > MAX_BYTES:
        limit = f"{MAX_BYTES >> 30} GB"
        raise PairscoreError(f"{name} has over {limit} of tables, which is the limit. {advice}")


def _check_entries(name: str, count: int) -> None:
    if count > MAX_ENTRIES:
        raise PairscoreError(f"{name} has over {MAX_ENTRIES:,} entries, which is the limit")


def _tidy(name: str) -> str:
    """Write a path in valid Unicode, with `/` between its parts and no `./` before it."""
    readable = name.encode(errors="replace").decode().replace("\\", "/")
    return PurePosixPath(readable.lstrip("/")).as_posix()


def _open_zip(file: InputFile) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file.path)
    except (NotImplementedError, UnicodeError) as error:
        raise zipfile.BadZipFile(f"its list of members cannot be read ({error})") from error


def _check_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Refuse the damage to a zip's list of members that would hide one of them."""
    if b"PK\x01\x02" in member.comment + member.extra:  # so a length is wrong
        raise zipfile.BadZipFile(f"the members after {member.filename} are lost")
    with contextlib.suppress(RuntimeError):  # a password matters only if the member is read
        archive.open(member).close()  # which compares its name with a second copy


def _zip_entries(file: InputFile) -> Generator[_Entry, None, None]:
    with _open_zip(file) as archive:

        def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
            try:
                return archive.open(member)
            except (RuntimeError, NotImplementedError) as error:
                raise PairscoreError(
                    f"{file.name}/{member.filename} has a password or an unusual compression; "
                    "unpack the archive first"
                ) from error

        _check_entries(file.name, len(archive.infolist()))
        for member in archive.infolist():
            _check_member(archive, member)
            if member.is_dir():
                continue
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            opener = None if is_link else partial(open_member, member)
            yield _Entry(_tidy(member.filename), member.file_size, opener)


def _tar_entries(file: InputFile) -> Generator[_Entry, None, None]:
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for count, member in enumerate(archive, 1):
            _check_entries(file.name, count)
            if member.isdir():
                continue
            opener = cast(_Opener, partial(archive.extractfile, member))
            yield _Entry(_tidy(member.name), member.size, opener if member.isfile() else None)
        # tarfile takes a cut or a damaged header for the end. The real end is blocks of zeros,
        # and reading on to it makes the decompressor compare its checksum.
        rest = archive.fileobj.read(tarfile.BLOCKSIZE)
        if rest != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it does not end as a tar archive does")
        while stream.read(1 << 20):
            pass
