"""Times the LSTM on the prefix tree, against padded batches through torch.nn.LSTM.

The sizes are the paper's and the weights are random. Run as `python -m bench.lstm`.
"""

import copy
import json
import platform
import statistics
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from bench.workloads import topic_ids
from pairscore.models.base import ModelInfo, Wanted
from pairscore.models.head import LinearHead
from pairscore.models.lstm import LstmBody
from pairscore.models.tree import TreeModel
from pairscore.networks.lstm import Lstm
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.training.folder import EOS
from pairscore.training.model import network_of
from pairscore.training.recipe import PRESETS

VOCABULARY = 100_001
RUNS = 3
BATCH_SIZES = (8, 32)
OUT = Path("out/bench/lstm.json")

Rows = list[tuple[list[int], int]]  # ids, the start token included, and the first scored place


def on_tree(model: TreeModel, rows: Rows) -> np.ndarray:
    lists, first = zip(*rows, strict=True)
    bounds = bounds_of(np.array([len(ids) for ids in lists]))
    sequences = Sequences(np.fromiter(chain(*lists), np.int32), bounds, np.array(first))
    logprob = model.run(model.plan(sequences, Wanted()), lambda _share: None).logprob
    return np.array(
        [logprob[bounds[i] + at : bounds[i + 1]].sum(dtype=float) for i, at in enumerate(first)]
    )


@torch.inference_mode()
def padded(network: Lstm, rows: Rows, size: int, scored_only: bool) -> np.ndarray:
    """Score length-sorted batches, with logits everywhere or only where a token is scored."""
    sums = np.zeros(len(rows))
    order = sorted(range(len(rows)), key=lambda i: len(rows[i][0]))
    for chosen in (order[start : start + size] for start in range(0, len(rows), size)):
        lists = [torch.tensor(rows[i][0]) for i in chosen]
        ids = torch.nn.utils.rnn.pad_sequence(lists, batch_first=True)
        place = torch.arange(1, ids.shape[1])
        scored = torch.stack([(rows[i][1] <= place) & (place < len(rows[i][0])) for i in chosen])
        needed = scored if scored_only else torch.ones_like(scored)
        logits = network(ids[:, :-1])[needed] @ network.embedding.weight.T
        logprob = torch.zeros(scored.shape, dtype=torch.float64)
        logprob[needed] = logits.log_softmax(1).gather(1, ids[:, 1:][needed, None])[:, 0].double()
        sums[chosen] = (logprob * scored).sum(1).numpy()
    return sums


def timed(score: Callable[[Rows], np.ndarray], rows: Rows) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    scores = score(rows)
    return time.perf_counter() - start, scores


def main() -> None:
    torch.manual_seed(0)
    network = network_of(PRESETS["lstm"], VOCABULARY).eval().requires_grad_(False)
    assert isinstance(network, Lstm)
    info = ModelInfo("lstm", "random", sum(p.numel() for p in network.parameters()), None)
    body, head = LstmBody(copy.deepcopy(network), None), LinearHead(network.embedding.weight)
    model = TreeModel(info, None, body, head)  # type: ignore[arg-type]  # ids need no tokenizer
    rows = [([EOS, *context, *text], 1 + len(context)) for context, text in topic_ids(VOCABULARY)]

    def baseline(size: int, scored_only: bool) -> Callable[[Rows], np.ndarray]:
        return lambda some: padded(network, some, size, scored_only)

    on_tree(model, rows[:2])  # compiles or loads the kernels
    baseline(2, True)(rows[:2])
    contenders = {"tree": lambda some: on_tree(model, some)}
    runs: dict[str, list[tuple[float, np.ndarray]]] = {"tree": []}
    sizes = {}
    for name, scored_only in (("padded", False), ("padded, head on scored tokens only", True)):
        trials = {size: timed(baseline(size, scored_only), rows)[0] for size in BATCH_SIZES}
        sizes[name] = min(trials, key=trials.__getitem__)
        contenders[name], runs[name] = baseline(sizes[name], scored_only), []
    for _ in range(RUNS):
        for name, score in contenders.items():
            runs[name].append(timed(score, rows))

    seconds = {name: [run[0] for run in found] for name, found in runs.items()}
    results = {
        name: {
            "seconds": statistics.median(seconds[name]),
            "runs": seconds[name],
            "batch_size": sizes.get(name),
            "times_the_tree": statistics.median(seconds[name]) / statistics.median(seconds["tree"]),
            "largest_difference": float(np.abs(runs[name][0][1] - runs["tree"][0][1]).max()),
        }
        for name in contenders
    }
    report = {
        "workload": "topic",
        "sentences": len(rows),
        "tokens": sum(len(ids) for ids, _ in rows),
        "parameters": info.parameters,
        "machine": platform.platform(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "results": results,
    }
    OUT.parent.mkdir(parents=True, exist_ok=True)
    OUT.write_text(json.dumps(report, indent=2) + "\n", "utf-8")
    print(f"LSTM, {info.parameters:,} parameters, topic workload, medians of {RUNS} runs")
    for name, result in results.items():
        print(
            f"  {name:36}{result['seconds']:7.2f} s ({min(seconds[name]):.2f}–"
            f"{max(seconds[name]):.2f}){result['times_the_tree']:6.2f}×   "
            f"largest difference {result['largest_difference']:.1e} nats"
        )


if __name__ == "__main__":
    main()
