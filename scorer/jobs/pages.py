"""Files of frames, end to end: each a length, a checksum and Arrow IPC."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.jobs.threads import map_ahead

_ADVICE = "Run the same command again, which makes it anew and keeps the scores"
_HEADER = struct.Struct("<QI")


class DamagedPageError(PairscoreError):
    """A file does not hold what was written to it."""


def to_bytes(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # The oldest layout copies out exactly this frame's strings, not the buffers it has views of.
    frame.rechunk().write_ipc(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def from_bytes(data: bytes) -> pl.DataFrame:
    return pl.read_ipc(data)


def write_pages(file: IO[bytes], frames: Iterable[pl.DataFrame]) -> None:
    """Append the frames, which other threads compress meanwhile."""

    def packed(frame: pl.DataFrame) -> tuple[bytes, bytes]:
        data = to_bytes(frame)
        return _HEADER.pack(len(data), zlib.crc32(data)), data

    for header_and_data in map_ahead(packed, frames):
        file.writelines(header_and_data)


def _checked_pages(path: Path) -> Iterator[bytes]:
    if not path.exists():
        raise DamagedPageError(f"{path} is missing. {_ADVICE}")
    left = path.stat().st_size
    with path.open("rb") as file:
        while True:
            size, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            left -= _HEADER.size + size
            if not size or left < 0 or zlib.crc32(data := file.read(size)) != checksum:
                raise DamagedPageError(f"{path} is damaged. {_ADVICE}")
            yield data
            if not left:
                return


def read_pages(path: Path) -> Iterator[pl.DataFrame]:
    """Read the frames of a file, which holds at least one."""
    return map(from_bytes, _checked_pages(path))


def read_pages_ahead(path: Path) -> Iterator[pl.DataFrame]:
    """Read the frames, while the next few are decompressed on other threads."""
    return map_ahead(from_bytes, _checked_pages(path))


def is_sound(path: Path) -> bool:
    """Tell whether the file is there, and every page in it passes its checksum."""
    try:
        for _ in _checked_pages(path):
            pass
    except DamagedPageError:
        return False
    return True
