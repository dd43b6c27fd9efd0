"""Makes the three workloads, as (context, text) pairs in which neighbours form a minimal pair."""

import json
import re
from typing import Any

import numpy as np
import torch

from pairscore.models.parts.pack import Pack
from pairscore.plan.sequences import Sequences
from pairscore.plan.tree import build_tree

Rows = list[tuple[str, str]]
Ids = list[tuple[list[int], list[int]]]
NAMES = ("topic", "blimp", "long")


def topic_ids(vocabulary: int, items: int = 40, seed: int = 0) -> Ids:
    """Draw ids in the topicalization paper's shape, in its settings C+S+A, S+A and A.

    Contexts have 56 ± 32 tokens and sentences 30 ± 14. The particle lies about half-way, after
    an argument of three tokens.
    """
    random, rows = np.random.default_rng(seed), []
    draws = random.normal(size=(items, 2))
    draws = (draws - draws.mean(0)) / draws.std(0).clip(1e-9)  # a small sample has that shape too
    for sizes in np.maximum((draws * [32, 14] + [56, 30]).round().astype(int), [5, 8]):
        context, sentence = (random.integers(6, vocabulary, size).tolist() for size in sizes)
        slot = len(sentence) // 2
        pair = [[*sentence[:slot], particle, *sentence[slot + 1 :]] for particle in (4, 5)]
        rows += [(context, text) for text in pair]
        rows += [([], text) for text in pair]
        rows += [([], text[slot - 3 : slot + 1]) for text in pair]
    return rows


def long_ids(vocabulary: int, contexts: int = 5) -> Ids:
    """Draw contexts of 400 tokens, each with four texts of 12."""
    random = np.random.default_rng(0)
    shared = random.integers(vocabulary, size=(contexts, 400)).tolist()
    return [
        (ids, random.integers(vocabulary, size=12).tolist()) for ids in shared for _ in range(4)
    ]


def sample_pack(items: int, device: torch.device, kernels: str) -> Pack:
    """Build a pack like real stimuli: pairs that share 70 tokens, then run on for 15 each."""
    ids = np.repeat(np.arange(items, dtype=np.int32), 2)[:, None].repeat(86, 1)
    ids[1::2, 70:] += 1
    bounds, first = np.arange(len(ids) + 1) * 86, np.ones(len(ids), np.int64)
    tree = build_tree(Sequences(ids.ravel(), bounds, first))
    return Pack(tree, slice(0, len(tree)), device, kernels)


def blimp(pairs: int, paradigms: str = "wh_island") -> Rows:
    """Read the first `pairs` of each paradigm whose name matches the pattern."""
    from pairscore.experiments.sources import fetch

    files = sorted((fetch("blimp") / "data").glob(f"{paradigms}.jsonl"))
    lines = [line for file in files for line in file.read_text("utf-8").splitlines()[:pairs]]
    items = map(json.loads, lines)
    return [("", item[key]) for item in items for key in ("sentence_good", "sentence_bad")]


def one_token_words(tokenizer: Any) -> list[str]:
    """List the words that are one token, with or without a space before them."""
    pieces = tokenizer.get_vocab()
    words = sorted(piece for piece in pieces if re.fullmatch("[a-z]{3,}", piece))
    return [word for word in words if len(tokenizer.tokenize(f"{word} {word}")) == 2]


def workload(name: str, tokenizer: Any, share: float = 1.0) -> Rows:
    """Make a workload. `share` scales the number of items."""
    if name == "blimp":
        return blimp(round(500 * share))
    words = np.array(one_token_words(tokenizer))
    if name == "topic":
        ids = topic_ids(len(words), round(50 * share))
    else:
        ids = long_ids(len(words), max(1, round(5 * share)))
    return [(" ".join(words[context]), " ".join(words[text])) for context, text in ids]


def as_table(rows: Rows) -> dict[str, list[Any]]:
    """Make each pair an item, so that `--fast` must keep its order."""
    contexts, texts = zip(*rows, strict=True)
    items = [number // 2 for number in range(len(rows))]
    return {"item": items, "context": list(contexts), "text": list(texts)}
