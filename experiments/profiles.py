"""Set how much `pairscore reproduce` computes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

GPT2 = "colorfulscoop/gpt2-small-ja"  # the island paper's Transformer
XLM_R = "FacebookAI/xlm-roberta-base"
FULL_SIZE = ("trans-l", "trans-s", "lstm")
SCALED_DOWN = tuple(f"{preset}-small" for preset in FULL_SIZE)


@dataclass(frozen=True)
class Profile:
    description: str
    models: tuple[str, ...]  # presets of `pairscore train`, hub names or folders
    held_out_percent: int = 24  # of the open corpora's documents, those that are evaluated
    overrides: Mapping[str, int] = field(default_factory=dict)  # of the scaled-down presets
    seeds: int = 3  # of each scaled-down preset; a full-size one is trained once


PROFILES = {
    "default": Profile(
        "The topicalization paper's three architectures are scaled down to train on a laptop, and "
        "each is trained with three seeds.",
        (*SCALED_DOWN, GPT2, XLM_R),
    ),
    "quick": Profile(
        "A check that every step runs. The models are barely trained and few instances are "
        "scored, so the verdicts and tables on models are no evidence about language models.",
        SCALED_DOWN,
        held_out_percent=2,
        overrides={"updates": 40, "warmup": 10, "vocab_size": 4000},
        seeds=1,
    ),
    "paper": Profile(
        "The paper's three architectures are trained at full size, on the given corpus.",
        (*FULL_SIZE, GPT2, XLM_R),
    ),
}
