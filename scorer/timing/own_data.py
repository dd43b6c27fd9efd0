"""Times pairscore on a user's own model and stimuli."""

import contextlib
from typing import Any

import polars as pl
import torch

from pairscore.errors import PairscoreError
from pairscore.loaders.source import locate
from pairscore.models.device import choose_device
from pairscore.settings import Layout, ModelSettings
from pairscore.stimuli.table import to_stimuli
from pairscore.timing import machine
from pairscore.timing.contenders import Ours, Reference
from pairscore.timing.figures import evenly, figures, largest_difference
from pairscore.timing.race import Lane, interleave


def whole_items(
    frame: pl.DataFrame, layout: Layout, separator: str | None, source: str, limit: int
) -> pl.DataFrame:
    """The first `limit` items of a table, as plain long input."""
    work = to_stimuli(frame, layout, separator, source=source).filter(pl.col("_status").is_null())
    first = work["_item"].unique(maintain_order=True).head(limit).implode()
    return work.filter(pl.col("_item").is_in(first)).select(
        item="_item", context="_context", text="_text"
    )


def time_own_data(table: pl.DataFrame, settings: ModelSettings, repeats: int) -> dict[str, Any]:
    device, files = choose_device(settings.device), locate(settings).files
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Lane(Ours, settings))
        work = ours.call("work", table)[1]
        if not work["sentences"]:
            raise PairscoreError("no sentence of the input can be scored; see `pairscore score`")
        peak = machine.peak_gflops(device, getattr(torch, settings.dtype))
        runs = {"pairscore": lambda: ours.call("score", table)}
        own_forward = "config.json" in files and "pairscore.json" not in files
        if own_forward := own_forward and not ours.call("is_masked")[1]:
            reference = stack.enter_context(Lane(Reference, settings))
            scorable = list(ours.call("sequences", table)[1].items())
            sample = dict(scorable[place] for place in evenly(len(scorable)))
            runs["reference"] = lambda: reference.call("score", list(sample.values()))
        timings = interleave(runs, repeats)
        timing, scores = timings["pairscore"]
        rows = [{"contender": "pairscore", **figures(ours, timing, work, peak)}]
        if own_forward:
            (timing, expected), chosen = timings["reference"], list(sample)
            part = {"sentences": len(sample), "tokens": sum(len(ids) for ids, _ in sample.values())}
            found = figures(reference, timing, {**part, "operations": None}, peak)
            rows.append({"contender": f"unbatched, {len(sample)} sentences", **found})
        else:
            items = table["item"].unique(maintain_order=True)
            some = items.gather(list(evenly(len(items)))).implode()
            alone = table.with_row_index().filter(pl.col("item").is_in(some))
            alone = alone.sort(pl.col("index").min().over("item"), "index")
            expected, chosen = ours.call("alone", alone.drop("index"))[1], alone["index"].to_list()
        rows[0]["largest_difference"] = largest_difference([scores[i] for i in chosen], expected)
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
