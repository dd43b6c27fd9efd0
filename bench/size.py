"""Time a model that is larger than its allowance: `python -m bench.size`.

Random bfloat16 weights in a Llama's shape are scored in float32: whole in memory, streamed under
--max-memory, and by transformers with accelerate's disk offload under the same limit. Each run is
a process of its own. Memory is its peak of private memory, which leaves out mapped files.
"""

import json
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

from pairscore.loaders.load import load_model
from pairscore.models.base import Wanted, low_precision
from pairscore.plan.sequences import Sequences
from pairscore.settings import ModelSettings

# Width, layers, the feed-forward part's width, the vocabulary, and whether the head is tied.
SHAPES = {
    "tiny": (256, 4, 512, 1000, False),
    "1b": (2048, 16, 8192, 128_256, True),  # Llama-3.2-1B
    "8b": (4096, 32, 14_336, 128_256, False),  # Llama-3-8B
}
CONTENDERS = ("resident", "streamed", "fast", "accelerate")
_LENGTH, _SHARED = 21, 10  # tokens in a sentence, and those that a pair has in common
_RIVAL_SENTENCES = 48  # in a batch. Their logits alone take 0.5 GB


def write_checkpoint(shape: str, folder: Path) -> Path:
    """Write the weights, unless they are there, by repeating one random block."""
    if (index := folder / "model.safetensors.index.json").exists():
        return folder
    width, layers, inner, vocabulary, tied = SHAPES[shape]
    config = transformers.AutoConfig.for_model(
        "llama",
        hidden_size=width,
        num_hidden_layers=layers,
        intermediate_size=inner,
        vocab_size=vocabulary,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=tied,
    )
    config.save_pretrained(folder)
    pieces = ["<s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({p: n for n, p in enumerate(pieces)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    wrapper: Any = transformers.PreTrainedTokenizerFast
    wrapper(tokenizer_object=backend, bos_token="<s>").save_pretrained(folder)

    auto: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        skeleton = auto.from_config(config)
    # Its length is a prime, so no two rows of a matrix are alike.
    block = (torch.randn(1_000_003, generator=torch.Generator().manual_seed(0)) / 50).bfloat16()
    files = {}
    for number, (name, weight) in enumerate(skeleton.named_parameters()):
        tiled = block.roll(7919 * number).repeat(1 + weight.numel() // len(block))
        values = tiled[: weight.numel()].view(weight.shape) + (weight.ndim == 1)
        files[name] = f"model-{number:03}.safetensors"
        save_file({name: values}, folder / files[name], {"format": "pt"})
    index.write_text(json.dumps({"metadata": {}, "weight_map": files}), "utf-8")
    return folder


@dataclass(frozen=True)
class Case:
    folder: Path
    nodes: int
    max_memory: int
    device: str = "cpu"
    dtype: str = "float32"

    def sentences(self) -> np.ndarray:
        """Draw minimal pairs of random tokens that make a tree of about `nodes` nodes."""
        pairs = max(1, round(self.nodes / (2 * (_LENGTH - 1) - _SHARED - 1)))
        ids = np.random.default_rng(0).integers(1, 1000, (pairs, 2, _LENGTH), np.int32)
        ids[:, :, 0], ids[:, 0, 1] = 0, 1 + np.arange(pairs) % 999
        ids[:, 1, :_SHARED] = ids[:, 0, :_SHARED]
        return ids.reshape(-1, _LENGTH)


def _ours(case: Case, contender: str) -> dict[str, Any]:
    limit = case.max_memory if contender == "streamed" else None
    began = time.perf_counter()
    model = load_model(
        ModelSettings(str(case.folder), device=case.device, dtype=case.dtype, max_memory=limit)
    )
    loading = time.perf_counter() - began
    runner = low_precision(model) if contender == "fast" else model
    found: dict[str, Any] = {}
    for ids in (case.sentences()[:1, :3], case.sentences()):  # the first compiles the kernels
        bounds = np.arange(len(ids) + 1) * ids.shape[1]
        plan = runner.plan(Sequences(ids.ravel(), bounds, np.ones(len(ids), np.int64)), Wanted())
        began = time.perf_counter()
        logprob = runner.run(plan, lambda share: None).logprob
        found = {"seconds": time.perf_counter() - began, "nodes": plan.n_forward}
    assert runner.info.placement is not None
    return found | {
        "load_seconds": loading,
        "streamed_layers": runner.info.placement.streamed_layers,
        "scores": logprob.reshape(ids.shape)[:, 1:].sum(1, dtype=np.float64),
    }


@torch.inference_mode()
def _accelerate(case: Case) -> dict[str, Any]:
    """Give half of the limit to resident weights. The imports and the logits need the rest."""
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        model = transformers.AutoModelForCausalLM.from_pretrained(
            case.folder,
            dtype=getattr(torch, case.dtype),
            device_map="auto",
            max_memory={"cpu": case.max_memory // 2},
            offload_folder=scratch,
        )
        loading, scores = time.perf_counter() - began, []
        for ids in torch.from_numpy(case.sentences()).long().split(_RIVAL_SENTENCES):
            logits = model(ids[:, :-1], use_cache=False).logits
            for row, targets in zip(logits, ids[:, 1:, None], strict=True):
                scores.append(float(row.log_softmax(-1).gather(1, targets).double().sum()))
            del logits, row
        seconds = time.perf_counter() - began - loading
    return {"seconds": seconds, "load_seconds": loading, "scores": np.array(scores)}


def _private() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _watched(case: Case, contender: str) -> dict[str, Any]:
    """Run one contender, and sample the process's memory meanwhile."""
    import pairscore.loaders.pretrained  # noqa: F401  so that imports count apart from the model

    transformers.logging.disable_progress_bar()
    peak = imports = _private()

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, _private())
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    found = _accelerate(case) if contender == "accelerate" else _ours(case, contender)
    files = sum(file.stat().st_size for file in case.folder.glob("*.safetensors"))
    found |= {"peak_gb": peak / 1e9, "times_the_file": (peak - imports) / files}
    if case.device != "cpu":
        found["device_peak_gb"] = torch.cuda.max_memory_allocated(case.device) / 1e9
    return found


def race(case: Case, contenders: tuple[str, ...], repeats: int) -> dict[str, Any]:
    """Run the contenders in turn, and compare each one's best run with the first contender's."""
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, found in runs.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found.append(process.submit(_watched, case, name).result())
    best = {name: min(found, key=lambda run: run["seconds"]) for name, found in runs.items()}
    first, results = best[contenders[0]], []
    for name, run in best.items():
        row: dict[str, Any] = {"contender": name}
        row |= {key: run[key] for key in run if key != "scores"}
        row["load_seconds"] = runs[name][-1]["load_seconds"]  # only a first load has the probe
        row["peak_gb"] = max(one["peak_gb"] for one in runs[name])
        row["share_of_first"] = first["seconds"] / run["seconds"]
        row["largest_difference"] = float(np.abs(run["scores"] - first["scores"]).max())
        results.append(row)
    peaks = {row["contender"]: round(row["peak_gb"], 2) for row in results}
    setting = {"model": case.folder.name, "max_memory": case.max_memory}
    return setting | {"peak_gb": peaks, "results": results}


def measure_size(repeats: int) -> dict[str, Any]:
    """Race every contender on the 1-billion shape, for `make bench`."""
    with tempfile.TemporaryDirectory() as folder:
        case = Case(write_checkpoint("1b", Path(folder, "1b")), 10_000, 3 * 10**9)
        return race(case, CONTENDERS, repeats)


def measure_gpu(device: str, repeats: int) -> dict[str, Any]:
    """Race 16 GB of bfloat16 weights within 10 GB against the same resident, for `bench-gpu`."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = write_checkpoint("8b", Path(folder, "8b"))
        case = Case(checkpoint, 200_000, 10**10, device, "bfloat16")
        return race(case, ("resident", "streamed"), repeats)


@click.command(help=__doc__)
@click.argument("contenders", nargs=-1, type=click.Choice(CONTENDERS))
@click.option("--shape", type=click.Choice(list(SHAPES)), default="1b", show_default=True)
@click.option("--nodes", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--max-memory", type=float, default=3.0, show_default=True, help="In GB.")
@click.option("--repeats", type=click.IntRange(1), default=1, show_default=True)
@click.option("--folder", type=click.Path(path_type=Path), help="Keep the checkpoints here.")
def main(
    contenders: tuple[str, ...],
    shape: str,
    nodes: int,
    max_memory: float,
    repeats: int,
    folder: Path | None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_checkpoint(shape, (folder or Path(scratch)) / shape)
        report = race(
            Case(checkpoint, nodes, int(max_memory * 1e9)), contenders or CONTENDERS, repeats
        )
    click.echo(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
