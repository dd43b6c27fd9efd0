import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner
from filelock import FileLock
from safetensors.torch import load_file

import pairscore
from pairscore import PairscoreError
from pairscore.cli import main
from pairscore.training import micro_batch
from pairscore.training.model import LanguageModel
from pairscore.training.trainer import Trainer
from tests.tiny_japanese import sentences

TINY = {"vocab_size": 80, "width": 16, "layers": 2, "block": 16, "batch_tokens": 80, "warmup": 3}
SIZES = {"trans-s-small": {"ffn": 32, "heads": 2}, "lstm-small": {"hidden": 24}}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(sentences(300)) + "\n", "utf-8")
    return path


def settings(preset, **changes):
    return TINY | SIZES[preset] | {"updates": 8, "precision": "float32"} | changes


def train(corpus, out, preset="trans-s-small", **changes):
    return pairscore.train(corpus, out, preset=preset, device="cpu", **settings(preset, **changes))


def arguments(corpus, out, preset="trans-s-small", **changes):
    pairs = [f"--set={name}={value}" for name, value in settings(preset, **changes).items()]
    return ["train", str(corpus), "-o", str(out), "--preset", preset, "--device", "cpu", *pairs]


def assert_same_weights(one, other, tolerance=0):
    weights = (load_file(folder / "model.safetensors") for folder in (one, other))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0)


def after_update(patch, number, action):
    update = Trainer.update

    def watched(self, stream):
        loss = update(self, stream)
        if self.done == number:
            action()
        return loss

    patch.setattr(Trainer, "update", watched)


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(corpus, folder)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.parametrize("preset", SIZES)
def test_it_learns_and_score_reproduces_the_validation_loss(corpus, tmp_path, preset):
    lines = [*sentences(20, seed=1), "ｶﾞｽは😀を見た。", "猫は犬を見た。" * 5]
    (tmp_path / "valid.txt").write_text("\n".join(lines), "utf-8")
    changes = {"valid": tmp_path / "valid.txt", "updates": 80, "dropout": 0.05, "lr": 0.03}
    changes |= {"block": 32, "batch_tokens": 128, "layers": 1}
    result = train(corpus, tmp_path / "model", preset, **changes)
    assert result["valid_perplexity"] < 0.6 * result["unigram_perplexity"]

    scores = pairscore.Scorer(str(tmp_path / "model"), device="cpu").score({"text": lines})
    scored = scores.filter(status="ok")
    assert len(scored) == len(lines) - (preset != "lstm-small")  # one is longer than the block
    assert scored["n_tokens"].sum() == result["valid_tokens"]
    loss = -scored["logprob"].sum() / result["valid_tokens"]
    assert loss == pytest.approx(result["valid_loss"], abs=1e-5)


def test_held_out_lines_are_not_trained_on(tmp_path):
    lines = sentences(100)
    lines[49] = lines[99] = "鱧" * 9
    (tmp_path / "corpus.txt").write_bytes(("\r\n\r\n".join(lines)).encode("utf-8-sig"))
    train(tmp_path / "corpus.txt", tmp_path / "model", segmenter="none", coverage=1)
    assert (tmp_path / "model/training/valid.txt").read_text("utf-8").split() == ["鱧" * 9] * 2
    assert "鱧".encode() not in (tmp_path / "model/sentencepiece.model").read_bytes()


def crash():
    raise RuntimeError("power cut")


