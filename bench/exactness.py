"""Measures how far results lie from each other, and from the same model in float64."""

from dataclasses import replace
from typing import Any

import transformers

from bench import workloads
from bench.workloads import as_table
from pairscore.settings import ModelSettings
from pairscore.timing.contenders import Ours, Reference
from pairscore.timing.figures import largest_difference

# Model-written.
_JAPANESE = [
    (context, text)
    for context in ("", "昨日、祖母にもらった花瓶を割ってしまった。")
    for text in ("花瓶は棚の上にあった。", "花瓶が棚の上にあった。")
]


def measure_exactness(model: str) -> dict[str, Any]:
    settings = ModelSettings(model, device="cpu")
    long_rows = workloads.workload("topic", transformers.AutoTokenizer.from_pretrained(model), 0.08)
    rows = workloads.blimp(20) + _JAPANESE + long_rows
    ours, reference, table = Ours(settings), Reference(settings), as_table(rows)
    sequences = list(ours.sequences(table).values())
    found, plain = ours.score(table), reference.score(sequences)
    exact = reference.score_in_float64(sequences)
    reference.model.set_attn_implementation("eager")
    compared: dict[str, Any] = {
        "pairscore from transformers": (found, plain),
        "pairscore from float64": (found, exact),
        "transformers from float64": (plain, exact),
        "transformers, eager from sdpa": (reference.score(sequences), plain),
    }
    for dtype in ("float16", "bfloat16"):
        narrow = Ours(replace(settings, dtype=dtype)).score(table)
        compared[f"pairscore in {dtype} from float64"] = (narrow, exact)
    results = [
        {"contender": name, "largest_difference": largest_difference(*pair)}
        for name, pair in compared.items()
    ]
    return {"model": model, "sentences": len(rows), "results": results}
