"""The examples of docs/migrating.md against minicons and lm-eval, with tiny models."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pairscore import Scorer
from pairscore.cli import main
from tests.tiny import byte_tokenizer, save_model

minicons = pytest.importorskip("minicons.scorer")
pytest.importorskip("lm_eval")
PAGE = (Path(__file__).parents[3] / "docs" / "migrating.md").read_text("utf-8")


def blocks(language, stand_ins):
    page = PAGE
    for name, stand_in in stand_ins.items():
        page = page.replace(name, str(stand_in))
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def run_examples(models):
    setup, *examples = blocks("python", models)
    names = {}
    exec(setup, names)
    for code in examples:
        exec(code, names)
        ours, theirs = (np.array(list(names.pop(side))) for side in ("ours", "theirs"))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3, err_msg=code, strict=True)
    assert examples


def test_the_python_examples(tiny_model, tmp_path):
    tokenizer = byte_tokenizer("<s> $A </s>")
    tokenizer.cls_token, tokenizer.sep_token = "<s>", "</s>"
    bert = save_model("bert", tmp_path, tokenizer)
    run_examples({"openai-community/gpt2": tiny_model, "google-bert/bert-base-cased": bert})


def test_a_tokenizer_that_adds_a_start_token(tmp_path):
    model = str(save_model("llama", tmp_path, byte_tokenizer("<s> $A")))
    lm, text = minicons.IncrementalLMScorer(model, "cpu"), ["The keys are here."]
    ours = Scorer(model).score(text)["mean_logprob"].to_list()
    assert lm.sequence_score(text) == pytest.approx(ours, abs=1e-4)
    assert [piece for piece, _ in lm.token_score(text, bos_token=True)[0][:2]] == ["<s>", "<s>"]


def test_the_command(tiny_model, local_tasks):
    stand_ins = {"openai-community/gpt2": tiny_model, "blimp_wh_island": "local_blimp"}
    (command,) = blocks("sh", stand_ins)
    result = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
    assert re.search(r"pairscore \(.*\|local_blimp *\|.*\|acc +\|", result.stdout, re.DOTALL)
