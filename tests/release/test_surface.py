"""Programs written against the release keep working: today's surface contains the recorded one."""

import json
from importlib import import_module
from pathlib import Path

import pytest

import pairscore
from pairscore.io import read_results
from tests.release import surface

RECORDED = json.loads((Path(__file__).parent / "surface.json").read_text())


@pytest.mark.parametrize("words", RECORDED["commands"])
def test_a_command_takes_what_it_took(words):
    old, new = RECORDED["commands"][words], surface.describe_command(surface.commands()[words])
    assert old["flags"].keys() <= new["flags"].keys()
    for flag, before in old["flags"].items():
        now = new["flags"][flag]
        assert now["takes_value"] == before["takes_value"], flag
        assert now["repeats"] or not before["repeats"], flag
        if now["choices"] is not None:
            assert before["choices"] and set(before["choices"]) <= set(now["choices"]), flag
    assert required_flags(new) <= required_flags(old)
    for before, now in zip(old["arguments"], new["arguments"], strict=True):
        assert now in (before, -1)  # -1 is any number


def required_flags(command):
    return {flag for flag, facts in command["flags"].items() if facts["required"]}


@pytest.mark.parametrize("package", RECORDED["exported"])
def test_a_package_exports_what_it_exported(package):
    assert set(RECORDED["exported"][package]) <= set(import_module(package).__all__)


@pytest.mark.parametrize("path", RECORDED["objects"])
def test_a_function_or_class_takes_what_it_took(path):
    old, new = RECORDED["objects"][path], surface.describe_object(surface.resolve(path))
    assert set(old["attributes"]) <= set(new["attributes"])
    if old["call"]:
        assert_takes_the_same_calls(old["call"], new["call"])
    for name, method in old["methods"].items():
        assert_takes_the_same_calls(method, new["methods"][name])


def assert_takes_the_same_calls(old, new):
    assert new["positional"][: len(old["positional"])] == old["positional"]
    assert set(old["keywords"]) <= set(new["keywords"])
    assert set(new["required"]) <= set(old["required"])
    assert new["more_keywords"] or not old["more_keywords"]
    assert {name: new["defaults"].get(name) for name in old["defaults"]} == old["defaults"]


def test_score_files_takes_every_option_that_it_took(samples, same):
    """Its signature has them only as `**options`."""
    summary = pairscore.score_files(
        "in.csv",
        "out.parquet",
        "gpt2",
        revision=None,
        device="cpu",
        dtype="float32",
        bos="auto",
        separator=None,
        method="causal",
        segmenter=None,
        batch_tokens=64,
        trust_remote_code=False,
        allow_pickle=False,
        level="word",
        words="auto",
        word_correction=False,
        truncate=True,
        variants=[],
        regions=[],
        region_marker="|",
        format="csv",
        encoding="utf-8",
        delimiter=",",
        quotes="csv",
        sheet=None,
        overwrite=True,
        restart=True,
        shard=None,
        ray=None,
        workers=None,
        commit_every=1.0,
        progress=False,
    )
    assert (summary.sentences, summary.unscored, summary.resumed) == (16, {}, 0)
    assert summary.reuse == 1 - summary.forward / summary.tokens > 0
    then = read_results("results/word.parquet")[0]
    same(read_results("out.parquet")[0].select(then.columns), then)
