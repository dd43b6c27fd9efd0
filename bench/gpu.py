"""Time models and whole jobs on a GPU, beside a tuned transformers loop.

Weights are random, and the jobs' tokenizer is a stand-in for GPT-2's. `--tiny` tries the benchmark
itself on any device, with small models and few pairs.
"""

import functools
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import click
import numpy as np
import tokenizers
import torch
import transformers

from bench.kernel_times import time_kernels
from bench.workloads import topic_ids
from pairscore.loaders.borrow import borrow
from pairscore.loaders.causal import causal_model
from pairscore.models.base import Model, ModelInfo, Wanted
from pairscore.models.decoder import Decoder
from pairscore.models.device import choose_device, upload
from pairscore.models.kernel_choice import elapsed
from pairscore.models.tree import TreeModel
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.timing import figures, machine
from pairscore.tokens.base import Tokenizer

OUT = Path("out/bench/gpu.json")
_PARTS = ("paths", "models", "jobs", "streaming", "kernels")
_LOOP_PAIRS, _LOOP_BATCHES = 2_000, (64, 256)
_REAL_MODELS = ("openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M")
_WIDE = {"vocab_size": 50_257, "hidden_size": 2048, "num_hidden_layers": 8, "head_dim": 128}
_WIDE |= {"num_attention_heads": 16, "num_key_value_heads": 4}
_CONFIGS: dict[str, dict[str, Any]] = {
    "GPT-2": {"model_type": "gpt2"},
    "Llama-3.2-1B": {
        "model_type": "llama",
        "vocab_size": 128_256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    },
    "experts": _WIDE | {"model_type": "qwen3_moe", "num_experts": 64, "moe_intermediate_size": 768},
    "hybrid": _WIDE | {"model_type": "qwen3_5_text", "intermediate_size": 6144},
}
_TINY = {"vocab_size": 2000, "hidden_size": 64, "initializer_range": 0.1, "intermediate_size": 64}
_TINY |= {"num_hidden_layers": 1, "num_attention_heads": 8, "head_dim": 8}
_TINY_PARTS = {
    "experts": {"num_experts": 12, "moe_intermediate_size": 16},
    "hybrid": {"num_hidden_layers": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
}


@dataclass(frozen=True)
class Case:
    shape: str
    dtype: str
    pairs: int


_MODEL_STAGES = (
    Case("GPT-2", "bfloat16", 24_000),
    Case("GPT-2", "float16", 24_000),
    Case("GPT-2", "float32", 8_000),
    Case("Llama-3.2-1B", "bfloat16", 4_000),
    Case("experts", "bfloat16", 4_000),  # Qwen3-MoE's layers, with 8 of 64 experts
    Case("hybrid", "bfloat16", 4_000),  # Qwen3.5's, with three Gated DeltaNets to one attention
)
_JOBS = (Case("GPT-2", "float16", 10**6), Case("GPT-2", "float32", 10**6))
_TARGET_SECONDS = {"float16": 75, "float32": 170}  # for those jobs, on an H200
_TARGET_STREAMED = 0.85  # of the resident rate


def random_model(shape: str, device: torch.device, tiny: bool) -> Any:
    smaller = _TINY | _TINY_PARTS.get(shape, {}) if tiny else {}
    config = transformers.AutoConfig.for_model(**_CONFIGS[shape] | smaller)
    config.bos_token_id = config.eos_token_id = 0
    torch.manual_seed(0)
    with device:
        return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def _pairs(vocabulary: int, count: int) -> Sequences:
    """Draw `topic` pairs with their contexts, after a start token."""
    rows = [(context, text) for context, text in topic_ids(vocabulary, count) if context]
    ids = np.concatenate([[0, *context, *text] for context, text in rows]).astype(np.int32)
    first = np.array([1 + len(context) for context, _ in rows])
    return Sequences(ids, bounds_of(first + [len(text) for _, text in rows]), first)


@torch.inference_mode()
def tuned_loop(module: Any, sequences: Sequences, batch: int) -> np.ndarray:
    """Score each sentence by transformers: sorted batches, logits where needed, one sync."""
    order = np.argsort(sequences.lengths, kind="stable")
    sums = torch.zeros(len(order), dtype=torch.float64, device=module.device)
    for start in range(0, len(order), batch):
        chosen = order[start : start + batch]
        some, _ = sequences.select(chosen)
        place = np.arange(some.lengths.max())
        is_token = place < some.lengths[:, None]
        padded = np.zeros(is_token.shape, np.int64)  # on the right, so no mask is needed
        padded[is_token] = some.ids
        row, column = np.nonzero(is_token & (place >= some.first[:, None]))
        ids, rows, columns, owners = (
            upload(array, module.device) for array in (padded, row, column, chosen[row])
        )
        states = module.base_model(ids, use_cache=False).last_hidden_state[rows, columns - 1]
        logprobs = module.lm_head(states).log_softmax(-1, dtype=torch.float32)
        sums.index_add_(0, owners, logprobs.gather(1, ids[rows, columns, None])[:, 0].double())
    return sums.cpu().numpy()


def _path(model: Model) -> str:
    if isinstance(model, TreeModel) and isinstance(model.body, Decoder):
        return f"{model.body.arithmetic.name} decoder"
    return f"{model.info.path} path"


def real_paths(device: torch.device) -> dict[str, dict[str, str]]:
    """Find the path that each cached model takes, in each dtype. Random weights hide rounding."""
    found: dict[str, dict[str, str]] = {}
    for name in _REAL_MODELS:
        try:
            exact = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, local_files_only=True
            )
        except OSError:
            print(f"\n{name} is not cached, so its path is not checked.")
            continue
        info = ModelInfo(name, name, 0, 1024, vocabulary=exact.config.vocab_size)
        for dtype in ("float32", "float16", "bfloat16"):
            fresh = functools.partial(borrow, exact, device, getattr(torch, dtype))
            model = causal_model(fresh(), fresh, info, cast(Tokenizer, None), None)
            found.setdefault(name, {})[dtype] = _path(model)
        print(f"\n{name}: " + "; ".join(f"{d} on the {path}" for d, path in found[name].items()))
    return found


