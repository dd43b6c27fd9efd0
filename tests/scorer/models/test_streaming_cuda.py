"""Streaming onto a GPU: a real one if there is one, or else a pretend card."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from pairscore.loaders.load import load_model
from pairscore.models import streaming_reader
from pairscore.settings import ModelSettings
from tests.machines import pretend_cuda
from tests.machines.runs import scores
from tests.tight import BATCH, limit_memory
from tests.tiny import save_model


@contextlib.contextmanager
def card(monkeypatch):
    if torch.cuda.is_available():
        yield "cuda:0"
        return
    pytest.importorskip("triton")
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    pretending = partial(ThreadPoolExecutor, initializer=lambda: pretend_cuda._Mode().__enter__())
    monkeypatch.setattr(streaming_reader, "ThreadPoolExecutor", pretending)
    with pretend_cuda.pretend_cuda(monkeypatch, (7, 5)):  # too old for Triton, so quick to pretend
        yield "cuda:1"


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.05)])
def test_a_streamed_model_gives_the_cpus_scores(dtype, tolerance, tmp_path, monkeypatch):
    folder = str(save_model("gpt2", tmp_path, num_hidden_layers=8))
    expected = scores(load_model(ModelSettings(folder, device="cpu"))).logprob
    with card(monkeypatch) as device:
        limit_memory(monkeypatch, folder, device=device, dtype=dtype)
        model = load_model(ModelSettings(folder, device=device, dtype=dtype, batch_tokens=BATCH))
        assert (model.info.path, model.info.placement.streamed_layers) == ("decoder", 8)
        np.testing.assert_allclose(scores(model).logprob, expected, atol=tolerance)
