import shutil
from functools import partial
from pathlib import Path

import polars.testing
import pytest
from click.testing import CliRunner

from pairscore.cli import main


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Work in a copy of the samples. They name their inputs and models by relative paths."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "samples", tmp_path / "samples"))
    for manifest in Path().rglob("pairscore.json"):
        shutil.copy("trained/sentencepiece.model", manifest.parent)


@pytest.fixture
def run(samples):
    def run(*words, status=0):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def same():
    return partial(polars.testing.assert_frame_equal, rel_tol=0, abs_tol=1e-4)
