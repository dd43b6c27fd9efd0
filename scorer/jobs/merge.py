"""Joining the shards of a job into the result that one process would have written."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import CommonSchema, conform
from pairscore.io.results import open_results
from pairscore.io.write import check_output, write_frames
from pairscore.jobs.identity import differences
from pairscore.jobs.migrate import require_one_set_of_rules
from pairscore.jobs.restore import Tally, in_input_order
from pairscore.settings import Dialect


def merge_shards(
    shards: Sequence[str],
    output: Path | None,
    overwrite: bool,
    dialect: Dialect,
    plain_csv: bool = False,
) -> Tally:
    check_output(output, shards, overwrite)
    provenance = _one_whole_job(shards, dialect)
    common = CommonSchema()
    for frame in _frames(shards, dialect):
        common.add(frame)
    schema = common.schema
    if "_row" not in schema or "status" not in schema:
        raise PairscoreError("the shards have lost their column '_row' or 'status'")
    expected, tally = provenance.pop("sentences"), Tally()
    beside = output.parent if output else None
    with tempfile.TemporaryDirectory(prefix=".pairscore-", dir=beside) as scratch:
        frames = (conform(frame, schema) for frame in _frames(shards, dialect))
        ordered = in_input_order(frames, Path(scratch), expected, tally, "the shards")
        merged = ordered if expected else [pl.DataFrame(schema=schema)]
        unnumbered = (frame.drop("_row") for frame in merged)
        write_frames(unnumbered, output, provenance, overwrite, plain_csv=plain_csv)
    return tally


def _frames(shards: Sequence[str], dialect: Dialect) -> Iterator[pl.DataFrame]:
    for path in shards:
        with open_results(path, dialect) as (source, provenance):
            rows = 0
            for frame in source.sound_frames():
                rows += frame.height
                yield frame
        if rows != (written := provenance.get("rows", rows)):
            raise PairscoreError(f"{path} has {rows:,} rows, and was written with {written:,}")


def _one_whole_job(shards: Sequence[str], dialect: Dialect) -> dict[str, Any]:
    """Return the provenance that the shards share, once each of them is known to be there."""
    records: list[dict[str, Any]] = []
    for path in shards:
        with open_results(path, dialect) as (_, provenance):
            records.append(provenance)
        if not provenance.get("options", {}).get("shard"):
            raise PairscoreError(
                f"{path} is not a shard written by `pairscore score --shard`, or has lost its "
                ".provenance.json"
            )
    require_one_set_of_rules(dict(zip(shards, records, strict=True)))

    found: dict[int, str] = {}
    for path, record in zip(shards, records, strict=True):
        index, record["shards"] = record["options"]["shard"]
        record["options"]["shard"] = None
        record.pop("rows", None)
        if changes := differences(_comparable(records[0]), _comparable(record)):
            raise PairscoreError(
                f"{shards[0]} and {path} are of different jobs: {'; '.join(changes)}"
            )
        if index in found:
            raise PairscoreError(f"{found[index]} and {path} are both shard {index}")
        found[index] = path
    count = records[0].pop("shards")
    if missing := [f"{index}/{count}" for index in range(count) if index not in found]:
        raise PairscoreError(f"{len(missing)} shard(s) are missing: {', '.join(missing[:20])}")
    return _with_fast_records(records[0], records)


def _comparable(provenance: dict[str, Any]) -> dict[str, Any]:
    """Leave out --bos, since the `start_token` that it led to is what matters."""
    return provenance | {"options": provenance["options"] | {"bos": None}}


def _with_fast_records(shared: dict[str, Any], records: list[dict[str, Any]]) -> dict[str, Any]:
    """Keep each shard's record of --fast, since each measures its own error."""
    if not shared["options"].get("fast"):
        return shared
    merged = shared | {"fast": [record["fast"] for record in records]}
    for number, model in enumerate(merged.get("models", ())):
        model["fast"] = [record["models"][number]["fast"] for record in records]
    return merged
