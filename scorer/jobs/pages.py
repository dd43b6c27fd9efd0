"""Files of frames, end to end: each a length, a checksum and Arrow IPC."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError

T = TypeVar("T")
_HEADER = struct.Struct("<QI")


class DamagedPageError(PairscoreError):
    """A file does not hold what was written to it."""


def encode(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # The oldest layout copies out exactly this frame's strings, not the buffers it has views of.
    frame.rechunk().write_ipc(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def decode(data: bytes) -> pl.DataFrame:
    return pl.read_ipc(data)


def write_page(file: IO[bytes], frame: pl.DataFrame) -> None:
    data = encode(frame)
    file.write(_HEADER.pack(len(data), zlib.crc32(data)))
    file.write(data)


def checked_pages(path: Path) -> Iterator[bytes]:
    if not path.exists():
        raise DamagedPageError(f"{path} is missing; start again with --restart")
    left = path.stat().st_size
    with path.open("rb") as file:
        while True:
            size, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            left -= _HEADER.size + size
            if not size or left < 0 or zlib.crc32(data := file.read(size)) != checksum:
                raise DamagedPageError(f"{path} is damaged; start again with --restart")
            yield data
            if not left:
                return


def read_pages(path: Path) -> Iterator[pl.DataFrame]:
    """The frames of a file, which holds at least one."""
    return map(decode, checked_pages(path))


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The items, each made on another thread while the one before is in use.

    Ctrl-C waits for the item being made, so none should take long.
    """
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, source, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, source, None)
            yield item


def size_of(frame: pl.DataFrame) -> int:
    """About how many bytes the frame takes; polars leaves out the 16 of each string's view."""
    return int(frame.estimated_size()) + 12 * frame.height * frame.width


def sliced(frame: pl.DataFrame, size: int) -> Iterator[pl.DataFrame]:
    """The frame in slices of about `size` bytes."""
    return frame.iter_slices(1 + size * frame.height // max(size_of(frame), 1))


def regrouped(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """The frames, joined until each has at least `size` bytes."""
    held: list[pl.DataFrame] = []
    total = 0
    for frame in frames:
        held.append(frame)
        total += size_of(frame)
        if total >= size:
            yield pl.concat(held)
            held, total = [], 0
    if held:
        yield pl.concat(held)


def group_starts(keys: pl.Series) -> np.ndarray:
    """Where each run of equal keys begins."""
    return keys.ne_missing(keys.shift()).arg_true().to_numpy().astype(np.int64)


def whole_groups(frames: Iterable[pl.DataFrame], key: str) -> Iterator[pl.DataFrame]:
    """The same rows, cut only between runs of equal keys."""
    held = None
    for frame in filter(len, frames):
        frame = frame if held is None else pl.concat([held, frame])
        if last := int(group_starts(frame[key])[-1]):
            yield frame[:last]
        held = frame[last:]
    if held is not None:
        yield held
