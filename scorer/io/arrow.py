"""Read and write Parquet and Arrow files, a slice at a time."""

import contextlib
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
_PARQUET_ROWS = 1_024  # few, since a long text that is stored once grows with each row


@contextlib.contextmanager
def _readable(name: str, kind: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, ValueError) as error:
        raise PairscoreError(f"{name} is not a readable {kind} file: {error}") from error


def _native(path: Path) -> Any:
    """Open the file so that pyarrow reads it without the interpreter, whatever its name."""
    import pyarrow as pa

    return pa.OSFile(bytes(path))


def arrow_blocks(file: InputFile, kind: str, limited: bool) -> Iterator[Block]:
    """Yield at least one block."""
    import pyarrow as pa

    first = 1
    with _readable(file.name, kind), _native(file.path) as raw:
        schema = _schema(raw, kind)
        if limited:
            check_width(len(schema), file.name)
        batches = _parquet_batches(raw) if kind == "parquet" else _ipc_batches(raw)
        for group in _grouped(batches, min(_ROWS, most_rows(len(schema)))):
            frame = pl.DataFrame(pa.Table.from_batches(group)).rechunk()
            frame.columns = schema.names  # polars would rename a column called ""
            yield Block.consecutive(frame, first)
            first += frame.height
        if first == 1:
            yield Block.consecutive(pl.DataFrame(schema.empty_table()), first)


def _grouped(batches: Iterator[Any], most: int) -> Iterator[list[Any]]:
    """Cut and join batches of any size into groups of about a block."""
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
    yield from file.iter_batches(_PARQUET_ROWS, use_threads=False)


def _open_ipc(source: Any) -> Any:
    import pyarrow as pa

    source.seek(0)
    seekable = source.read(6) == b"ARROW1"
    source.seek(0)
    return pa.ipc.open_file(source) if seekable else pa.ipc.open_stream(source)


def _ipc_batches(raw: Any) -> Iterator[Any]:
    import pyarrow as pa

    reader = _open_ipc(raw)
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(reader)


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
        else pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(compression="zstd"))
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
