"""Times five kinds of architecture against a dense one: `python -m bench.architectures`.

Each has random weights, four layers of width 1,024 and GPT-2's vocabulary, and scores ten `topic`
items in float32. A rate counts only the operations that the prefix tree needs, with each token's
active experts. `share_of_dense` compares it with the dense shape's, timed in turn with it.
`layers_share_of_dense` leaves out the head, which is the same in all. lm-eval's `hf` back end
scores the same token ids once.
"""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import click
import numpy as np
import torch
import transformers

from bench import workloads
from pairscore.loaders.borrow import borrow
from pairscore.loaders.causal import causal_model
from pairscore.models.base import ModelInfo, Wanted
from pairscore.models.decoder import Decoder
from pairscore.models.tree import TreeModel
from pairscore.plan.sequences import Sequences, bounds_of
from pairscore.timing import figures
from pairscore.timing.race import interleave

_VOCABULARY, _WIDTH, _START = 50_257, 1024, 50_256
_HF_BATCH = 4
_COMMON = {
    "vocab_size": _VOCABULARY,
    "hidden_size": _WIDTH,
    "num_hidden_layers": 4,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
_THREE_TO_ONE = {"layer_types": ["linear_attention"] * 3 + ["full_attention"]}
_DENSE = ("qwen3", {"head_dim": 128})
# transformers' name for each, and its settings.
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "Qwen3-MoE": (
        "qwen3_moe",
        {
            "head_dim": 128,
            "num_experts": 64,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 256,
        },
    ),
    "Qwen3.5": (
        "qwen3_5_text",
        _THREE_TO_ONE
        | {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16},
    ),
    "DeepSeek-V3": (
        "deepseek_v3",
        {"num_key_value_heads": 16, "q_lora_rank": 384, "kv_lora_rank": 256}
        | {"n_routed_experts": 64, "num_experts_per_tok": 6, "moe_intermediate_size": 256}
        | {"first_k_dense_replace": 0},
    ),
    "gpt-oss": (
        "gpt_oss",
        {"num_local_experts": 16, "num_experts_per_tok": 4, "intermediate_size": 1024},
    ),
    "Granite hybrid": (
        "granitemoehybrid",
        _THREE_TO_ONE
        | {"mamba_n_heads": 32, "mamba_d_head": 64, "mamba_d_state": 128, "mamba_chunk_size": 64}
        | {"num_local_experts": 0, "shared_intermediate_size": 3072},
    ),
}


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


class Contender:
    """Holds one shape, as transformers builds it and as pairscore loads it."""

    def __init__(self, family: str, settings: dict[str, Any], rows: workloads.Ids) -> None:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **_COMMON | settings)
        self.module = transformers.AutoModelForCausalLM.from_config(config).eval()
        self._rows = [([_START, *context], text) for context, text in rows]
        lists = [context + text for context, text in self._rows]
        self._bounds = bounds_of(np.array([len(ids) for ids in lists]))
        first = np.array([len(context) for context, _ in self._rows])
        sequences = Sequences(np.concatenate(lists).astype(np.int32), self._bounds, first)

        info = ModelInfo(family, "random", 0, None, vocabulary=_VOCABULARY)
        fresh, no_tokenizer = functools.partial(borrow, self.module), cast(Any, None)
        model = causal_model(fresh(), fresh, info, no_tokenizer, None)
        if not isinstance(model, TreeModel) or not isinstance(model.body, Decoder):
            raise click.ClickException(f"{family} did not load on the decoder")
        self._model, self._plan = model, model.plan(sequences, Wanted())
        self.in_layers = model.body.operations(self._plan.tree)
        in_head = 2 * _WIDTH * _VOCABULARY * int(self._plan.tree.predicts.sum())
        self.operations = self.in_layers + in_head

    def score(self) -> list[float]:
        logprobs = self._model.run(self._plan, lambda _: None).logprob
        return list(np.add.reduceat(np.nan_to_num(logprobs).astype(float), self._bounds[:-1]))

    def run_layers(self) -> None:
        for _ in self._model.body.walk(self._plan.tree):
            pass

    def score_with_hf(self) -> tuple[float, list[float]]:
        from lm_eval.models.huggingface import HFLM

        tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
        hf = HFLM(self.module, tokenizer=tokenizer, batch_size=_HF_BATCH)
        requests = [(None, context, text) for context, text in self._rows]
        seconds, results = _timed(lambda: hf._loglikelihood_tokens(requests, disable_tqdm=True))
        return seconds, [score for score, _ in results]


def _race(name: str, dense: Contender, ours: Contender, repeats: int, hf: bool) -> dict[str, Any]:
    works = {
        "dense": dense.score,
        "ours": ours.score,
        "dense layers": dense.run_layers,
        "our layers": ours.run_layers,
    }
    timed = interleave({key: functools.partial(_timed, w) for key, w in works.items()}, repeats)
    seconds = {key: spread["seconds"] for key, (spread, _) in timed.items()}
    rate, dense_rate = ours.operations / seconds["ours"], dense.operations / seconds["dense"]
    layers_rate = ours.in_layers / seconds["our layers"]
    row = {
        "shape": name,
        "seconds": seconds["ours"],
        "gflop_per_s": rate / 1e9,
        "share_of_dense": rate / dense_rate,
        "layers_share_of_dense": layers_rate * seconds["dense layers"] / dense.in_layers,
    }
    if hf:
        hf_seconds, scores = ours.score_with_hf()
        row["times_faster_than_hf"] = hf_seconds / seconds["ours"]
        row["largest_difference"] = figures.largest_difference(timed["ours"][1], scores)
    return row


def time_architectures(
    repeats: int, shapes: Sequence[str] = tuple(SHAPES), hf: bool = True
) -> dict[str, Any]:
    rows = workloads.topic_ids(_START, 10)
    dense = Contender(*_DENSE, rows)
    results = [_race(name, dense, Contender(*SHAPES[name], rows), repeats, hf) for name in shapes]
    return {"benchmark": "architectures", "sequences": len(rows), "results": results}


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--hf/--no-hf", default=True, help="Time lm-eval's own back end as well.")
def main(shapes: tuple[str, ...], repeats: int, hf: bool) -> None:
    click.echo(figures.table(time_architectures(repeats, shapes or tuple(SHAPES), hf)["results"]))


if __name__ == "__main__":
    main()
