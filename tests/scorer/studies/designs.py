"""Made-up scores of a factorial study, and made-up readers."""

import math
from itertools import product

import numpy as np
import polars as pl

from tests.scores import unit_scores

ISLANDS = {"structure": ["control", "island"], "filler": ["that", "what"], "gap": ["nogap", "gap"]}


def factorial(bits, factors, regions=("before", "verb"), model="m", level="region"):
    """From surprisals [item, a level of each factor..., region]."""
    cells = list(product(*factors.values()))
    names = ["-".join(cell) for cell in cells]
    flat = np.reshape(bits, (len(bits), len(cells), len(regions)))
    levels = {
        factor: pl.col("condition").replace_strict(names, [cell[place] for cell in cells])
        for place, factor in enumerate(factors)
    }
    scores = unit_scores(flat, names, list(regions), level, model=model)
    return scores.with_columns(**levels, item_named=True).drop("condition")


def corpus(seed=0, texts=20, length=40, model="m", blur=0.0):
    """Word scores in which surprisal goes with length and rarity. `blur` makes a worse model."""
    rng, count = np.random.default_rng(seed), texts * length
    letters = rng.integers(1, 11, count)
    unigram = -3 - 0.6 * letters - rng.gamma(2, 1, count)
    bits = rng.gamma(2, 2, count) - 0.4 * unigram + blur * rng.gamma(2, 1, count)
    return pl.DataFrame(
        {
            "item": np.repeat(np.arange(1, texts + 1), length),
            "item_named": True,
            "zone": np.tile(np.arange(1, length + 1), texts),
            "index": np.tile(np.arange(length), texts),
            "word": ["w" * n for n in letters],
            "logprob": -bits * math.log(2),
            "surprisal": bits,
            "n_tokens": 1,
            "unigram_logprob": unigram,
            "status": "ok",
            "model": model,
        }
    )


def readers(words, slope, spillover=0.0, count=12, seed=1):
    """A row for each reader and word: `subject`, `item`, `zone` and `rt`."""
    rng = np.random.default_rng(seed)
    mean = (
        250
        + 4 * pl.col("word").str.len_chars()
        - 2 * pl.col("unigram_logprob")
        + slope * pl.col("surprisal")
        + spillover * pl.col("surprisal").shift().over("item").fill_null(0)
    )
    people = pl.DataFrame({"subject": range(count), "pace": rng.normal(0, 30, count)})
    rows = people.join(words.select("item", "zone", rt=mean), how="cross")
    noise = rng.normal(0, 40, len(rows))
    return rows.select("subject", "item", "zone", rt=pl.col("rt") + pl.col("pace") + noise)
