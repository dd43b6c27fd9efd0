"""GPU timings on GPT-2 124M with random weights. Needs no network, peers or polars."""

import functools
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers

from bench.kernel_times import time_kernels
from bench.workloads import topic_ids
from pairscore.loaders.causal import causal_model
from pairscore.models.base import Model, ModelInfo, Wanted
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.timing import figures, machine
from pairscore.timing.race import interleave
from pairscore.tokens.base import Tokenizer

OUT = Path("out/bench/gpu.json")


def random_gpt2(config: Any, device: torch.device, dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    return transformers.GPT2LMHeadModel(config).to(device, dtype).eval().requires_grad_(False)


def _pairs(vocabulary: int, count: int) -> Sequences:
    """`topic` pairs with their contexts, after a start token."""
    rows = [(context, text) for context, text in topic_ids(vocabulary, count) if context]
    ids = np.concatenate([[0, *context, *text] for context, text in rows]).astype(np.int32)
    first = np.array([1 + len(context) for context, _ in rows])
    return Sequences(ids, bounds_of(first + [len(text) for _, text in rows]), first)


def time_model(config: Any, device: torch.device, dtype: torch.dtype, pairs: int) -> dict[str, Any]:
    """The model's stage alone: in a job, tokenizing and planning overlap with it."""
    fresh = functools.partial(random_gpt2, config, device, dtype)
    info = ModelInfo(
        "random GPT-2", config.to_json_string(), 0, config.n_positions, False, config.vocab_size
    )
    model: Model = causal_model(fresh(), fresh, info, cast(Tokenizer, None), None)
    sequences = _pairs(config.vocab_size, pairs)
    plan = model.plan(sequences, Wanted())

    def run() -> tuple[float, np.ndarray]:
        began = time.perf_counter()
        logprob = model.run(plan, lambda share: None).logprob
        return time.perf_counter() - began, logprob

    run()
    timing, logprob = interleave({"": run}, 3)[""]
    plain, gaps = random_gpt2(config, device, torch.float32), []
    for row in figures.evenly(len(sequences)):
        low, high, first = *sequences.bounds[row : row + 2], sequences.first[row]
        ids = torch.from_numpy(sequences.ids[low:high]).long().to(device)
        right = (
            plain(ids[None]).logits[0, first - 1 : -1].log_softmax(-1).gather(1, ids[first:, None])
        )
        gaps.append(abs(float(right.double().sum()) - logprob[low + first : high].sum(dtype=float)))
    return {
        "contender": str(dtype),
        **timing,
        "pairs_per_s": pairs / timing["seconds"],
        "tokens_per_s": len(sequences.ids) / timing["seconds"],
        "largest_difference": max(gaps),
        "peak_gflops": machine.peak_gflops(device, dtype),
    }


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no GPU here, so the GPU timings are not measured.")
        return
    device, config = torch.device("cuda", 0), transformers.GPT2Config()
    sizes = {torch.bfloat16: 12_000, torch.float16: 12_000, torch.float32: 2_000}
    kernels = [time_kernels(device, dtype, 3) for dtype in sizes]
    models = [time_model(config, device, dtype, pairs) for dtype, pairs in sizes.items()]
    figures.save({**machine.describe(device), "kernels": kernels, "results": models}, OUT)
    for report in kernels:
        print(f"\n{report['dtype']}\n{figures.table(report['results'])}")
    print(f"\n{figures.table(models)}")
    print(f"At that rate a million pairs take {1e6 / models[0]['pairs_per_s']:.0f} s in bfloat16.")


if __name__ == "__main__":
    main()