@pytest.mark.parametrize("preset", SIZES)
def test_interrupted_and_resumed_equals_uninterrupted(corpus, tmp_path, monkeypatch, preset):
    changes = {"dropout": 0.2, "save_every": 3, "micro_tokens": 32, "average": 0.5}
    expected = train(corpus, tmp_path / "whole", preset, **changes)

    out, kept = tmp_path / "parts", []
    for number, action, error in (
        (5, crash, RuntimeError),
        (7, lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
    ):
        with monkeypatch.context() as patch, pytest.raises(error):
            after_update(patch, number, action)
            train(corpus, out, preset, **changes)
        kept.append(torch.load(out / "training/checkpoint.pt")["done"])
    assert kept == [3, 7]
    with pytest.raises(PairscoreError, match="unfinished"):
        pairscore.Scorer(str(out))

    after_update(monkeypatch, 1, crash)  # it must not start again
    assert train(corpus, out, preset, **changes) == expected
    assert_same_weights(out, tmp_path / "whole")


def test_an_interrupted_run_can_be_ended_where_it_stopped(corpus, finished, tmp_path, monkeypatch):
    after_update(monkeypatch, 8, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(corpus, tmp_path, updates=100)
    assert train(corpus, tmp_path)["valid_loss"] == train(corpus, finished)["valid_loss"]


def test_more_updates_continue_a_finished_run(corpus, finished, tmp_path):
    train(corpus, tmp_path, updates=5)
    train(corpus, tmp_path)
    assert_same_weights(tmp_path, finished)


def test_accumulation_changes_nothing_but_the_seed_does(corpus, finished, tmp_path):
    loss = train(corpus, finished)["valid_loss"]
    assert train(corpus, tmp_path / "a", micro_tokens=32)["valid_loss"] == pytest.approx(loss, 1e-5)
    assert train(corpus, tmp_path / "b", seed=1)["valid_loss"] != pytest.approx(loss, 1e-4)


@pytest.fixture
def limited_memory(monkeypatch):
    """A device that reports its free memory, and runs out above `limit` tokens in a pass."""

    def limit_to(limit):
        passes, forward = [], LanguageModel.forward

        def limited(self, blocks):
            if blocks[:, 1:].numel() > limit:
                raise torch.OutOfMemoryError
            passes.append(len(blocks))
            return forward(self, blocks)

        monkeypatch.setattr(micro_batch, "free_memory", lambda _device: 10**6)
        monkeypatch.setattr(LanguageModel, "forward", limited)
        return passes

    return limit_to


@pytest.mark.parametrize(("limit", "split"), [(80, [5]), (79, [3, 2]), (32, [2, 2, 1])])
def test_passes_fit_the_memory_and_leave_the_update_alone(
    corpus, finished, tmp_path, limited_memory, limit, split
):
    passes = limited_memory(limit)
    loss = train(corpus, tmp_path)["valid_loss"]
    assert passes == [split[0], *split * 8]  # the trial that fitted, then eight updates
    assert loss == pytest.approx(train(corpus, finished)["valid_loss"], 1e-5)


def test_a_chosen_micro_batch_is_kept_and_too_little_memory_is_named(
    corpus, tmp_path, limited_memory
):
    passes = limited_memory(48)
    train(corpus, tmp_path / "chosen", micro_tokens=16)
    assert set(passes) == {1}
    with pytest.raises(PairscoreError, match="set micro_tokens below 64"):
        train(corpus, tmp_path / "too many", micro_tokens=64)
    limited_memory(15)
    with pytest.raises(PairscoreError, match="even one block of 16 tokens"):
        train(corpus, tmp_path / "none")


def test_the_published_weights_are_a_running_average(corpus, tmp_path):
    """With a window of half the run, updates 1 and 2 replace the average, and 3 moves it by 2/3."""

    def weights(updates, average):
        train(corpus, tmp_path / str(average), updates=updates, average=average)
        return load_file(tmp_path / str(average) / "model.safetensors")

    second, third = weights(2, 0.0), weights(3, 0.0)
    expected = {name: (second[name] + 2 * third[name]) / 3 for name in second}
    torch.testing.assert_close(weights(3, 0.5), expected)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_close(corpus, finished, tmp_path, precision):
    loss = train(corpus, tmp_path, precision=precision)["valid_loss"]
    assert 0 < abs(loss - train(corpus, finished)["valid_loss"]) < 0.1


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_under_torchrun_equal_one(corpus, finished, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "pairscore"]
    done = subprocess.run(
        [*command, *arguments(corpus, tmp_path / "model", micro_tokens=32)],  # 2 passes and 1
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("validation perplexity") == 1
    loss = train(corpus, tmp_path / "model")["valid_loss"]
    assert loss == pytest.approx(train(corpus, finished)["valid_loss"], 1e-5)


def test_a_finished_run_is_left_alone_unless_overwritten(corpus, finished, copy):
    before = (copy / "model.safetensors").stat().st_mtime_ns
    assert CliRunner().invoke(main, arguments(corpus, copy)).exit_code == 0
    for changes, message in (({"lr": 0.5}, "lr 0.01, not 0.5"), ({"updates": 4}, "updates 8, not")):
        result = CliRunner().invoke(main, arguments(corpus, copy, **changes))
        assert result.exit_code == 2 and message in result.stderr
    with pytest.raises(PairscoreError, match="another corpus"):
        train([corpus, corpus], copy)
    assert (copy / "model.safetensors").stat().st_mtime_ns == before
    assert train(corpus, copy, updates=4, overwrite=True)["updates"] == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b" \n\n", "no text"),
        (b"one line\n", "one line"),
        ("a\n猫\n".encode("shift_jis"), "line 2: not UTF-8"),
    ],
)
def test_a_bad_corpus_writes_nothing(tmp_path, content, message):
    if content is not None:
        (tmp_path / "corpus.txt").write_bytes(content)
    result = CliRunner().invoke(main, arguments(tmp_path / "corpus.txt", tmp_path / "model"))
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "model").exists()


def test_a_run_that_failed_early_can_be_tried_with_other_settings(corpus, tmp_path):
    with pytest.raises(PairscoreError, match=r"vocab_size 10 .* at least \d+"):
        train(corpus, tmp_path, vocab_size=10)
    with pytest.raises(PairscoreError, match="diverged"):
        train(corpus, tmp_path, lr=1e9)
    assert train(corpus, tmp_path, vocab_size=5_000)["vocabulary"] < 200


def test_it_keeps_out_of_folders_that_are_not_its_own(corpus, copy, tmp_path):
    with pytest.raises(PairscoreError, match="holds other files"):
        train(corpus, tmp_path, overwrite=True)
    with pytest.raises(PairscoreError, match="copy it out"):
        train(corpus, copy, valid=copy / "training/valid.txt", overwrite=True)
    with FileLock(copy / ".lock"), pytest.raises(PairscoreError, match="another process"):
        train(corpus, copy, updates=9)


def edit_manifest(folder, change):
    manifest = json.loads((folder / "pairscore.json").read_text("utf-8"))
    change(manifest)
    (folder / "pairscore.json").write_text(json.dumps(manifest), "utf-8")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda f: (f / "sentencepiece.model").unlink(), "has no sentencepiece.model"),
        (lambda f: (f / "model.safetensors").write_bytes(b"x"), "model.safetensors .* damaged"),
        (lambda f: (f / "sentencepiece.model").write_bytes(b""), "not a readable SentencePiece"),
        (lambda f: (f / "pairscore.json").write_text("{"), "not a manifest"),
        (lambda f: edit_manifest(f, lambda m: m.update(format=3)), "format 3"),
        (lambda f: edit_manifest(f, lambda m: m["recipe"].update(ffn=8)), "do not fit.*fc1"),
    ],
)
def test_a_damaged_folder_names_the_cause(copy, damage, message):
    damage(copy)
    with pytest.raises(PairscoreError, match=message):
        pairscore.Scorer(str(copy))
