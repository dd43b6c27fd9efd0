"""Folders that must be refused, each with its cause."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pairscore import PairscoreError, Scorer
from pairscore.loaders.checkpoint import find_checkpoint
from pairscore.loaders.source import locate
from pairscore.settings import ModelSettings


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {name: w for name, w in weights.items() if "ln_f.weight" not in name},
        folder / "model.safetensors",
    )


def ask_for_remote_code(folder):
    (folder / "own.py").write_text("raise SystemExit('this must not run')")
    change_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})


def pickle_an_object(folder):
    torch.save(
        load_file(folder / "model.safetensors") | {"note": range(3)}, folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (
            lambda f: (f / "model.safetensors").unlink(),
            "cannot load the weights.*model.safetensors",
        ),
        (lambda f: (f / "model.safetensors").write_bytes(b"junk"), "cannot load the weights"),
        (lambda f: [path.unlink() for path in f.glob("tokenizer*")], "tokenizer"),
        (lambda f: transformers.T5Config().save_pretrained(f), "lacks .*decoder.block"),
        (lambda f: change_config(f, vocab_size=999), "do not fit config.json"),
        (drop_a_weight, "lacks 1 .*ln_f.weight"),
        (ask_for_remote_code, "--trust-remote-code"),
        (pickle_an_object, "--allow-pickle"),
    ],
)
def test_a_damaged_folder(folder, damage, message):
    damage(folder)
    with pytest.raises(PairscoreError, match=message):
        Scorer(folder)


def test_an_unknown_model(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in (str(tmp_path / "absent"), "nobody/nothing"):
        with pytest.raises(PairscoreError, match="unknown model"):
            Scorer(name)


def test_the_revision_follows_the_weights_and_nothing_else(folder, tiny_model):
    def revision(path):
        return locate(ModelSettings(str(path))).revision

    (folder / "scores.csv").write_text("text\n")
    assert revision(folder) == revision(tiny_model)
    drop_a_weight(folder)
    assert revision(folder) != revision(tiny_model)


def test_a_revision_of_a_training_run_is_its_subfolder(tiny_model, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(tiny_model, run / "checkpoint-20", ignore=shutil.ignore_patterns("tok*"))
    shutil.copytree(tiny_model, run / "checkpoint-100")
    for file in (run / "checkpoint-100").glob("tok*"):
        shutil.copy(file, run)
    scorer = Scorer(run, revision="checkpoint-20")
    assert scorer.provenance["model"] == str(run)
    assert (
        scorer.score(["the cat"])["logprob"][0]
        == Scorer(tiny_model).score(["the cat"])["logprob"][0]
    )
    with pytest.raises(PairscoreError, match="checkpoint-20, checkpoint-100 with --revision"):
        find_checkpoint(ModelSettings(str(run)))


def test_weights_that_are_overwritten_after_loading_are_refused(folder):
    file = folder / "model.safetensors"
    kept = Scorer(folder)
    before, content = kept.score(["the cat"])["logprob"][0], file.read_bytes()
    file.unlink()  # the old file lives on in its mapping
    file.write_bytes(content[:-8] + bytes(8))
    assert kept.score(["the cat"])["logprob"][0] == before
    scorer = Scorer(folder)
    file.write_bytes(content)
    with pytest.raises(PairscoreError, match=r"model\.safetensors was changed after"):
        scorer.score(["the cat"])
