"""Races pairscore against its peers, on the three workloads."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import click
import torch
import transformers

from bench import peers, workloads
from bench.llama_cpp_peer import LlamaCpp
from bench.workloads import Rows, as_table
from pairscore.engine.fast import FIRST_SAMPLE, MIN_ROWS
from pairscore.loaders.source import brief
from pairscore.settings import ModelSettings
from pairscore.timing import machine
from pairscore.timing.contenders import Fast, Ours, Reference
from pairscore.timing.figures import evenly, figures, flipped_verdicts, largest_difference
from pairscore.timing.race import ContenderProcess, interleave

CPU = torch.device("cpu")
OURS, FAST = "pairscore", "pairscore-fast"
PEERS: dict[str, type[peers.Peer]] = {
    "minicons": peers.Minicons,
    "lm-eval": peers.LmEval,
    "CTranslate2": peers.CTranslate2,
    "cached-contexts": peers.CachedContexts,
    "llama.cpp": LlamaCpp,
    "CTranslate2-int16": peers.CTranslate2Int16,
    "CTranslate2-int8": peers.CTranslate2Int8,
}
RIVALS = (FAST, *PEERS)
QUICK_RIVALS = (FAST, *(name for name, peer in PEERS.items() if peer.is_exact))
_SENTENCES = {"topic": 6, "blimp": 24, "long": 1}  # in a batch of about 256 tokens
_ENOUGH = 20  # seconds on a workload, after which a quick race does not repeat a contender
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
    quick: bool = False  # no search, and slow contenders are not repeated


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


def _usual_batch(peer: str, workload: str) -> int:
    return PEERS[peer].usual_batch if PEERS[peer].counts_tokens else _SENTENCES[workload]


def _search(peer: str, model: str, rows: Rows) -> int:
    """Find a batch size in another process, so that no losing size counts as the peer's memory."""
    with ContenderProcess(PEERS[peer], model) as process:
        return best_batch(
            lambda size: process.call("score", rows, size)[0], PEERS[peer].usual_batch
        )


def _start_rivals(
    race: Race, stack: contextlib.ExitStack
) -> tuple[dict[str, ContenderProcess], dict[str, str]]:
    """Start a process for each rival that can run the model, and give each other one's reason."""
    processes, reasons = {}, {}
    for name in race.rivals:
        if name == FAST:
            processes[name] = stack.enter_context(
                ContenderProcess(Fast, ModelSettings(race.model, device="cpu"))
            )
            continue
        try:
            PEERS[name].converted(race.model)
            processes[name] = stack.enter_context(ContenderProcess(PEERS[name], race.model))
        except Exception as error:  # a peer that is missing, or cannot run this model
            reasons[name] = brief(error)
    return processes, reasons


def _in_own_order(order: list[int], run: Callable[[], tuple[float, Any]]) -> tuple[float, Any]:
    seconds, scores = run()
    return seconds, [score for _, score in sorted(zip(order, scores, strict=True))]


def _sample_of_fast(rows: Rows) -> Rows:
    """Take as many pairs as `--fast` always scores twice, spread evenly as they are there."""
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
    """Find each contender's timing and errors. `order` sorts the rows by length, for the peers."""
    table, ordered = as_table(rows), [rows[i] for i in order]
    runs, batches = {OURS: functools.partial(processes[OURS].call, "score", table)}, {}
    if FAST in processes and len(rows) >= MIN_ROWS:  # with fewer, it runs float32
        runs[FAST] = functools.partial(processes[FAST].call, "score", table)
        runs[_SAMPLE] = functools.partial(
            processes[OURS].call, "score", as_table(_sample_of_fast(rows))
        )
    for peer in [contender for contender in processes if contender in PEERS]:
        given = race.batches.get((name, peer), _usual_batch(peer, name) if race.quick else None)
        batches[peer] = given or _search(peer, race.model, ordered)
        score = functools.partial(processes[peer].call, "score", ordered, batches[peer])
        runs[peer] = functools.partial(_in_own_order, order, score)
    timings = interleave(runs, race.repeats, _ENOUGH if race.quick else math.inf)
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
            "largest_difference": error,
            "from_our_float32": largest_difference(scores, exact),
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
            if contender == FAST or (contender in PEERS and not PEERS[contender].is_exact):
                # The peak is float32's.
                its_work = {**its_work, "operations": None}
            result |= figures(processes[contender], result, its_work, peak)
    return {
        "model": race.model,
        "share": race.share,
        "quick": race.quick,
        "peak_gflops": peak,
        "work": work,
        "cannot_run": cannot_run,
        "results": results,
    }
