"""Writing results, so that a file appears only when it is whole and on the disk."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.arrow import write_arrow
from pairscore.io.read import FilePath
from pairscore.io.schema import conform, flatten
from pairscore.io.workbook import write_workbook

RESULT_FORMAT = 1
OUTPUT_FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "xlsx")
TEXT_FORMATS = ("csv", "tsv", "jsonl")


def output_format(path: Path) -> str:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in OUTPUT_FORMATS:
        endings = ", ".join(f".{known}" for known in OUTPUT_FORMATS)
        raise PairscoreError(f"the output {path} must end in one of {endings}")
    return kind


def sidecar(path: Path) -> Path:
    """Where a text format, which has no room for it, keeps its provenance."""
    return path.with_name(f"{path.name}.provenance.json")


def check_output(path: FilePath | None, inputs: Iterable[FilePath], overwrite: bool) -> None:
    """Refuse an output that is an input, exists already or cannot be written."""
    if path is None:
        return
    path = Path(path)
    targets = [path, sidecar(path)] if output_format(path) in TEXT_FORMATS else [path]
    try:
        for name in inputs:
            with contextlib.suppress(OSError, ValueError):  # standard input may be no file at all
                given = os.fstat(sys.stdin.fileno()) if name == "-" else os.stat(name)
                if any(t.exists() and os.path.samestat(t.stat(), given) for t in targets):
                    raise PairscoreError(f"the output {path} is an input; choose another name")
        if path.exists() and not path.is_file():
            raise PairscoreError(f"the output {path} exists, and is not a regular file")
        if path.exists() and not overwrite:
            raise PairscoreError(f"{path} exists; add --overwrite to replace it")
        if not path.parent.is_dir():
            raise PairscoreError(f"cannot write {path}: the folder {path.parent} does not exist")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise PairscoreError(f"cannot write {path}: {error.strerror}") from error


@contextlib.contextmanager
def durable(path: Path) -> Iterator[IO[bytes]]:
    """A new file whose content is on the disk when the block ends."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make the folder's names survive a power cut, where the system has a way to."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write_text(frames: Iterable[pl.DataFrame], file: IO[bytes], kind: str) -> None:
    for place, frame in enumerate(frames):
        if kind == "jsonl":
            schema = {n: pl.String if t == pl.Binary else t for n, t in frame.schema.items()}
            text = conform(frame, schema).write_ndjson()
        else:
            separator = "\t" if kind == "tsv" else ","
            text = flatten(frame).write_csv(separator=separator, include_header=place == 0)
        file.write(text.encode())


def write_stdout(frames: Iterable[pl.DataFrame]) -> None:
    sys.stdout.flush()
    _write_text(frames, sys.stdout.buffer, "tsv")
    sys.stdout.buffer.flush()


def write_draft(
    frames: Iterable[pl.DataFrame], path: Path, provenance: dict[str, Any], scratch: Path
) -> Path:
    """Write what `publish` will move to `path`: at least one frame, all of one schema."""
    kind = output_format(path)
    draft = scratch / f"draft.{kind}"
    notes = provenance | {"result_format": RESULT_FORMAT}
    types: dict[str, str] = {}

    def noting_types() -> Iterator[pl.DataFrame]:
        for frame in frames:
            types.update({name: str(dtype) for name, dtype in frame.schema.items()})
            yield frame

    with durable(draft) as file:
        if kind in TEXT_FORMATS:
            _write_text(noting_types(), file, kind)
        elif kind == "xlsx":
            write_workbook(noting_types(), file, notes | {"types": types}, scratch)
        else:
            write_arrow(frames, file, kind, json.dumps(notes))
    if kind in TEXT_FORMATS:
        with durable(sidecar(draft)) as file:
            file.write(json.dumps(notes | {"types": types}, indent=2).encode() + b"\n")
    return draft


def publish(draft: Path, path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise PairscoreError(f"{path} exists; add --overwrite to replace it")
    if sidecar(draft).exists():
        os.replace(sidecar(draft), sidecar(path))
    os.replace(draft, path)
    sync_folder(path.parent)


def write_frames(
    frames: Iterable[pl.DataFrame],
    path: FilePath | None,
    provenance: dict[str, Any],
    overwrite: bool,
) -> None:
    if path is None:
        write_stdout(frames)
        return
    path = Path(path)
    check_output(path, (), overwrite)
    try:
        with tempfile.TemporaryDirectory(prefix=".pairscore-", dir=path.parent) as scratch:
            publish(write_draft(frames, path, provenance, Path(scratch)), path, overwrite)
    except OSError as error:
        raise PairscoreError(f"cannot write {path}: {error.strerror or error}") from error


def write_results(
    frame: pl.DataFrame,
    path: FilePath | None,
    provenance: dict[str, Any],
    *,
    overwrite: bool = False,
) -> None:
    """Write in the format that the extension names, or as TSV to standard output for None."""
    write_frames([frame], path, provenance, overwrite)