def time_model_stage(exact: Any, dtype: torch.dtype, pairs: int) -> dict[str, Any]:
    """Time the way from token ids to scores. In a job, the other stages overlap with it."""
    device, vocabulary = exact.device, exact.config.vocab_size

    def fresh() -> Any:
        return borrow(exact, dtype=dtype)

    info = ModelInfo("the random model", "random", 0, 1024, vocabulary=vocabulary)
    model = causal_model(fresh(), fresh, info, cast(Tokenizer, None), None)
    sequences = _pairs(vocabulary, pairs)
    plan = model.plan(sequences, Wanted())
    seconds = elapsed(lambda: model.run(plan, lambda share: None), device, 3)

    sample = np.array(figures.evenly(len(sequences)))
    logprob, bounds = model.run(plan, lambda share: None).logprob, sequences.bounds
    starts = bounds[:-1] + sequences.first
    ours = np.array([logprob[starts[i] : bounds[i + 1]].sum(dtype=float) for i in sample])
    right = tuned_loop(exact, sequences.select(sample)[0], 1)

    peer, (fewer, _) = fresh(), sequences.select(np.arange(2 * min(pairs, _LOOP_PAIRS)))
    loops = [functools.partial(tuned_loop, peer, fewer, batch) for batch in _LOOP_BATCHES]
    loop_seconds = min(elapsed(loop, device, 1) for loop in loops)
    return {
        "path": _path(model),
        "pairs_per_s": pairs / seconds,
        "loop_pairs_per_s": len(fewer) / 2 / loop_seconds,
        "largest_difference": float(np.abs(ours - right).max()),
    }


