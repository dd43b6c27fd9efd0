"""What a result says of itself: its provenance, its columns' types and its dialect."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError

RESULT_FORMAT = 1
SIDECAR_ENDING = ".provenance.json"
DELIMITERS = {"csv": ",", "tsv": "\t"}


@dataclass(frozen=True)
class Record:
    provenance: dict[str, Any]
    types: dict[str, pl.DataType | None]  # None for a type that this polars does not know
    delimiter: str | None  # results of the first release leave it to the extension

    @staticmethod
    def parse(written: str, name: str) -> "Record":
        try:
            provenance = dict(json.loads(written or "{}"))
            version = int(provenance.pop("result_format", RESULT_FORMAT))
            if version > RESULT_FORMAT:
                raise PairscoreError(
                    f"{name} is in result format {version}, and this pairscore reads up to "
                    f"{RESULT_FORMAT}; upgrade pairscore"
                )
            types = {key: parse_type(kind) for key, kind in provenance.pop("types", {}).items()}
            delimiter = provenance.pop("delimiter", None)
        except (ValueError, TypeError, AttributeError) as error:
            raise PairscoreError(f"the provenance of {name} is damaged: {error}") from error
        return Record(provenance, types, delimiter)


def record_of(
    provenance: dict[str, Any], kind: str, schema: Mapping[str, pl.DataType]
) -> dict[str, Any]:
    """The JSON object that `Record.parse` reads."""
    record = provenance | {"result_format": RESULT_FORMAT}
    if kind in DELIMITERS:
        record["delimiter"] = DELIMITERS[kind]
    if kind not in ("parquet", "arrow"):
        record["types"] = {name: str(dtype) for name, dtype in schema.items()}
    return record


def sidecar(path: Path) -> Path:
    """Where a text format, which has no room for it, keeps its record."""
    return path.with_name(path.name + SIDECAR_ENDING)


def parse_type(written: str) -> pl.DataType | None:
    """The type that polars prints in this way, such as `List(Struct({'a': Int64}))`."""
    try:
        dtype = _build(ast.parse(written, mode="eval").body)
        dtype = dtype() if isinstance(dtype, type) else dtype
    except (SyntaxError, ValueError, TypeError, RecursionError, pl.exceptions.PolarsError):
        return None
    return dtype if isinstance(dtype, pl.DataType) else None


def _build(node: ast.expr | None) -> Any:
    """Only polars' types and literals are evaluated, since a record may come from anywhere."""
    match node:
        case ast.Name(name):
            found = vars(pl).get(name)
            if not (isinstance(found, type) and issubclass(found, pl.DataType)):
                raise ValueError(name)
            return found
        case ast.Call(ast.Name() as function, arguments, keywords):
            named = {str(keyword.arg): _build(keyword.value) for keyword in keywords}
            return _build(function)(*map(_build, arguments), **named)
        case ast.Dict(keys, values):
            return dict(zip(map(_build, keys), map(_build, values), strict=True))
    return ast.literal_eval(node or "")
