"""Showing a job's first item as it will be scored, so that a misread file is seen at once."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from pairscore.jobs.job import Job
from pairscore.stimuli.reader import Stimuli
from pairscore.stimuli.word_rows import gather_texts

_MOST_TEXTS, _MOST_CHARACTERS = 8, 400


def first_item(sample: Stimuli, job: Job) -> pl.DataFrame:
    """Take the first item's texts from an input's first rows, with their `condition`."""
    texts = sample.work.filter(pl.col("_item") == pl.col("_item").first())
    texts = gather_texts(texts, job.models[0].separator)
    condition = pl.col("condition") if "condition" in sample.rows.columns else pl.lit(None)
    labels = sample.rows.select("_row", condition=condition)
    return texts.join(labels, on="_row", maintain_order="left")


def describe_item(texts: pl.DataFrame) -> str:
    lines = ["The first item, as it will be scored:"]
    for row in texts.head(_MOST_TEXTS).iter_rows(named=True):
        lines += ["", *(f"  {label:10}{_shortened(value)}" for label, value in _fields(row))]
    if (others := texts.height - _MOST_TEXTS) > 0:
        lines += ["", f"  and {others:,} more conditions"]
    return "\n".join(lines)


def _fields(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the labelled lines that show one text. Quotation marks make its spaces visible."""
    if row["condition"] is not None:
        yield "condition", str(row["condition"])
    yield "context", "none" if row["_context"] is None else repr(row["_context"])
    yield "text", repr(row["_text"])
    if row["_region_starts"]:
        spans = zip(row["_region_starts"], row["_region_ends"], strict=True)
        yield "regions", " | ".join(repr(row["_text"][start:end]) for start, end in spans)
    if (status := row.get("status") or row["_status"]) not in (None, "ok"):
        yield "status", status
    elif "scored" in row:  # `--dry-run` has tokenized it
        yield "read", " ".join(row["read"]) or "nothing"
        yield "scored", " ".join(row["scored"])


def _shortened(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"