def save_job(folder: Path, module: Any, pairs: int) -> None:
    """Save a model, a byte-level BPE in which made-up words are one token each, and two inputs."""
    import polars as pl

    from bench import scale
    from pairscore.io.write import write_frames

    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (5000, 5))
    words = sorted({"".join(word) for word in letters[: module.config.vocab_size // 10]})
    backend = tokenizers.ByteLevelBPETokenizer()
    texts = [f"{word} {word}" for word in [*words, "is", "of"]]
    backend.train_from_iterator(texts, module.config.vocab_size, 1, False, ["<|endoftext|>"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, bos_token="<|endoftext|>"
    ).save_pretrained(folder / "model")
    module.save_pretrained(folder / "model")
    for name, count in (("warm-up", min(pairs, 2_000)), ("timed", pairs)):
        cuts = pairwise([*range(0, count, scale.STEP), count])
        frames = (scale.pairs(pl.Series(words), low, high - low, True) for low, high in cuts)
        write_frames(frames, folder / f"{name}.parquet", {}, overwrite=True)


_JOB = """
import json, sys, pairscore
source, output, model, dtype = sys.argv[1:]
done = pairscore.score_files(source, output, model, dtype=dtype, overwrite=True)
print(json.dumps([done.seconds, done.phases, done.waited, done.unscored]))
"""


def time_job(folder: Path, name: str, dtype: str) -> dict[str, Any]:
    """Time a job from Parquet to Parquet in a new process, start-up included."""
    paths = [folder / f"{name}.parquet", folder / "scores.parquet", folder / "model"]
    began = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", _JOB, *map(str, paths), dtype])
    seconds = time.perf_counter() - began
    job_seconds, phases, waited, unscored = json.loads(printed)
    if unscored:
        raise SystemExit(f"The job left sentences unscored: {unscored}")
    return {
        "seconds": seconds,
        "phases": {"imports": seconds - job_seconds, **phases},
        "waited": waited,
        "idle_share": sum(waited.values()) / (job_seconds - phases["loading"]),  # once loaded
    }


def _report(title: str, case: Case, found: dict[str, Any]) -> dict[str, Any]:
    print(f"\n{title}, {case.shape}, {case.dtype}: {found['pairs_per_s']:,.0f} pairs/s")
    return {"shape": case.shape, "dtype": case.dtype, **found}


def _seconds_by_name(seconds: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())


def time_model_stages(device: torch.device, tiny: bool) -> list[Any]:
    results = []
    for case in _MODEL_STAGES:
        exact = random_model(case.shape, device, tiny)
        found = time_model_stage(exact, getattr(torch, case.dtype), 6 if tiny else case.pairs)
        results.append(_report("Model stage", case, found))
        print(f"  on the {found['path']}, within {found['largest_difference']:.1e} nats of float32")
        print(f"  a tuned transformers loop: {found['loop_pairs_per_s']:,.0f} pairs/s")
    return results


def time_jobs(tiny: bool) -> list[Any]:
    results, pairs = [], 100 if tiny else _JOBS[0].pairs
    with tempfile.TemporaryDirectory() as scratch:
        save_job(Path(scratch), random_model("GPT-2", torch.device("cpu"), tiny), pairs)
        for case in _JOBS:
            first = time_job(Path(scratch), "warm-up", case.dtype)["seconds"]
            found = time_job(Path(scratch), "timed", case.dtype)
            found |= {"pairs": pairs, "pairs_per_s": pairs / found["seconds"], "warm_up_s": first}
            results.append(_report("Whole job", case, found))
            phases, waited = _seconds_by_name(found["phases"]), _seconds_by_name(found["waited"])
            print(f"  {pairs:,} pairs in {found['seconds']:.0f} s: {phases}")
            if not tiny:
                print(f"  the target on an H200 is {_TARGET_SECONDS[case.dtype]} s")
            print(f"  the loaded device sat idle {found['idle_share']:.0%} of the time: {waited}")
            print(f"  before it, a small job that compiles and checks the kernels: {first:.0f} s")
    return results


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--tiny", is_flag=True, help="Only try the benchmark. Nothing is saved.")
def main(parts: tuple[str, ...], tiny: bool) -> None:
    device, parts = choose_device("auto"), parts or _PARTS
    if device.type != "cuda" and not tiny:
        print("There is no GPU here, so the GPU timings are not measured.")
        return
    transformers.logging.disable_progress_bar()
    peak = None if tiny else machine.peak_gflops(device, torch.float16)
    report = {**machine.describe(device), "peak_gflops": peak}
    if "paths" in parts and not tiny:
        report["real_paths"] = real_paths(device)
    if "models" in parts:
        report["model_stages"] = time_model_stages(device, tiny)
    if not (has_polars := importlib.util.find_spec("polars")):
        print("\nJobs and streaming need pairscore's other dependencies, so are not measured.")
    elif "jobs" in parts:
        torch.cuda.empty_cache()  # the jobs size their packs by the memory that is free
        report["jobs"] = time_jobs(tiny)
    if tiny:
        return
    figures.save(report, OUT)  # before the parts that need much memory, or have no fallback
    if "streaming" in parts and has_polars:
        from bench.size import measure_gpu

        torch.cuda.empty_cache()
        report["streaming"] = measure_gpu(str(device), 1)
        _, streamed = report["streaming"]["results"]
        print(
            f"\nLlama-3-8B's shape in 10 GB: {streamed['share_of_first']:.0%} of its resident rate"
            f"\n  the target is {_TARGET_STREAMED:.0%}"
        )
        figures.save(report, OUT)
    if "kernels" in parts:
        dtypes = (torch.bfloat16, torch.float16, torch.float32)
        kernels = [time_kernels(device, dtype, 3) for dtype in dtypes]
        for one in kernels:
            print(f"\nKernels, {one['dtype']}\n{figures.table(one['results'])}")
        figures.save({**report, "kernels": kernels}, OUT)


if __name__ == "__main__":
    main()
