"""The races between our kernels and torch's: what decides them, and what is kept of them."""

import contextlib
import threading
import time

import pytest
import torch

from pairscore.errors import PairscoreError
from pairscore.kernels import simd
from pairscore.models import device as devices
from pairscore.models import kernel_choice
from pairscore.models.kernel_choice import choices, is_right_and_faster

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def new_process(monkeypatch, tmp_path):
    """Starts with no verdicts. Calling it forgets those that are not on disk."""
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    monkeypatch.delenv("PAIRSCORE_PRODUCTS", raising=False)
    monkeypatch.setattr(kernel_choice, "_verdicts", {})
    return kernel_choice._verdicts.clear


def kernel(seconds, calls=1, result=0.0):
    """Stands in for torch calls that wait for a GPU: each gives up the interpreter lock."""

    def run():
        for _ in range(calls):
            time.sleep(seconds / calls)
        return torch.tensor([result])

    return run


def wins(fast, simple):
    return is_right_and_faster(("test",), fast, simple, 1e-3, CPU)


@contextlib.contextmanager
def busy_python_thread():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            sum(range(1000))

    (thread := threading.Thread(target=spin)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_busy_thread_does_not_tip_a_gpu_kernels_race():
    with busy_python_thread():  # were it to keep the lock for its usual 5 ms, `fast` would take 100
        assert wins(kernel(0.001, calls=20), kernel(0.06))


def test_only_the_time_of_its_own_thread_decides_a_cpu_kernels_race():
    def waits_and_works_little():
        time.sleep(0.02)
        sum(range(1000))

    threads = torch.get_num_threads()
    assert kernel_choice._clearly_faster_on_cpu(waits_and_works_little, lambda: sum(range(10**5)))
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("result", [1.0, torch.nan])
def test_a_wrong_kernel_is_remembered(result, new_process):
    assert not wins(kernel(0, result=result), kernel(0.02))
    new_process()
    assert not wins(kernel(0), kernel(0.02))


def test_a_lost_race_is_recorded_and_lasts_only_for_the_process(new_process, monkeypatch):
    monkeypatch.setattr(devices, "backend", lambda _: "torch")
    monkeypatch.setattr(kernel_choice, "backend", devices.backend)
    assert not wins(kernel(0.02), kernel(0))
    assert not wins(kernel(0), kernel(0.02))
    assert choices(CPU, torch.float32) == {"layers": "torch", "test": "not used"}
    new_process()
    assert wins(kernel(0), kernel(0.02))
    assert choices(CPU, torch.float32)["test"] == "used"


def test_a_kernel_that_could_not_run_is_tried_again(new_process):
    assert not wins(lambda: 1 / 0, kernel(0.02))
    assert wins(kernel(0), kernel(0.02))
    new_process()  # nor does a kept verdict vouch for a machine on which it cannot run
    assert not wins(lambda: 1 / 0, kernel(0.02))


@pytest.mark.parametrize(("torch_seconds", "winner"), [(0.5, "torch"), (0.9, "tile"), (0, "tile")])
def test_torch_takes_over_only_with_a_clear_lead(torch_seconds, winner, monkeypatch):
    monkeypatch.setattr(simd, "HAS_TILE", True)
    monkeypatch.setattr(kernel_choice, "_best_times", lambda *_: (torch_seconds, 1.0))
    uncached = kernel_choice._torch_beats_tile.__wrapped__
    monkeypatch.setattr(kernel_choice, "_torch_beats_tile", uncached)
    assert choices(CPU, torch.float32) == {"layers": winner, "head": winner}


def test_the_user_can_name_the_products(monkeypatch):
    monkeypatch.setenv("PAIRSCORE_PRODUCTS", "torch")
    assert choices(CPU, torch.float32) == {"layers": "torch", "head": "torch"}
    monkeypatch.setenv("PAIRSCORE_PRODUCTS", "blas")
    with pytest.raises(PairscoreError, match="use tile or torch"):
        choices(CPU, torch.float32)
