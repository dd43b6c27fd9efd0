import os
import signal
from pathlib import Path

import polars as pl
import pytest

from pairscore.io import read_results
from pairscore.jobs import merge


@pytest.fixture
def shards(score):
    def make(count, kind="parquet", source="in.csv", *words):
        names = [f"{index}-of-{count}.{kind}" for index in range(count)]
        for index, name in enumerate(names):
            assert score(source, "-o", name, "--shard", f"{index}/{count}", *words).exit_code != 2
        return names

    return make


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_three_shards_merge_to_the_single_result(cli, shards, small_chunks, same, expected, kind):
    names = shards(3, kind)
    items = [read_results(name)[0]["item"] for name in names]
    assert all(70 < len(own) == 2 * own.n_unique() for own in items)
    assert cli("merge", *reversed(names), "-o", "out.arrow").exit_code == 0
    frame, provenance = read_results("out.arrow")
    same(frame, expected)
    assert provenance["options"]["shard"] is None


def test_more_shards_than_items_at_token_level(cli, score, shards, same):
    Path("two.csv").write_text("s_ha,s_ga\n猫は,猫が\n雨は,\n", encoding="utf-8")
    names = shards(3, "parquet", "two.csv", "--level", "token")
    assert cli("merge", *names, "-o", "out.parquet").exit_code == 3
    score("two.csv", "-o", "single.parquet", "--level", "token")
    same(pl.read_parquet("out.parquet"), pl.read_parquet("single.parquet"))


def test_anything_but_one_whole_job_is_refused(cli, score, shards):
    first, second = shards(2, "csv")
    score("in.csv", "-o", "other.csv", "--shard", "1/2", "--bos", "none")
    score("in.csv", "-o", "whole.csv")

    def refusal(*names):
        result = cli("merge", *names, "-o", "out.csv")
        assert (result.exit_code, Path("out.csv").exists()) == (2, False)
        return result.stderr

    assert "missing: 1/2" in refusal(first)
    assert "both shard 0" in refusal(first, first, second)
    assert "start_token was '<s>' and is now None" in refusal(first, "other.csv")
    assert "not a shard" in refusal("whole.csv")
    lines = Path(second).read_bytes().splitlines(keepends=True)
    Path(second).write_bytes(b"".join(lines[:-1]))
    assert "has 119 rows, and was written with 120" in refusal(first, second)
    Path(second).write_bytes(b"".join([*lines[:-1], lines[-2]]))
    assert "twice" in refusal(first, second)


def test_a_shard_that_lost_a_token_is_refused(cli, shards):
    (name,) = shards(1, "csv", "in.csv", "--level", "token")
    lines = Path(name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(lines[:2] + lines[3:]))
    result = cli("merge", name, "-o", "out.csv")
    assert (result.exit_code, Path("out.csv").exists()) == (2, False)
    assert f"was written with {len(lines) - 1:,}" in result.stderr


def test_sigterm_during_a_merge_leaves_nothing_behind(cli, shards, monkeypatch):
    names, real = shards(2), merge.in_input_order

    def interrupted(*given):
        yield from real(*given)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(merge, "in_input_order", interrupted)
    assert cli("merge", *names, "-o", "out.csv").exit_code == 143
    assert sorted(os.listdir()) == [*names, "in.csv"]
