"""Refusing, before any scoring, a table that its output format would not give back."""

import io
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.arrow import write_arrow
from pairscore.io.cells import from_text, to_text
from pairscore.io.lists import STRINGS
from pairscore.io.read import FilePath
from pairscore.io.record import parse_type
from pairscore.io.workbook_writer import CELL_CHARACTERS, SHEET_COLUMNS

OUTPUT_FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "xlsx")
# Every format holds all the values of these types. Columns of the others are tried.
_PLAIN_TYPES = (
    *(pl.Null, pl.Boolean, pl.String, pl.Categorical, pl.Enum, STRINGS, pl.Float32, pl.Float64),
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
)
# xlsxwriter escapes text that looks like one of Excel's escapes, but not where two overlap, and
# it escapes twice what we must hand it as rich text.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}]"
_CODE = "_x[0-9a-fA-F]{4}"
_BADLY_ESCAPED = rf"(?s){_CODE}(?:{_CODE}_|{_CONTROL})|^<r>.*(?:{_CODE}_|{_CONTROL}).*</r>$"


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
        if column.dtype not in _PLAIN_TYPES and not _comes_back(column, kind):
            advice = "" if kind in ("parquet", "arrow") else "write .parquet, or "
            raise PairscoreError(
                f"{where} cannot hold the column {column.name!r}, of the type {column.dtype}; "
                f"{advice}leave that column out"
            )
    if kind == "xlsx" and (fault := _workbook_fault(frame)):
        raise PairscoreError(f"{where} cannot hold {fault}; write .parquet, .csv or .jsonl")


def _comes_back(column: pl.Series, kind: str) -> bool:
    if column.dtype == pl.Object:
        return False
    try:
        if kind in ("parquet", "arrow"):
            return _comes_back_from_arrow(column, kind)
        dtype = parse_type(str(column.dtype))
        return dtype == column.dtype and from_text(to_text(column), dtype).equals(column)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError):
        return False


def _comes_back_from_arrow(column: pl.Series, kind: str) -> bool:
    """These formats fail for a type, or for its null, and so a few rows are enough."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    sample = pl.concat([column.head(2), column.filter(column.is_null()).head(1)])
    written = io.BytesIO()
    try:
        write_arrow([sample.to_frame()], written, kind, "")
        stored = pa.BufferReader(written.getvalue())
        table = (
            pq.ParquetFile(stored).read()
            if kind == "parquet"
            else pa.ipc.open_file(stored).read_all()
        )
    except pa.ArrowException:
        return False
    return pl.DataFrame(table).to_series().equals(sample)


def _workbook_fault(frame: pl.DataFrame) -> str | None:
    if frame.width > SHEET_COLUMNS:
        return f"more than {SHEET_COLUMNS:,} columns"
    texts = {f"the column {c.name!r}": to_text(c) for c in frame if not c.dtype.is_numeric()}
    for where, text in ({"the header": pl.Series(frame.columns, dtype=pl.String)} | texts).items():
        # Excel counts in UTF-16, where a character beyond U+FFFF is two.
        lengths = text.str.len_chars() + text.str.count_matches(r"[^\x00-\x{ffff}]")
        if len(long := text.filter(lengths > CELL_CHARACTERS)):
            return f"a cell of over {CELL_CHARACTERS:,} characters: {long[0][:40]!r}... in {where}"
        if len(odd := text.filter(text.str.contains(_BADLY_ESCAPED))):
            return f"{odd[0][:80]!r} in {where}, which Excel would take for an escape"
    return None
