import numpy as np
import polars as pl
import pytest

from pairscore.jobs import sort


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(sort, "RUN_BYTES", 6_000)
    monkeypatch.setattr(sort, "FAN_IN", 3)


@pytest.mark.parametrize("count", [0, 10, 400, 2_500])
@pytest.mark.parametrize("distinct", [3, 10_000])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_the_sort_is_pythons_stable_sort(tmp_path, count, distinct, dtype):
    keys = pl.Series("key", np.random.default_rng(count).integers(distinct, size=count))
    frame = keys.cast(dtype).to_frame().with_row_index()
    sorter = sort.DiskSorter("key", tmp_path)
    for part in frame.iter_slices(37):
        sorter.add(part)
    assert any(tmp_path.iterdir()) == (count >= 400)
    rows = [row for part in sorter.drain() for row in part.rows()]
    assert rows == sorted(frame.rows(), key=lambda row: row[1])
    assert not any(tmp_path.iterdir())
