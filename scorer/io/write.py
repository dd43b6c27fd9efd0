"""Write results, so that a file appears only when it is whole and on the disk."""

import contextlib
import io
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.files import durable, move_into_place
from pairscore.io.arrow import write_arrow
from pairscore.io.block import conform
from pairscore.io.file import FilePath
from pairscore.io.record import DELIMITERS, Record, abbreviate, sidecar
from pairscore.io.values import escape_formulas, is_finite, json_ready, to_json
from pairscore.io.workbook_writer import workbook_fault, write_workbook

OUTPUT_FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "xlsx")
TEXT_FORMATS = ("csv", "tsv", "jsonl")
_ARROW_FORMATS = ("parquet", "arrow")


def output_format(path: Path) -> str:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in OUTPUT_FORMATS:
        endings = ", ".join(f".{known}" for known in OUTPUT_FORMATS)
        raise PairscoreError(f"the output {path} must end in one of {endings}")
    return kind


def check_writable(frame: pl.DataFrame, output: FilePath | None) -> None:
    """Refuse a frame that would not come back unchanged. None stands for standard output."""
    kind = "tsv" if output is None else output_format(Path(output))
    where = "standard output" if output is None else str(output)
    for column in frame:
        # Parquet gives back no null in the place of an array of fixed size.
        null_array = kind == "parquet" and column.dtype == pl.Array and column.has_nulls()
        if null_array or not _holds(kind, column.dtype):
            advice = "" if kind in _ARROW_FORMATS else "write .parquet, or "
            raise PairscoreError(
                f"{where} cannot hold the column {column.name!r}, of the type {column.dtype}; "
                f"{advice}leave that column out"
            )
    if kind == "xlsx" and (fault := workbook_fault(frame)):
        raise PairscoreError(f"{where} cannot hold {fault}; write .parquet, .csv or .jsonl")


def _holds(kind: str, dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return bool(dtype.fields) and all(_holds(kind, part.dtype) for part in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _holds(kind, dtype.inner)
    lost = (pl.Int128, pl.UInt128) if kind in _ARROW_FORMATS else (pl.Binary, pl.Duration)
    return dtype not in (pl.Object, *lost) and not isinstance(dtype, pl.BaseExtension)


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


def csv_text(
    frame: pl.DataFrame, delimiter: str = ",", *, plain_csv: bool = False, header: bool = True
) -> str:
    """Write CSV, with `TRUE` and `FALSE` for R. Unless it is plain, no cell is a formula."""
    texts = (pl.List, pl.Array, pl.Struct, pl.Categorical, pl.Enum, pl.Boolean)
    flat = conform(frame, {n: pl.String if t in texts else t for n, t in frame.schema.items()})
    names, columns = pl.Series(frame.columns, dtype=pl.String), []
    for column, dtype in zip(flat, frame.dtypes, strict=True):
        if dtype == pl.Boolean:
            column = column.str.to_uppercase()
        elif column.dtype == pl.String and not plain_csv:
            column = escape_formulas(column)
        columns.append(column)
    flat = pl.DataFrame(
        dict(zip(names if plain_csv else escape_formulas(names), columns, strict=True))
    )
    return flat.write_csv(separator=delimiter, include_header=header)


def _write_text(frames: Iterable[pl.DataFrame], file: IO[bytes], kind: str, plain: bool) -> None:
    for place, frame in enumerate(frames):
        if kind == "jsonl":
            file.write(_json_lines(frame))
        else:
            file.write(
                csv_text(frame, DELIMITERS[kind], plain_csv=plain, header=not place).encode()
            )


def write_stdout(frames: Iterable[pl.DataFrame]) -> None:
    sys.stdout.flush()
    _write_text(_checked(frames, None), sys.stdout.buffer, "tsv", plain=True)
    sys.stdout.buffer.flush()


def _abbreviated(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({c.name: abbreviate(c) if c.dtype == pl.String else c for c in frame})


def write_draft(
    frames: Iterable[pl.DataFrame],
    path: Path,
    provenance: dict[str, Any],
    scratch: Path,
    *,
    plain_csv: bool = False,
) -> Path:
    """Write what `publish` will move to `path`: at least one frame, all of one schema."""
    kind = output_format(path)
    draft = scratch / f"draft.{kind}"
    checked = _checked(frames, path)
    first = next(checked)
    frames = chain([first], checked)
    record = Record(provenance)
    if kind not in _ARROW_FORMATS:
        # Each word, region and token has a row with an `index`, and that row repeats its text.
        abbreviated = "index" in first.columns and not plain_csv
        escaped = kind in DELIMITERS and not plain_csv
        record = Record(provenance, dict(first.schema), DELIMITERS.get(kind), escaped, abbreviated)
        frames = map(_abbreviated, frames) if abbreviated else frames
    with durable(draft) as file:
        if kind in TEXT_FORMATS:
            _write_text(frames, file, kind, plain_csv)
        elif kind == "xlsx":
            write_workbook(frames, file, record.as_json(), scratch)
        else:
            write_arrow(frames, file, kind, json.dumps(record.as_json()))
    if kind in TEXT_FORMATS:
        record = replace(record, size=draft.stat().st_size)
        with durable(sidecar(draft)) as file:
            file.write(json.dumps(record.as_json(), indent=2).encode() + b"\n")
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
    *,
    plain_csv: bool = False,
) -> None:
    if path is None:
        write_stdout(frames)
        return
    path = Path(path)
    check_output(path, (), overwrite)
    try:
        with tempfile.TemporaryDirectory(prefix=".pairscore-", dir=path.parent) as scratch:
            draft = write_draft(frames, path, provenance, Path(scratch), plain_csv=plain_csv)
            publish(draft, path, overwrite)
    except OSError as error:
        raise PairscoreError(f"cannot write {path}: {error.strerror or error}") from error


def write_results(
    frame: pl.DataFrame,
    path: FilePath | None,
    provenance: dict[str, Any],
    *,
    overwrite: bool = False,
    plain_csv: bool = False,
) -> None:
    """Write in the format that the extension names, or as TSV to standard output for None."""
    write_frames([frame], path, provenance, overwrite, plain_csv=plain_csv)
