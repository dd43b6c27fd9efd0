"""Turns columns of strings into flat arrays of bytes or code points, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from pairscore.kernels.jit import kernel
from pairscore.plan.sequences import bounds_of, ranges

_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])  # U+3000 is the last space


def lengths_of(texts: pl.Series) -> np.ndarray:
    """Count each string's code points: int64 [strings]."""
    return texts.str.len_chars().to_numpy().astype(np.int64)


def flat_bytes(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """View a column without nulls as uint8 [bytes] and bounds int64 [rows + 1]."""
    array = column.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return np.frombuffer(data or b"", np.uint8), bounds


def binary_column(data: np.ndarray, bounds: np.ndarray) -> pl.Series:
    """Make a Binary column whose row i holds the bytes of `data[bounds[i]:bounds[i + 1]]`."""
    buffers = [None, pa.py_buffer(bounds * data.itemsize), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers))


@kernel
def _from_utf8(data: Any, byte_bounds: Any) -> tuple[Any, Any]:
    codes, bounds, size = np.empty(len(data), np.uint32), np.zeros(len(byte_bounds), np.int64), 0
    for row in range(len(bounds) - 1):
        at = byte_bounds[row]
        while at < byte_bounds[row + 1]:
            trailing = (data[at] >= 0xC0) + (data[at] >= 0xE0) + (data[at] >= 0xF0)
            code = data[at] & (0x7F, 0x1F, 0x0F, 0x07)[trailing]
            for byte in range(1, trailing + 1):
                code = code << 6 | data[at + byte] & 0x3F
            codes[size] = code
            size += 1
            at += 1 + trailing
        bounds[row + 1] = size
    return codes[:size], bounds


@kernel
def _to_utf8(codes: Any, bounds: Any) -> tuple[Any, Any]:
    data, byte_bounds, size = np.empty(4 * len(codes), np.uint8), np.zeros_like(bounds), 0
    for row in range(len(bounds) - 1):
        for code in codes[bounds[row] : bounds[row + 1]]:
            trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            data[size] = (0x00, 0xC0, 0xE0, 0xF0)[trailing] | code >> 6 * trailing
            for byte in range(1, trailing + 1):
                data[size + byte] = 0x80 | code >> 6 * (trailing - byte) & 0x3F
            size += 1 + trailing
        byte_bounds[row + 1] = size
    return data[:size], byte_bounds


@dataclass(frozen=True)
class Characters:
    """String i has the code points `codes[bounds[i]:bounds[i + 1]]`."""

    codes: np.ndarray  # uint32 [characters]
    bounds: np.ndarray  # int64 [strings + 1]

    @staticmethod
    def of(texts: pl.Series) -> "Characters":
        return Characters(*_from_utf8(*flat_bytes(texts)))

    @property
    def blank(self) -> np.ndarray:
        """Mark the whitespace, as `str.isspace` has it: bool [characters]."""
        return _IS_SPACE.take(self.codes, mode="clip")

    def utf8(self) -> tuple[np.ndarray, np.ndarray]:
        """Encode the strings, in the form that `flat_bytes` gives."""
        return _to_utf8(self.codes, self.bounds)

    def strings(self) -> pl.Series:
        return binary_column(*self.utf8()).cast(pl.String)

    def slices(self, strings: np.ndarray, spans: np.ndarray) -> pl.Series:
        """Take the text of each span [n, 2] from the string with the index beside it."""
        origins, sizes = self.bounds[strings], np.diff(self.bounds)[strings]
        starts, ends = np.minimum(spans, sizes[:, None]).T
        codes = self.codes[ranges(origins + starts, ends - starts)]
        return Characters(codes, bounds_of(ends - starts)).strings()


class CharacterMap:
    """Applies a function of one character to arrays, calling it once for each character."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert
        self._table = np.zeros(0x110000, np.uint32)  # each result plus one; 0 until it is asked

    def __call__(self, characters: Characters) -> Characters:
        found = self._table.take(characters.codes)
        if not found.all():
            new = np.flatnonzero(np.bincount(characters.codes[found == 0]))
            self._table[new] = [ord(self._convert(chr(code))) + 1 for code in new.tolist()]
            found = self._table.take(characters.codes)
        found -= 1
        return Characters(found, characters.bounds)
