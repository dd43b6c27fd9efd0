import polars as pl
import pytest

from pairscore.io.read import open_input
from pairscore.settings import Dialect, Layout


@pytest.fixture
def read(tmp_path):
    """Write a file, and read it as a job does: its rows, with `line` and `fault`."""

    def read(content, name="in.csv", layout=None, **dialect):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_input(path, Dialect(**dialect), layout or Layout()) as source:
            frames = [c.frame.with_columns(line=c.lines, fault=c.faults) for c in source.chunks()]
        return pl.concat(frames, how="diagonal_relaxed")

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file span many blocks. The header is still sought in a whole one."""
    from pairscore.io import encoding, jsonl, text

    head = text.Text.head

    def whole_head(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(text, "BLOCK", 1 << 20)
            return head(self)

    monkeypatch.setattr(text.Text, "head", whole_head)
    monkeypatch.setattr(text, "BLOCK", 16)
    monkeypatch.setattr(jsonl, "BLOCK", 16)
    monkeypatch.setattr(encoding, "BLOCK", 256)
