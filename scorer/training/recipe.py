"""What a training run is: sizes, vocabulary, optimiser and schedule. Imports nothing heavy."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.settings import DTYPES, SEGMENTERS

_PRECISIONS = ("auto", "fastest", *DTYPES)


@dataclass(frozen=True)
class Recipe:
    """The defaults are what the three models of Fujihara et al., Table 9, have in common."""

    architecture: str
    width: int
    layers: int
    ffn: int = 0  # Transformer only
    heads: int = 0  # Transformer only
    hidden: int = 0  # LSTM only
    dropout: float = 0.1
    attention_dropout: float = 0.1

    segmenter: str = "juman"
    vocab_size: int = 100_000  # SentencePiece's pieces; the model has one more row, for padding
    coverage: float = 0.9995

    updates: int = 100_000
    batch_tokens: int = 61_440
    block: int = 768
    lr: float = 5e-4
    warmup: int = 4_000
    warmup_lr: float = 1e-7
    beta1: float = 0.9
    beta2: float = 0.98
    weight_decay: float = 0.01
    clip_norm: float = 0.0  # 0 is no clipping
    average: float = 0.0  # the weights are averaged over about this last share of the updates

    micro_tokens: int = 3_072  # in one pass on one device; passes accumulate to `batch_tokens`
    save_every: int = 1_000
    precision: str = "auto"

    def __post_init__(self) -> None:
        sizes = ("hidden",) if self.architecture == "lstm" else ("ffn", "heads")
        for name in (*sizes, *_POSITIVE):
            self._require(name, getattr(self, name) > 0, "above 0")
        for name in ("warmup_lr", "weight_decay", "clip_norm"):
            self._require(name, getattr(self, name) >= 0, "at least 0")
        for name in ("dropout", "attention_dropout", "beta1", "beta2", "average"):
            self._require(name, 0 <= getattr(self, name) < 1, "at least 0 and below 1")
        for name, choices in (("segmenter", SEGMENTERS), ("precision", _PRECISIONS)):
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        self._require("coverage", 0.98 <= self.coverage <= 1, "between 0.98 and 1")
        whole_blocks = self.batch_tokens % self.block == 0
        self._require("batch_tokens", whole_blocks, f"a multiple of block ({self.block})")
        if self.architecture == "transformer":
            self._require("width", self.width >= 4, "at least 4")
            whole_heads = self.width % self.heads == 0
            self._require("width", whole_heads, f"a multiple of heads ({self.heads})")

    def _require(self, name: str, holds: bool, what: str) -> None:
        if not holds:
            raise PairscoreError(f"{name} must be {what}, not {getattr(self, name)!r}")

    @property
    def max_length(self) -> int | None:
        """Give a Transformer's limit: its block, and a last token that is only a target."""
        return self.block + 1 if self.architecture == "transformer" else None

    def learning_rate(self, done: int) -> float:
        """Follow the inverse square root schedule, after `done` updates."""
        if done < self.warmup:
            return self.warmup_lr + done * (self.lr - self.warmup_lr) / self.warmup
        return self.lr * math.sqrt(self.warmup / done)


_POSITIVE = (
    *("width", "layers", "vocab_size", "updates", "batch_tokens", "block", "lr", "warmup"),
    *("micro_tokens", "save_every"),
)
# These may change between the sittings of one run.
ADJUSTABLE = ("updates", "micro_tokens", "save_every", "precision")

# A few passes over a small corpus do not overfit, so dropout would only cost time.
_SMALL: dict[str, Any] = {
    "vocab_size": 6_000,
    "batch_tokens": 1_024,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "warmup": 100,
    "clip_norm": 1.0,
    "save_every": 400,
    "average": 0.1,
    "precision": "fastest",
}
_small_transformer = functools.partial(Recipe, "transformer", block=256, weight_decay=0.1, **_SMALL)
PRESETS = {
    "trans-l": Recipe("transformer", width=1024, layers=24, ffn=4096, heads=16),
    "trans-s": Recipe("transformer", width=384, layers=8, ffn=2048, heads=6),
    "lstm": Recipe(
        "lstm", width=400, layers=2, hidden=1024, lr=1e-3, batch_tokens=20_480, block=512
    ),
    "trans-l-small": _small_transformer(
        width=128, layers=4, ffn=512, heads=4, lr=1.5e-2, updates=2400
    ),
    "trans-s-small": _small_transformer(
        width=96, layers=2, ffn=384, heads=3, lr=1e-2, updates=3200
    ),
    # A second layer this narrow learns much more slowly.
    "lstm-small": Recipe(
        "lstm", width=96, layers=1, hidden=256, block=64, lr=1e-2, updates=2000, **_SMALL
    ),
}


def recipe_of(
    preset: str, overrides: dict[str, Any], recorded: dict[str, Any] | None = None
) -> Recipe:
    """Replace some fields of a preset. Values may be strings, as from a command line.

    A recipe that a run has `recorded` takes the place of the preset's own settings.
    """
    if preset not in PRESETS:
        raise PairscoreError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    base = dict(recorded or dataclasses.asdict(PRESETS[preset]))
    foreign = ("ffn", "heads", "attention_dropout") if base["hidden"] else ("hidden",)
    known = [name for name in base if name not in ("architecture", *foreign)]
    for name, value in overrides.items():
        if name not in known:
            raise PairscoreError(f"{preset} has no setting {name!r}; it has {', '.join(known)}")
        kind = type(base[name])
        try:
            base[name] = kind(str(value))
        except ValueError:
            what = "a whole number" if kind is int else "a number"
            raise PairscoreError(f"{name} must be {what}, not {value!r}") from None
        if kind is float and not math.isfinite(base[name]):
            raise PairscoreError(f"{name} must be finite, not {value!r}")
    return Recipe(**base)
