import numpy as np
import polars as pl
import pytest

from pairscore.jobs import order, sort
from pairscore.jobs.feed import Feed
from pairscore.jobs.folder import Part
from pairscore.settings import Layout
from pairscore.stimuli.table import WORK_COLUMNS, to_stimuli


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(sort, "RUN_BYTES", 6_000)
    monkeypatch.setattr(sort, "FAN_IN", 3)
    monkeypatch.setattr(order, "PAGE_BYTES", 2_000)


@pytest.mark.parametrize("count", [0, 10, 400, 2_500])
@pytest.mark.parametrize("distinct", [3, 10_000])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_the_sort_is_pythons_stable_sort(tmp_path, count, distinct, dtype):
    keys = pl.Series("key", np.random.default_rng(count).integers(distinct, size=count))
    frame = keys.cast(dtype).to_frame().with_row_index()
    sorter = sort.Sorter("key", tmp_path)
    for part in frame.iter_slices(37):
        sorter.add(part)
    assert any(tmp_path.iterdir()) == (count >= 400)
    rows = [row for part in sorter.drain() for row in part.rows()]
    assert rows == sorted(frame.rows(), key=lambda row: row[1])
    assert not any(tmp_path.iterdir())


def ordered(table, scratch, shard=None):
    work = to_stimuli(pl.DataFrame(table), Layout(), None).select(WORK_COLUMNS)
    ordering = order.Order(scratch)
    for part in work.iter_slices(25):
        ordering.add(part)
    return list(ordering.drain(shard))


FAR_APART = {
    "item": [*range(60), *range(60)],
    "context": [f"{'The same opening. ' * 9}{n % 7}" for n in range(60)] * 2,
    "text": [f"{n} {particle}" for particle in "はが" for n in range(60)],
}


def test_items_and_contexts_that_lie_far_apart_come_together(tmp_path):
    pages = ordered(FAR_APART, tmp_path)
    whole = pl.concat(pages)
    assert sorted(whole["_row"]) == list(range(120))
    assert (len(whole["_item"].rle()), len(whole["_context"].rle())) == (60, 7)
    assert whole["_first"].to_list() == [True, False] * 60
    assert len(pages) > 5
    assert all(page["_first"][0] for page in pages)


def test_shards_are_even_stretches_of_whole_items(tmp_path):
    shards = [pl.concat(ordered(FAR_APART, tmp_path, (index, 3))) for index in range(3)]
    assert pl.concat(shards).equals(pl.concat(ordered(FAR_APART, tmp_path)))
    assert all(shard.height in (38, 40, 42) and shard["_first"][0] for shard in shards)


def test_an_enormous_item_is_divided_with_a_notice(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(order, "MAX_ITEM_ROWS", 40)
    whole = pl.concat(ordered({"item": [1] * 100 + [2] * 40, "text": ["a"] * 140}, tmp_path))
    assert sorted(np.diff(whole["_first"].arg_true(), append=140)) == [20, 40, 40, 40]
    assert caplog.text.count("has over 40 rows") == 1


@pytest.mark.parametrize("cost", [1, 1_000, 10**6])
def test_the_feed_hands_out_exactly_what_is_not_done(tmp_path, cost):
    pages = ordered(FAR_APART, tmp_path)
    done = [Part(0, 2, 0, 0), Part(2, 4, 0, 0), Part(6, 50, 0, 0), Part(110, 118, 0, 0)]
    feed, rows = Feed(pages, done), {}
    while piece := feed.take(cost):
        assert piece.rows["_first"][0]
        assert piece.cost <= cost or piece.rows.height == 2
        piece = feed.keep(piece, min(piece.rows.height, 10))
        assert piece.start not in rows
        rows |= zip(range(piece.start, piece.stop), piece.rows["_row"], strict=True)
    every = pl.concat(pages)["_row"]
    assert rows == {n: every[n] for n in (4, 5, *range(50, 110), 118, 119)}
