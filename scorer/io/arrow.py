"""Parquet and Arrow files, a slice at a time."""

import contextlib
import io
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.chunk import BLOCK, Chunk, check_width, no_faults

_KEY = "pairscore"  # of the provenance, in a file's metadata
_ROWS = 16_384


@contextlib.contextmanager
def _readable(name: str, kind: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, ValueError) as error:
        raise PairscoreError(f"{name} is not a readable {kind} file: {error}") from error


def _parquet_batches(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with path.open("rb") as raw, pq.ParquetFile(raw, buffer_size=BLOCK, pre_buffer=False) as file:
        yield file.schema_arrow.empty_table()
        # The stated sizes are after dictionary coding, so the first rows are measured instead.
        for probe in file.iter_batches(64, use_threads=False):
            rows = min(_ROWS, 1 + 2 * BLOCK * len(probe) // max(probe.nbytes, 1))
            for group in range(file.num_row_groups):
                yield from file.iter_batches(rows, row_groups=[group], use_threads=False)
            return


def _open_ipc(path: Path) -> tuple[Any, mmap.mmap]:
    import pyarrow as pa

    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    opener = pa.ipc.open_file if mapped[:6] == b"ARROW1" else pa.ipc.open_stream
    return opener(pa.py_buffer(mapped)), mapped


def _ipc_batches(path: Path) -> Iterator[Any]:
    reader, mapped = _open_ipc(path)
    yield reader.schema.empty_table()
    seekable = hasattr(reader, "get_batch")
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if seekable else reader:
        rows = min(_ROWS, 1 + 2 * BLOCK * len(batch) // max(batch.get_total_buffer_size(), 1))
        for start in range(0, len(batch), rows):
            yield batch.slice(start, rows)
            if hasattr(mmap, "MADV_DONTNEED"):  # a file may be one huge batch
                mapped.madvise(mmap.MADV_DONTNEED)


def arrow_chunks(path: Path, name: str, kind: str) -> Iterator[Chunk]:
    first = 1
    with _readable(name, kind):
        for batch in (_parquet_batches if kind == "parquet" else _ipc_batches)(path):
            check_width(batch.num_columns, name)
            frame = pl.DataFrame(batch)
            lines = pl.int_range(first, first + frame.height, dtype=pl.Int64, eager=True)
            yield Chunk(frame, lines, no_faults(frame.height))
            first += frame.height


def arrow_provenance(path: Path, name: str, kind: str) -> str | None:
    import pyarrow.parquet as pq

    with _readable(name, kind), path.open("rb") as file:
        holder = pq.read_metadata(file) if kind == "parquet" else _open_ipc(path)[0].schema
        found = (holder.metadata or {}).get(_KEY.encode())
        return found.decode() if found else None


def write_arrow(frames: Iterable[pl.DataFrame], file: IO[bytes], kind: str, notes: str) -> None:
    """Write frames of one schema, of which there is at least one."""
    rest = iter(frames)
    held = [frame for frame in (next(rest), next(rest, None)) if frame is not None]
    if kind == "parquet" and len(held) == 1:  # a short run is spared the import of pyarrow
        buffer = io.BytesIO()  # polars would hide a full disk in an error of its own
        held[0].write_parquet(buffer, metadata={_KEY: notes})
        file.write(buffer.getbuffer())
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    oldest = pl.CompatLevel.oldest()
    schema = held[0].clear().to_arrow(compat_level=oldest).schema.with_metadata({_KEY: notes})
    with (
        pq.ParquetWriter(file, schema, compression="zstd")
        if kind == "parquet"
        else pa.ipc.new_file(file, schema)
    ) as writer:
        while (frame := held.pop(0) if held else next(rest, None)) is not None:
            writer.write_table(frame.rechunk().to_arrow(compat_level=oldest))
