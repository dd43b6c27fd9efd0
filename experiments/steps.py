"""Slow steps, stored under a hash of everything they depend on."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.files import atomic_write

# Part of every hash; it is named after the release that last changed what a step stores.
FORMAT = "0.1.0"

Result = tuple[pl.DataFrame, dict[str, Any]]


def key(*inputs: object) -> str:
    """Make a short hash of JSON values and frames."""
    digest = hashlib.sha256(FORMAT.encode())
    for value in inputs:
        text = value.write_ndjson() if isinstance(value, pl.DataFrame) else json.dumps(value)
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()[:16]


def cached(
    folder: Path, name: str, inputs: tuple[object, ...], make: Callable[[], Result]
) -> Result:
    """Call `make` once for these inputs, and keep its frame and the facts about it."""
    path = folder / f"{name}-{key(*inputs)}.parquet"
    try:
        return pl.read_parquet(path), json.loads(pl.read_parquet_metadata(path)["facts"])
    except (OSError, KeyError, ValueError, pl.exceptions.PolarsError):
        pass  # absent or damaged
    frame, facts = make()
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        frame.write_parquet(file, metadata={"facts": json.dumps(facts)})
    return frame, facts
