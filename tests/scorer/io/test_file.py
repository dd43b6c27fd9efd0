"""An input is read in one version, whenever and however it is saved again."""

import contextlib
import io
import os
import time

import polars as pl
import pytest

from pairscore import PairscoreError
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
        time.sleep(0.011)  # a tick of the clock that stamps files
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
