"""Cutting a stream of frames by size, or between the runs of a key."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl


def size_of(frame: pl.DataFrame) -> int:
    """Estimate the frame's bytes; polars leaves out the 16 of each string's view."""
    return int(frame.estimated_size()) + 12 * frame.height * frame.width


def sliced(frame: pl.DataFrame, size: int) -> Iterator[pl.DataFrame]:
    """Cut the frame into slices of about `size` bytes."""
    return frame.iter_slices(1 + size * frame.height // max(size_of(frame), 1))


def regrouped(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """Join the frames until each has at least `size` bytes."""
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
    """Find where each run of equal keys begins."""
    return keys.ne_missing(keys.shift()).arg_true().to_numpy().astype(np.int64)


def whole_groups(frames: Iterable[pl.DataFrame], key: str) -> Iterator[pl.DataFrame]:
    """Yield the same rows, cut only between runs of equal keys."""
    unfinished: list[pl.DataFrame] = []  # the last run so far, which the next frame may continue
    for frame in filter(len, frames):
        last_start = int(group_starts(frame[key])[-1])
        continues = not last_start and (not unfinished or unfinished[-1][key][-1] == frame[key][0])
        if not continues:
            yield pl.concat([*unfinished, frame[:last_start]])
            unfinished = []
        unfinished.append(frame[last_start:])
    if unfinished:
        yield pl.concat(unfinished)
