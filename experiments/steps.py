"""Slow steps, stored under a hash of everything they depend on."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from pairscore import __version__

Result = tuple[pl.DataFrame, dict[str, Any]]


def key(*inputs: object) -> str:
    """A short hash of JSON values and frames. Each release has keys of its own."""
    digest = hashlib.sha256(__version__.encode())
    for value in inputs:
        text = value.write_ndjson() if isinstance(value, pl.DataFrame) else json.dumps(value)
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()[:16]


def cached(
    folder: Path, name: str, inputs: tuple[object, ...], make: Callable[[], Result]
) -> Result:
    """What `make` returns, a frame and facts about it, computed once for these inputs."""
    path = folder / f"{name}-{key(*inputs)}.parquet"
    try:
        return pl.read_parquet(path), json.loads(pl.read_parquet_metadata(path)["facts"])
    except (OSError, KeyError, ValueError, pl.exceptions.PolarsError):
        pass  # absent or damaged
    frame, facts = make()
    folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    frame.write_parquet(partial, metadata={"facts": json.dumps(facts)})
    os.replace(partial, path)
    return frame, facts
