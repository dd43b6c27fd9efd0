"""pairscore against its peers, on the three workloads."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import click
import torch
import transformers

from bench import workloads
from bench.peers import PEERS, CTranslate2
from bench.workloads import Rows
from pairscore.loaders.source import brief
from pairscore.settings import ModelSettings
from pairscore.timing import machine
from pairscore.timing.contenders import Ours, Reference
from pairscore.timing.figures import evenly, figures, largest_difference
from pairscore.timing.race import Lane, interleave

CPU = torch.device("cpu")


def as_table(rows: Rows) -> dict[str, list[str]]:
    return {"context": [context for context, _ in rows], "text": [text for _, text in rows]}


def by_length(rows: Rows, tokenizer: Any) -> list[int]:
    return sorted(
        range(len(rows)), key=lambda i: len(tokenizer.tokenize(" ".join(rows[i]).strip()))
    )


def best_batch(seconds: Callable[[int], float], first: int) -> int:
    """Double the batch size for as long as that is faster, or else halve it likewise."""
    best, timed = first, functools.cache(seconds)
    while timed(best) > timed(2 * best):
        best *= 2
    while 1 < best <= first and timed(best) > timed(best // 2):
        best //= 2
    return best


def _search(peer: str, model: str, rows: Rows) -> int:
    """In a process of its own, so that a size which loses does not count as the peer's memory."""
    with Lane(PEERS[peer], model) as lane:
        return best_batch(lambda size: lane.call("score", rows, size)[0], PEERS[peer].first_batch)


def race(
    model: str, share: float, repeats: int, known: Mapping[tuple[str, str], int]
) -> dict[str, Any]:
    """`share` scales the workloads. `known` has batch sizes by workload and peer."""
    tokenizer, settings = (
        transformers.AutoTokenizer.from_pretrained(model),
        ModelSettings(model, device="cpu"),
    )
    results, absent, sizes = [], {}, {}
    with contextlib.ExitStack() as stack:
        Lane(Ours, settings).__exit__()  # compiles and checks, which only a first run does
        ours, reference = (stack.enter_context(Lane(kind, settings)) for kind in (Ours, Reference))
        lanes = {}
        for name, kind in PEERS.items():
            try:
                if kind is CTranslate2:
                    CTranslate2.converted(model)
                lanes[name] = stack.enter_context(Lane(kind, model))
            except ImportError:
                raise
            except Exception as error:  # a peer that cannot run this model fails in its own way
                absent[name] = brief(error)
        peak = machine.peak_gflops(CPU, torch.float32)
        for name in workloads.NAMES:
            click.echo(f"{model}: {name}", err=True)
            rows = workloads.workload(name, tokenizer, share)
            order, table = by_length(rows, tokenizer), as_table(rows)
            ordered = [rows[i] for i in order]
            batches = {
                peer: known.get((name, peer)) or _search(peer, model, ordered) for peer in lanes
            }
            runs = {"pairscore": functools.partial(ours.call, "score", table)}
            for peer, lane in lanes.items():
                runs[peer] = functools.partial(lane.call, "score", ordered, batches[peer])
            timings = interleave(runs, repeats)
            peak = max(peak, machine.peak_gflops(CPU, torch.float32))

            sizes[name], sequences = ours.call("work", table)[1], ours.call("sequences", table)[1]
            sample = list(evenly(len(rows)))[: 4 if name == "long" else None]
            expected = reference.call("score", [sequences[i] for i in sample])[1]
            for contender, (timing, scores) in timings.items():
                found = (
                    scores if contender == "pairscore" else dict(zip(order, scores, strict=True))
                )
                extra: dict[str, Any] = {
                    "workload": name,
                    "contender": contender,
                    "batch": batches.get(contender),
                    "times_ours": timing["seconds"] / timings["pairscore"][0]["seconds"],
                    "largest_difference": largest_difference([found[i] for i in sample], expected),
                }
                results.append((extra, lanes.get(contender, ours), timing))
        rows_out = [
            extra | figures(lane, timing, sizes[extra["workload"]], peak)
            for extra, lane, timing in results
        ]
    return {
        "model": model,
        "share": share,
        "peak_gflops": peak,
        "work": sizes,
        "cannot_run": absent,
        "results": rows_out,
    }
