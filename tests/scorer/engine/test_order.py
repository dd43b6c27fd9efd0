"""The order and the chunks, which need no model."""

import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore.engine import order
from pairscore.engine.chunks import ChunkSizer, cost_of
from pairscore.engine.grouping import whole_groups
from pairscore.engine.scheduler import MemoryStore, RowSet, Scheduler
from pairscore.models.base import ModelInfo, Placement
from pairscore.settings import Layout, Request
from pairscore.stimuli.reader import StimulusReader

FAR_APART = {
    "item": [*range(60), *range(60)],
    "context": [f"{'The same opening. ' * 9}{n % 7}" for n in range(60)] * 2,
    "text": [f"{n} {particle}" for particle in "はが" for n in range(60)],
}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(order, "PAGE_BYTES", 2_000)


def ordered(table, shard=None, word_rows=False):
    ordering = order.Order(order.MemorySorter)
    layout = Layout(word_rows="text" if word_rows else None)
    ordering.add(StimulusReader(layout, Request().for_layout(layout), None).read_table(table))
    return list(ordering.drain(shard))


def item_sizes(pages):
    whole = pl.concat(pages)
    return sorted(np.diff(whole["_first"].arg_true(), append=whole.height))


@given(st.lists(st.lists(st.integers(0, 2), max_size=5), max_size=8))
def test_frames_are_cut_only_between_runs(keys):
    frames = [pl.DataFrame({"key": part}, {"key": pl.Int64}) for part in keys]
    cut = [frame["key"].to_list() for frame in whole_groups(frames, "key")]
    assert [key for part in cut for key in part] == [key for part in keys for key in part]
    assert all(cut[n][-1] != cut[n + 1][0] for n in range(len(cut) - 1))


def test_items_and_contexts_that_lie_far_apart_come_together():
    pages = ordered(FAR_APART)
    whole = pl.concat(pages)
    assert sorted(whole["_row"]) == list(range(120))
    assert (len(whole["_item"].rle()), len(whole["_context"].rle())) == (60, 7)
    assert whole["_first"].to_list() == [True, False] * 60
    assert len(pages) > 5
    assert all(page["_first"][0] for page in pages)


@pytest.mark.parametrize("context", [None, "One context."])
def test_texts_that_begin_alike_come_together(context):
    texts = [f"{opening} {n:02}" for opening in ("Cats", "Owls", "Rats") for n in range(20)]
    shuffled = random.Random(0).sample(texts, len(texts))
    pages = ordered({"text": shuffled, "context": [context] * len(texts)})
    assert pl.concat(pages)["_text"].to_list() == texts


def test_an_item_lies_where_its_longest_context_belongs():
    table = {"item": [1, 1, 2, 3], "context": [None, "Bb.", "Aa.", "Cc."], "text": ["Zz"] * 4}
    assert pl.concat(ordered(table))["_row"].to_list() == [2, 0, 1, 3]


def test_shards_are_even_stretches_of_whole_items():
    shards = [pl.concat(ordered(FAR_APART, (index, 3))) for index in range(3)]
    assert pl.concat(shards).equals(pl.concat(ordered(FAR_APART)))
    assert all(shard.height in (38, 40, 42) and shard["_first"][0] for shard in shards)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ITEM_ROWS", 40), ("MAX_ITEM_BYTES", 400)])
def test_an_enormous_item_is_divided_with_a_notice(monkeypatch, caplog, limit, value):
    monkeypatch.setattr(order, limit, value)
    table = {"item": [1] * 100 + [2] * 40, "text": ["Nine long"] * 140}
    assert item_sizes(ordered(table, word_rows=True)) == [40, 100]
    assert "several items" not in caplog.text
    pages = ordered(table)
    assert item_sizes(pages) == [20, 40, 40, 40]
    assert pl.concat(pages)["_item"].n_unique() == 4
    assert caplog.text.count("scored as several items") == 1


@pytest.mark.parametrize("cost", [1, 1_000, 10**6])
def test_the_scheduler_hands_out_exactly_what_is_not_scored(cost):
    pages = ordered(FAR_APART)
    every = pl.concat(pages)
    scored = RowSet([every[:4], every[6:50], every[110:118]])
    scheduler, handed_out = Scheduler(scored.missing_from(pages), MemoryStore(), print), []
    while (rows := scheduler.take(cost)) is not None:
        assert rows["_first"][0]
        assert cost_of(rows) <= cost or rows.height == 2
        scheduler.give_back(rows[10:])
        handed_out += rows["_row"][:10].to_list()
    assert handed_out == every["_row"][[4, 5, *range(50, 110), 118, 119]].to_list()


def test_chunks_stay_short_when_the_same_bytes_become_far_more_work():
    """A model of 100 tokens a second; near the end a byte is 100 times as many tokens."""

    def tokens(rows):
        return len(rows) + 99 * (rows["_row"] >= 20_000).sum()

    scheduler = Scheduler(
        [pl.DataFrame({"_row": range(21_000), "_cost": 10, "_first": True})], MemoryStore(), print
    )
    sizer, seconds = ChunkSizer(True, ModelInfo("", "", 10**9, None), Request(), 15), []
    while (taken := scheduler.take(sizer.cost)) is not None:
        rows = taken
        while (count := sizer.rows_to_keep(rows, tokens(rows))) < rows.height:
            rows = rows[:count]
        scheduler.give_back(taken[rows.height :])
        seconds.append(tokens(rows) / 100)
        sizer.record(tokens(rows), seconds[-1])
    assert sum(seconds) == pytest.approx(1_200)
    assert max(seconds) <= 30
    assert len(seconds) < 90


def test_a_gpus_chunk_grows_to_many_packs():
    sizer = ChunkSizer(False, ModelInfo("", "", 124_000_000, None), Request(), 15)
    rows = pl.DataFrame({"_cost": [1_100] * 200, "_first": True})  # 100 nodes a pair
    for _ in range(3):
        sizer.rows_to_keep(rows, 20_000)
        sizer.record(20_000, 0.01)
    assert sizer.cost / 11 > 16 * 65_536


def test_a_streamed_models_chunks_outweigh_the_reading_of_its_weights():
    placement = Placement(32, 32, True, 0, 0, overhead_nodes=500)
    resident, streamed = (
        ChunkSizer(True, ModelInfo("", "", 8 * 10**9, None, placement=where), Request(), 15)
        for where in (None, placement)
    )
    assert resident.cost < 500 < 10 * 500 < streamed.cost / 4
