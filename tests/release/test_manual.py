"""The names that the manual of the last release shows still exist."""

import inspect
from importlib import import_module

import click
import pytest

from pairscore.cli import main
from pairscore.jobs.job import Job, Summary

NAMES = {
    "pairscore": "PairscoreError Scorer score_files train",
    "pairscore.io": "read_table read_results write_results check_output check_writable",
    "pairscore.stats": "compare Bootstrap Estimate mean proportion spearman f1 auc matthews "
    "mcnemar McNemar paired_t TTest holm preference_ratio",
    "pairscore.reports": "report Table Figure plot_estimates Section write_page render_markdown "
    "export",
    "pairscore.suites": "run_suites",
}
MODEL = (
    "model revision name tokenizer device dtype bos separator method segmenter batch-tokens "
    "trust-remote-code allow-pickle chat"
)
DIALECT = "input-format encoding delimiter quotes sheet"
LAYOUT = (
    "variants regions region-marker context no-context item condition alternate columns choices "
    "word-rows settings limit"
)
REQUEST = (
    "level words word-correction truncate stride leading-space eos predictors top-k "
    "frequencies fast"
)
RUNNING = "format overwrite restart commit-every ray workers shard"
QUESTION = (
    "stat by item factors conditions region measure at at-base spill contrast interaction delta "
    "setting ratings gold labels human interval confidence resamples seed"
)
FLAGS = {
    "score": f"{MODEL} {DIALECT} {LAYOUT} {REQUEST} {RUNNING} output dry-run quiet",
    "merge": f"{DIALECT} format output overwrite",
    "compare": f"{DIALECT} {QUESTION} format",
    "report": f"{DIALECT} {QUESTION} title examples export overwrite",
    "suite": f"{MODEL} out predictions scores overwrite quiet",
    "bench": f"{MODEL} {DIALECT} {LAYOUT} fast output items repeats overwrite",
    "train": "out preset valid updates vocab-size segmenter set seed device overwrite",
    "demo": "model",
    "reproduce": "profile out models corpus ntc-dir judgments",
    "lm-eval": "",
}


@pytest.mark.parametrize("module", NAMES)
def test_python_names(module):
    assert [
        name for name in NAMES[module].split() if not hasattr(import_module(module), name)
    ] == []


@pytest.mark.parametrize("name", FLAGS)
def test_commands_and_their_flags(name):
    command = main.get_command(click.Context(main), name)
    known = {flag for parameter in command.params for flag in parameter.opts}
    assert {f"--{flag}" for flag in FLAGS[name].split()} - known == set()


def test_each_flag_of_score_is_a_keyword():
    flags = f"{MODEL} {DIALECT} {LAYOUT} {REQUEST} {RUNNING}".replace("input-format", "").split()
    keywords = dict.fromkeys(flag.replace("-", "_") for flag in flags) | {"model": "gpt2"}
    assert Job.of(("in.csv",), None, **keywords).models[0].model == "gpt2"


def test_the_fields_of_a_summary():
    fields = "sentences resumed unscored flagged tokens forward seconds phases waited provenance"
    assert set(fields.split()) <= inspect.signature(Summary).parameters.keys()
    assert hasattr(Summary, "reuse")
