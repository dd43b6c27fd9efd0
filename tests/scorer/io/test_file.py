"""An input is read in one version, whenever and however it is saved again."""

import contextlib
import hashlib
import io
import os

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.io import arrow, file
from pairscore.io.read import open_input
from pairscore.settings import Dialect

TABLE = pl.DataFrame({"sentence_good": ["Owls hunt. "] * 9, "sentence_bad": ["Owls hunts."] * 9})
SWAPPED = TABLE.select("sentence_bad", "sentence_good")
WRITERS = {"csv": "write_csv", "jsonl": "write_ndjson", "arrow": "write_ipc", "xlsx": "write_excel"}


def content(table, kind):
    getattr(table, WRITERS[kind])(buffer := io.BytesIO())
    return buffer.getvalue()


def in_place(path, data):
    path.write_bytes(data)


def by_rename(path, data):
    path.with_name("new").write_bytes(data)
    path.with_name("new").replace(path)


def keeping_the_time(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def half_way(path, data):
    path.write_bytes(data[:20])


def removed(path, data):
    path.unlink()


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("save", [in_place, by_rename, keeping_the_time, half_way, removed])
def test_a_save_at_any_step_is_refused(tmp_path, small_blocks, kind, save):
    path, old, new = tmp_path / f"in.{kind}", content(TABLE, kind), content(SWAPPED, kind)
    for moment in range(3):
        path.write_bytes(old)
        with (
            open_input(path, Dialect(), None) as source,
            contextlib.closing(source.blocks()) as rest,
        ):
            steps = [source.sha256, rest.__next__, lambda: list(rest)]
            for step in steps[:moment]:
                step()
            save(path, new)
            with pytest.raises(PairscoreError, match="changed while it was being read"):
                for step in steps[moment:]:
                    step()


def test_a_save_that_the_file_systems_clock_misses_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "in.csv").write_bytes(old := content(TABLE, "csv"))
    stamp = file._Stamp.of(path)
    monkeypatch.setattr(file._Stamp, "of", lambda _path: stamp)
    with open_input(path, Dialect(), None) as source:
        path.write_bytes(content(SWAPPED, "csv"))
        assert source.sha256() == hashlib.sha256(old).hexdigest()
        with pytest.raises(PairscoreError, match="changed while"):
            list(source.blocks())


def test_an_older_file_is_hashed_once_and_its_stamp_is_enough(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_CLOCK_SECONDS", 0)
    (path := tmp_path / "in.csv").write_bytes(content(TABLE, "csv"))
    with open_input(path, Dialect(), None) as source:
        by_rename(path, content(SWAPPED, "csv"))
        with pytest.raises(PairscoreError, match="changed while"):
            source.sha256()


def test_rows_of_a_mapped_arrow_file_outlive_it(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "_LARGEST_BATCH", 0)
    (path := tmp_path / "in.arrow").write_bytes(content(TABLE, "arrow"))
    with open_input(path, Dialect(), None) as source:
        (block,) = source.blocks()
        path.write_bytes(b"")
        assert block.frame.equals(TABLE)
