import logging
import os
import signal
import tempfile

import pytest
import torch
from hypothesis import HealthCheck, settings

# Tests must neither read nor leave cached verdicts and downloads.
_CACHE = tempfile.TemporaryDirectory(prefix="pairscore-tests-")
os.environ["PAIRSCORE_CACHE"] = _CACHE.name
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_log_level():
    """Undo what a command that ran in this process has made of the logger."""
    yield
    logging.getLogger("pairscore").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random two-layer GPT-2 with a byte-level tokenizer and 512 positions."""
    from tests.tiny import save_model

    return str(save_model("gpt2", tmp_path_factory.mktemp("tiny-gpt2")))
