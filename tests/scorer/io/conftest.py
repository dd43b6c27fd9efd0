import polars as pl
import pytest

from pairscore.io import jsonl, text
from pairscore.io.read import open_input
from pairscore.settings import Dialect, Layout
from pairscore.stimuli.headers import header_hint


@pytest.fixture
def read(tmp_path):
    """Write a file, and read it as a job does: its rows, with `line` and `fault`."""

    def read(content, name="in.csv", layout=None, **dialect):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_input(path, Dialect(**dialect), header_hint(layout or Layout())) as source:
            frames = [c.frame.with_columns(line=c.lines, fault=c.faults) for c in source.blocks()]
        return pl.concat(frames, how="diagonal_relaxed")

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file span many blocks."""
    for module in (text, jsonl):
        monkeypatch.setattr(module, "BLOCK", 16)
