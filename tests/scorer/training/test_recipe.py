import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pairscore import PairscoreError
from pairscore.training import forecast
from pairscore.training.batches import blocks_of
from pairscore.training.model import TiledLoss, network_of
from pairscore.training.recipe import PRESETS, recipe_of
from pairscore.training.validation import unigram_loss, valid_lines


@pytest.mark.parametrize(
    ("preset", "count"), [("trans-l", 404_712_448), ("trans-s", 55_746_688), ("lstm", 54_648_096)]
)
def test_full_size_parameter_counts(preset, count):
    with torch.device("meta"):
        network = network_of(PRESETS[preset], 100_001)
    assert sum(parameter.numel() for parameter in network.parameters()) == count


def test_the_schedule_rises_then_falls_as_an_inverse_square_root():
    rates = [PRESETS["trans-l"].learning_rate(done) for done in (0, 2_000, 4_000, 16_000)]
    assert rates == pytest.approx([1e-7, 2.5005e-4, 5e-4, 2.5e-4])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"hidden": 8}, "no setting 'hidden'"),
        ({"updates": 1.5}, "updates must be a whole number"),
        ({"updates": 0}, "updates must be above 0"),
        ({"lr": "inf"}, "lr must be finite"),
        ({"heads": 5}, "width must be a multiple of heads"),
        ({"block": 1000}, "batch_tokens must be a multiple of block"),
        ({"segmenter": "ipadic"}, "segmenter must be one of"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(PairscoreError, match=message):
        recipe_of("trans-s", overrides)


def test_an_epoch_predicts_every_token_once_from_the_one_before():
    recipe, stream = recipe_of("lstm", {"block": 5, "batch_tokens": 20}), np.arange(60)
    first, second = (
        np.concatenate([blocks_of(stream, recipe, 0, update) for update in updates])
        for updates in (range(3), range(3, 6))
    )
    for epoch in (first, second):
        assert sorted(epoch[:, 1:].ravel()) == list(range(60))
        assert (np.diff(epoch) % 60 == 1).all()
    assert not np.array_equal(first, second)


def test_the_tiled_loss_is_cross_entropy():
    torch.manual_seed(0)
    hidden, weight = 30 * torch.randn(300, 7), torch.randn(53, 7)  # some probabilities underflow
    inputs, targets = (hidden.requires_grad_(), weight.requires_grad_()), torch.randint(53, (300,))
    ours = TiledLoss.apply(*inputs, targets) / 300
    plain = torch.nn.functional.cross_entropy(hidden @ weight.T, targets)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (ours, plain)))


def test_the_tiled_loss_in_bfloat16_has_the_gradients_of_float32():
    torch.manual_seed(0)
    hidden, weight = torch.randn(300, 7).requires_grad_(), torch.randn(53, 7).requires_grad_()
    targets = torch.randint(53, (300,))
    exact, rough = (
        torch.autograd.grad(TiledLoss.apply(given, weight, targets), (hidden, weight))
        for given in (hidden, hidden.bfloat16())
    )
    for expected, found in zip(exact, rough, strict=True):
        assert 0 < (found - expected).norm() / expected.norm() < 0.02


def test_the_forecast_scales_one_pass_to_the_updates_that_are_left(tmp_path, monkeypatch):
    recipe = recipe_of("lstm", {"width": 8, "hidden": 8, "vocab_size": 50, "updates": 10})
    clock = itertools.count(step=3)
    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    assert forecast.seconds_left(recipe, tmp_path, "cpu") == 3 * 40 * 10  # 40 blocks an update
    (tmp_path / "training").mkdir()
    torch.save({"done": 6}, tmp_path / "training/checkpoint.pt")
    assert forecast.seconds_left(recipe, tmp_path, "cpu") == 3 * 40 * 4


def test_validation_lines_and_the_unigram_baseline():
    stream = np.array([4, 5, 2, 2, 4, 4, 4, 5, 2])
    assert [line.tolist() for line in valid_lines(stream, None)] == [[2, 4, 4, 4, 5], [2, 4, 5]]
    assert [line.tolist() for line in valid_lines(stream, 4)] == [[2, 4, 5]]
    assert [line.tolist() for line in valid_lines(stream, 2)] == [[2, 4], [2, 4]]
    expected = -(np.log(5 / 15) + np.log(3 / 15)) / 2
    assert unigram_loss(stream, valid_lines(stream, 4), 6) == pytest.approx(expected)
