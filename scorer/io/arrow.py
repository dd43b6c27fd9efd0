"""Parquet and Arrow files, a slice at a time."""

import contextlib
import mmap
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK, Block, check_width, most_rows
from pairscore.io.file import InputFile

_KEY = "pairscore"  # of the record, in a file's metadata
_ROWS = 16_384
_CAUTIOUS_ROWS = 1_024
_LARGEST_BATCH = 64 << 20  # bytes of a record batch or row group that may be in memory whole


@contextlib.contextmanager
def _readable(name: str, kind: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, ValueError) as error:
        raise PairscoreError(f"{name} is not a readable {kind} file: {error}") from error


def _native(path: Path) -> Any:
    """The file as pyarrow reads it without the interpreter. It must know the name as bytes."""
    import pyarrow as pa

    return pa.OSFile(bytes(path))


def arrow_blocks(file: InputFile, kind: str, limited: bool) -> Iterator[Block]:
    """At least one block."""
    import pyarrow as pa

    first = 1
    with _readable(file.name, kind), _native(file.path) as raw:
        schema = _schema(raw, kind)
        if limited:
            check_width(len(schema), file.name)
        batches = _parquet_batches(raw) if kind == "parquet" else _ipc_batches(raw, file.path)
        for group in _grouped(batches, min(_ROWS, most_rows(len(schema)))):
            frame = pl.DataFrame(pa.Table.from_batches(group)).rechunk()
            frame.columns = schema.names  # polars would rename a column called ""
            yield Block.consecutive(frame, first)
            first += frame.height
        if first == 1:
            yield Block.consecutive(pl.DataFrame(schema.empty_table()), first)


def _grouped(batches: Iterator[Any], most: int) -> Iterator[list[Any]]:
    """Batches of any size, cut and joined into groups of about a block."""
    group: list[Any] = []
    rows = size = 0
    for batch in batches:
        step = min(most, 1 + BLOCK * len(batch) // max(batch.nbytes, 1))
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            if group and (rows + len(part) > most or size + part.nbytes > BLOCK):
                yield group
                group, rows, size = [], 0, 0
            group.append(part)
            rows, size = rows + len(part), size + part.nbytes
    if group:
        yield group


def _parquet_batches(raw: Any) -> Iterator[Any]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
    leaves = [file.schema.column(place) for place in range(len(file.schema))]
    strings = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
    coded = pq.ParquetFile(
        raw, metadata=file.metadata, read_dictionary=strings, buffer_size=1 << 20, pre_buffer=False
    )
    for group in range(file.num_row_groups):
        stated = file.metadata.row_group(group)
        if not stated.num_rows:
            continue
        # The stated size counts a repeated string once. The first batch has the dictionaries of
        # the strings that may be repeated, and so shows how large a row can become.
        probe = next(coded.iter_batches(1, row_groups=[group], use_threads=False))
        row_bytes = stated.total_byte_size // stated.num_rows + sum(map(_longest, probe.columns))
        rows = min(_ROWS, most_rows(len(leaves)), 1 + 4 * BLOCK // max(row_bytes, 1))
        if stated.total_byte_size > _LARGEST_BATCH:  # its long rows may all lie together
            rows = min(rows, _CAUTIOUS_ROWS)
        yield from file.iter_batches(rows, row_groups=[group])


def _longest(column: Any) -> int:
    """The bytes of the longest dictionary entry, summed over the parts of a nested column."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        entries = pl.Series(column.dictionary)
        longest: Any = entries.cast(pl.Binary).bin.size().max()
        return longest or 0
    if pa.types.is_struct(column.type):
        return sum(_longest(column.field(place)) for place in range(column.type.num_fields))
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return max(len(column.values), 1) * _longest(column.values)
    return 0


def _open_ipc(source: Any) -> Any:
    import pyarrow as pa

    source.seek(0)
    seekable = source.read(6) == b"ARROW1"
    source.seek(0)
    return pa.ipc.open_file(source) if seekable else pa.ipc.open_stream(source)


def _ipc_batches(raw: Any, path: Path) -> Iterator[Any]:
    import pyarrow as pa

    reader = _open_ipc(raw)
    if not isinstance(reader, pa.ipc.RecordBatchFileReader):
        yield from reader
    elif raw.size() <= _LARGEST_BATCH * reader.num_record_batches:
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from _mapped_batches(path)


def _mapped_batches(path: Path) -> Iterator[Any]:
    """Slices of huge batches. A copy is mapped, since saving a mapped file ends the process."""
    import pyarrow as pa

    with path.open("rb") as original, tempfile.TemporaryFile(prefix="pairscore-") as copy:
        shutil.copyfileobj(original, copy, 1 << 20)
        copy.flush()
        mapped = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    reader = pa.ipc.open_file(pa.py_buffer(mapped))
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        rows = 1 + BLOCK * len(batch) // max(batch.get_total_buffer_size(), 1)
        for start in range(0, len(batch), rows):
            yield batch.slice(start, rows)
            if hasattr(mmap, "MADV_DONTNEED"):
                mapped.madvise(mmap.MADV_DONTNEED)


def _schema(raw: Any, kind: str) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(raw).schema_arrow if kind == "parquet" else _open_ipc(raw).schema


def arrow_record(file: InputFile, kind: str) -> str | None:
    import pyarrow.parquet as pq

    with _readable(file.name, kind), _native(file.path) as raw:
        # A small result of the first release has it only in the Parquet file's own metadata.
        holder = pq.read_metadata(raw) if kind == "parquet" else _open_ipc(raw).schema
        found = (holder.metadata or {}).get(_KEY.encode())
        return found.decode() if found else None


def write_arrow(frames: Iterable[pl.DataFrame], file: IO[bytes], kind: str, record: str) -> None:
    """Write frames of one schema, of which there is at least one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    oldest = pl.CompatLevel.oldest()
    tables = (frame.rechunk().to_arrow(compat_level=oldest) for frame in frames)
    first = next(tables)
    schema = first.schema.with_metadata({_KEY: record})
    with (
        pq.ParquetWriter(file, schema, compression="zstd")
        if kind == "parquet"
        else pa.ipc.new_file(file, schema)
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
