"""`--fast` in real int16, where a few tokens are rounded far more coarsely than the sample's."""

import itertools
import random

import numpy as np
import polars as pl
import pytest
import torch
import transformers

from pairscore import Scorer
from pairscore.engine import fast
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from tests.hub import hub_model

pytestmark = pytest.mark.skipif(not INSTRUCTIONS, reason="this CPU has no int16 kernels")
NOUNS = ["student", "farmer", "painter", "doctor", "owl", "baker", "pilot", "guard", "actress"]
VERBS = ["swim", "laugh", "smile", "wait", "hunt"]
ORDINARY = [
    (f"The {noun} {verb}s {end}.", f"The {noun} {verb} {end}.")
    for noun, verb, end in itertools.product(NOUNS, VERBS, ["here", "at night", "alone"])
]


def verdicts(scorer, pairs, **options):
    table = pl.DataFrame(pairs, ["sentence_good", "sentence_bad"], orient="row")
    good, bad = scorer.score(table, **options)["logprob"].to_numpy().reshape(-1, 2).T
    return (good > bad).tolist()


def planted_ties(scorer, odd):
    """Pair the odd sentences whose order plain int16 gets wrong, the clearest cases first."""
    padded = [*odd, *itertools.chain(*ORDINARY)][: max(len(odd), fast.MIN_ROWS)]
    exact = scorer.score(odd)["logprob"].to_numpy()
    in_int16 = pl.when(pl.col("arithmetic") == "int16").then("logprob")  # the sample is exact
    rough = scorer.score(padded, fast=True).select(in_int16).to_series().to_numpy()[: len(odd)]
    wrong_by = rough - rough[:, None]
    flipped = np.argwhere((exact[:, None] > exact + 0.001) & (wrong_by > 0))
    return [(odd[a], odd[b]) for a, b in sorted(flipped, key=lambda pair: -wrong_by[*pair])[:2]]


def check_no_flip(scorer, odd, monkeypatch):
    ties = planted_ties(scorer, odd)
    assert len(ties) == 2  # so few that the sample misses them
    assert verdicts(scorer, ORDINARY + ties, fast=True)[-2:] == [True, True]
    assert scorer.provenance["fast"]["rescored_share"] < 0.1
    # The sample alone, with one allowance for every token, would have let a verdict through.
    real = fast._tokens
    monkeypatch.setattr(fast, "_tokens", lambda *given: real(*given).with_columns(noise=1.0))
    assert verdicts(scorer, ORDINARY + ties, fast=True)[-2:] != [True, True]


def test_an_activation_in_the_thousands(tiny_model, tmp_path, monkeypatch):
    """One unit of the first MLP fires at about 4,000, and only on the token `#`."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    mlp, width = model.transformer.h[0].mlp, model.config.n_embd
    with torch.no_grad():
        marked = model.transformer.wte.weight[tokenizer.convert_tokens_to_ids("#")]
        marked *= 8
        direction = torch.nn.functional.layer_norm(marked, (width,))
        mlp.c_fc.weight[:, 0], mlp.c_fc.bias[0] = direction * 20_000 / width, -16_000
        mlp.c_proj.weight[0] = 0
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    odd = [f"#{''.join(letters)}" for letters in itertools.permutations("abcdefg", 3)]
    check_no_flip(Scorer(tmp_path), odd, monkeypatch)


def test_odd_beginnings_on_smollm2(monkeypatch):
    """Its start token has activations of 20,000, which blur the score of a text's first token."""
    draw, words = random.Random(0), [*NOUNS, *VERBS, "after", "lunch", "Sundays"]
    odd = sorted({" ".join(draw.sample(words, 2)) for _ in range(200)})
    check_no_flip(Scorer(hub_model("HuggingFaceTB/SmolLM2-135M")), odd, monkeypatch)
