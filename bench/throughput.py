"""pairscore against its peers, on the three workloads."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import click
import torch
import transformers

from bench import workloads
from bench.peers import PEERS, CTranslate2
from bench.workloads import Rows, as_table
from pairscore.engine.margin import FIRST_SAMPLE
from pairscore.engine.work import MIN_FAST_ROWS
from pairscore.loaders.source import brief
from pairscore.settings import ModelSettings
from pairscore.timing import machine
from pairscore.timing.contenders import Fast, Ours, Reference
from pairscore.timing.figures import evenly, figures, flipped_verdicts, largest_difference
from pairscore.timing.race import ContenderProcess, interleave

CPU = torch.device("cpu")
OURS, FAST = "pairscore", "pairscore-fast"
RIVALS = (FAST, *PEERS)
_REDUCED = (FAST, "CTranslate2-int16", "CTranslate2-int8")
_SAMPLE = "the sample of --fast"


@dataclass(frozen=True)
class Race:
    model: str
    repeats: int
    share: float = 1.0  # scales the workloads
    workloads: tuple[str, ...] = workloads.NAMES
    rivals: tuple[str, ...] = RIVALS
    # By workload and peer. One that is not given is searched for.
    batches: Mapping[tuple[str, str], int] = field(default_factory=dict)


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
    with ContenderProcess(PEERS[peer], model) as process:
        return best_batch(
            lambda size: process.call("score", rows, size)[0], PEERS[peer].first_batch
        )


def _start_rivals(
    race: Race, stack: contextlib.ExitStack
) -> tuple[dict[str, ContenderProcess], dict[str, str]]:
    """A process for each rival that can run the model, and each other one's reason."""
    processes, reasons = {}, {}
    for name in race.rivals:
        if name == FAST:
            processes[name] = stack.enter_context(
                ContenderProcess(Fast, ModelSettings(race.model, device="cpu"))
            )
            continue
        try:
            if issubclass(PEERS[name], CTranslate2):
                CTranslate2.converted(race.model)
            processes[name] = stack.enter_context(ContenderProcess(PEERS[name], race.model))
        except ImportError:
            raise
        except Exception as error:  # a peer that cannot run this model fails in its own way
            reasons[name] = brief(error)
    return processes, reasons


def _in_own_order(order: list[int], run: Callable[[], tuple[float, Any]]) -> tuple[float, Any]:
    seconds, scores = run()
    return seconds, [score for _, score in sorted(zip(order, scores, strict=True))]


def _sample_of_fast(rows: Rows) -> Rows:
    """As many pairs as `--fast` always scores twice, spread evenly as they are there."""
    pairs, wanted = len(rows) // 2, FIRST_SAMPLE // 2
    return [rows[2 * (number * pairs // wanted) + i] for number in range(wanted) for i in (0, 1)]


def _one_workload(
    race: Race,
    name: str,
    rows: Rows,
    order: list[int],
    processes: Mapping[str, ContenderProcess],
    reference: ContenderProcess,
) -> list[dict[str, Any]]:
    """Each contender's timing and errors. `order` sorts the rows by length, for the peers."""
    table, ordered = as_table(rows), [rows[i] for i in order]
    runs, batches = {OURS: functools.partial(processes[OURS].call, "score", table)}, {}
    if FAST in processes and len(rows) >= MIN_FAST_ROWS:  # with fewer, it runs float32
        runs[FAST] = functools.partial(processes[FAST].call, "score", table)
        runs[_SAMPLE] = functools.partial(
            processes[OURS].call, "score", as_table(_sample_of_fast(rows))
        )
    for peer in [contender for contender in processes if contender in PEERS]:
        batches[peer] = race.batches.get((name, peer)) or _search(peer, race.model, ordered)
        score = functools.partial(processes[peer].call, "score", ordered, batches[peer])
        runs[peer] = functools.partial(_in_own_order, order, score)
    timings = interleave(runs, race.repeats)
    sample_timing, _ = timings.pop(_SAMPLE, ({}, None))

    sequences = processes[OURS].call("sequences", table)[1]
    checked = list(evenly(len(rows)))[: 4 if name == "long" else None]
    expected = reference.call("score", [sequences[i] for i in checked])[1]
    our_timing, exact = timings[OURS]
    results = []
    for contender, (timing, scores) in timings.items():
        error = largest_difference([scores[i] for i in checked], expected)
        result: dict[str, Any] = {
            "workload": name,
            "contender": contender,
            "batch": batches.get(contender),
            **timing,
            "times_ours": timing["seconds"] / our_timing["seconds"],
            "largest_difference": largest_difference(scores, exact)
            if contender in _REDUCED
            else error,
            "flipped": flipped_verdicts(table["item"], scores, exact),
        }
        if contender == FAST:
            record = processes[FAST].call("record")[1]
            result["rescored_share"] = record["rescored_share"]
            result |= {"sample_seconds": sample_timing["seconds"], "fast": record}
        results.append(result)
    return results


def run_race(race: Race) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(race.model)
    settings, results, work = ModelSettings(race.model, device="cpu"), [], {}
    with contextlib.ExitStack() as stack:
        # Compiling and checking, which only a first run does, must not count as start-up.
        with ContenderProcess(Fast if FAST in race.rivals else Ours, settings):
            pass
        ours, reference = (
            stack.enter_context(ContenderProcess(kind, settings)) for kind in (Ours, Reference)
        )
        rivals, cannot_run = _start_rivals(race, stack)
        processes, peak = {OURS: ours, **rivals}, machine.peak_gflops(CPU, torch.float32)
        for name in race.workloads:
            click.echo(f"{race.model}: {name}", err=True)
            rows = workloads.workload(name, tokenizer, race.share)
            work[name] = ours.call("work", as_table(rows))[1]
            results += _one_workload(
                race, name, rows, by_length(rows, tokenizer), processes, reference
            )
            peak = max(peak, machine.peak_gflops(CPU, torch.float32))
        for result in results:
            contender, its_work = result["contender"], work[result["workload"]]
            if contender in _REDUCED:  # the peak is float32's
                its_work = {**its_work, "operations": None}
            result |= figures(processes[contender], result, its_work, peak)
    return {
        "model": race.model,
        "share": race.share,
        "peak_gflops": peak,
        "work": work,
        "cannot_run": cannot_run,
        "results": results,
    }
