"""Times pairscore on a user's own model and stimuli."""

import contextlib
from dataclasses import replace
from typing import Any

import polars as pl
import torch

from pairscore.errors import PairscoreError
from pairscore.io.read import open_inputs
from pairscore.loaders.source import locate
from pairscore.models.device import choose_device
from pairscore.settings import Dialect, Layout, ModelSettings, Request
from pairscore.stimuli.headers import header_hint
from pairscore.stimuli.reader import StimulusReader
from pairscore.timing import machine
from pairscore.timing.contenders import Fast, Ours, Reference
from pairscore.timing.figures import evenly, figures, flipped_verdicts, largest_difference
from pairscore.timing.race import ContenderProcess, interleave


def first_items(
    source: str,
    dialect: Dialect,
    layout: Layout,
    request: Request,
    separator: str | None,
    count: int,
) -> pl.DataFrame:
    """Read the first items of a file, as plain long input."""
    if layout.word_rows:
        raise PairscoreError("`bench` times whole sentences, so it does not take --word-rows")
    reader = StimulusReader(replace(layout, limit=layout.limit or count), request, separator)
    with open_inputs(source, dialect, header_hint(layout)) as tables:
        work = pl.concat(stimuli.work for stimuli in reader.read_files(tables))
    work = work.filter(pl.col("_status").is_null())
    first = work["_item"].unique(maintain_order=True).head(count).implode()
    return work.filter(pl.col("_item").is_in(first)).select(
        item="_item", context="_context", text="_text"
    )


def _has_own_forward(settings: ModelSettings, ours: ContenderProcess) -> bool:
    files = locate(settings).files
    return (
        "config.json" in files and "pairscore.json" not in files and not ours.call("is_masked")[1]
    )


def _scored_alone(ours: ContenderProcess, table: pl.DataFrame) -> dict[int, float | None]:
    """Score the rows of some items, each item by itself."""
    items = table["item"].unique(maintain_order=True)
    some = items.gather(list(evenly(len(items)))).implode()
    rows = table.with_row_index().filter(pl.col("item").is_in(some))
    rows = rows.sort(pl.col("index").min().over("item"), "index")
    return dict(zip(rows["index"], ours.call("alone", rows.drop("index"))[1], strict=True))


def time_own_data(
    table: pl.DataFrame,
    settings: ModelSettings,
    repeats: int,
    fast: bool = False,
    chat: bool = False,
) -> dict[str, Any]:
    device = choose_device(settings.device)
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(ContenderProcess(Ours, settings, chat))
        work = ours.call("work", table)[1]
        if not work["sentences"]:
            raise PairscoreError("no sentence of the input can be scored; see `pairscore score`")
        peak = machine.peak_gflops(device, getattr(torch, settings.dtype))
        runs = {"pairscore": lambda: ours.call("score", table)}
        if fast:
            reduced = stack.enter_context(ContenderProcess(Fast, settings, chat))
            runs["fast"] = lambda: reduced.call("score", table)
        own_forward = _has_own_forward(settings, ours)
        if own_forward:
            reference = stack.enter_context(ContenderProcess(Reference, settings))
            scorable = list(ours.call("sequences", table)[1].items())
            sample = dict(scorable[place] for place in evenly(len(scorable)))
            runs["reference"] = lambda: reference.call("score", list(sample.values()))
        timings = interleave(runs, repeats)

        if own_forward:
            expected = dict(zip(sample, timings["reference"][1], strict=True))
        else:
            expected = _scored_alone(ours, table)
        timing, scores = timings["pairscore"]
        error = largest_difference([scores[row] for row in expected], expected.values())
        found = figures(ours, timing, work, peak)
        rows = [{"contender": "pairscore", **found, "largest_difference": error}]
        if fast:
            timing, approximate = timings["fast"]
            record = reduced.call("record")[1]
            rows.append(
                {
                    "contender": "pairscore --fast",
                    **figures(reduced, timing, {**work, "operations": None}, peak),
                    "largest_difference": largest_difference(approximate, scores),
                    "flipped": flipped_verdicts(table["item"], approximate, scores),
                    "rescored_share": record["rescored_share"],
                    "fast": record,
                }
            )
        if own_forward:
            tokens = sum(len(ids) for ids, _ in sample.values())
            part = {"sentences": len(sample), "tokens": tokens, "operations": None}
            found = figures(reference, timings["reference"][0], part, peak)
            rows.append({"contender": f"unbatched, {len(sample)} sentences", **found})
    return {
        **machine.describe(device),
        "model": settings.model,
        "dtype": settings.dtype,
        "reference": "the model's own forward" if own_forward else "each item scored by itself",
        "repeats": repeats,
        "peak_gflops": peak,
        "work": work,
        "results": rows,
    }
