"""Writing results, so that a file appears only when it is whole and on the disk."""

import contextlib
import io
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.files import durable, move_into_place
from pairscore.io.arrow import write_arrow
from pairscore.io.cells import is_finite, json_ready, to_json
from pairscore.io.own_csv import csv_bytes
from pairscore.io.read import FilePath
from pairscore.io.record import DELIMITERS, record_of, sidecar
from pairscore.io.schema import flatten
from pairscore.io.workbook_writer import write_workbook
from pairscore.io.writable import OUTPUT_FORMATS, check_writable, output_format

__all__ = ["OUTPUT_FORMATS", "check_output", "check_writable", "write_frames", "write_results"]

TEXT_FORMATS = ("csv", "tsv", "jsonl")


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


def _checked(frames: Iterable[pl.DataFrame], path: Path | None) -> Iterator[pl.DataFrame]:
    for frame in frames:
        check_writable(frame, path)
        yield frame


def _json_lines(frame: pl.DataFrame) -> bytes:
    if all(map(is_finite, frame)):
        buffer = io.BytesIO()  # polars would hide a full disk in an error of its own
        pl.DataFrame({column.name: json_ready(column) for column in frame}).write_ndjson(buffer)
        return buffer.getvalue()
    # JSON has no number for infinity or NaN, so these cells alone become strings.
    pairs = (f"{json.dumps(c.name, ensure_ascii=False)}:" + to_json(c) for c in frame)
    lines = "{" + pl.select(pl.concat_str(pairs, separator=",")).to_series() + "}\n"
    return "".join(lines.to_list()).encode()


def _write_text(frames: Iterable[pl.DataFrame], file: IO[bytes], kind: str) -> None:
    for place, frame in enumerate(frames):
        if kind == "jsonl":
            file.write(_json_lines(frame))
        else:
            file.write(csv_bytes(flatten(frame), DELIMITERS[kind], header=place == 0))


def write_stdout(frames: Iterable[pl.DataFrame]) -> None:
    sys.stdout.flush()
    _write_text(_checked(frames, None), sys.stdout.buffer, "tsv")
    sys.stdout.buffer.flush()


def write_draft(
    frames: Iterable[pl.DataFrame], path: Path, provenance: dict[str, Any], scratch: Path
) -> Path:
    """Write what `publish` will move to `path`: at least one frame, all of one schema."""
    kind = output_format(path)
    draft = scratch / f"draft.{kind}"
    checked = _checked(frames, path)
    first = next(checked)
    record = record_of(provenance, kind, first.schema)
    frames = chain([first], checked)
    with durable(draft) as file:
        if kind in TEXT_FORMATS:
            _write_text(frames, file, kind)
        elif kind == "xlsx":
            write_workbook(frames, file, record, scratch)
        else:
            write_arrow(frames, file, kind, json.dumps(record))
    if kind in TEXT_FORMATS:
        with durable(sidecar(draft)) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")
    return draft


def publish(draft: Path, path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise PairscoreError(f"{path} exists; add --overwrite to replace it")
    if sidecar(draft).exists():
        move_into_place(sidecar(draft), sidecar(path))
    move_into_place(draft, path)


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
