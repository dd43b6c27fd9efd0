"""`Scorer.score` and `score_files` share their steps, and so their results."""

import multiprocessing
import random
import tempfile

import polars as pl
import pytest

from pairscore import PairscoreError, Scorer, score_files
from pairscore.engine import chunks, order
from pairscore.engine.engine import Engine
from pairscore.jobs import run, sort
from pairscore.jobs.backends import Backends
from pairscore.settings import LEVELS, ModelSettings

WORDS = ["the", "cat", "owls", "hunt", "é", "a", "naïve", "sleep."]


def phrase(draw, most=4):
    return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))


def column(draw, count, make):
    return [None if draw.random() < 0.08 else make(draw) for _ in range(count)]


def marked(draw):
    return f"{phrase(draw)} / {phrase(draw)}"


def listed(draw):
    return [phrase(draw) for _ in range(draw.randint(2, 3))]


# Each gives a table of some rows, and the options that read it with regions.
LAYOUTS = {
    "long": lambda draw, n: (
        {"item": [draw.randrange(n // 2) for _ in range(n)], "text": column(draw, n, marked)},
        {"region_marker": "/"},
    ),
    "wide": lambda draw, n: (
        {"a": column(draw, n, marked), "b": column(draw, n, marked)},
        {"variants": "a,b", "region_marker": "/"},
    ),
    "region columns": lambda draw, n: (
        {"a": column(draw, n, phrase), "b": column(draw, n, phrase)},
        {"regions": "a,b"},
    ),
    "region lists": lambda draw, n: ({"regions": column(draw, n, listed)}, {}),
    "conditions": lambda draw, n: (
        {name: column(draw, n, phrase) for name in "abc"},
        {"condition": ["good=context|a,b", "bad=context|a,c"], "limit": n - 3},
    ),
    "alternate": lambda draw, n: (
        {"text": column(draw, n, marked)},
        {"alternate": "good,bad", "region_marker": "/"},
    ),
    "choices": lambda draw, n: (
        {"options": [[marked(draw) for _ in range(draw.randint(2, 3))] for _ in range(n)]},
        {"choices": "options", "region_marker": "/"},
    ),
}


@pytest.fixture
def both(cli, scorer, tiny_model, monkeypatch):
    """Score a table in both ways, with chunks, pages and runs of a drawn size."""

    engine = Engine(ModelSettings(tiny_model))

    def score_both(table, draw, **options):
        table.write_parquet("in.parquet", row_group_size=draw.choice([3, 7, 100]))
        monkeypatch.setattr(chunks, "MAX_ROWS", draw.choice([3, 10, 1_000]))
        in_memory = scorer.score(table, **options)
        monkeypatch.setattr(chunks, "MAX_ROWS", draw.choice([3, 10, 1_000]))
        monkeypatch.setattr(order, "PAGE_BYTES", draw.choice([1_000, 10**6]))
        monkeypatch.setattr(sort, "RUN_BYTES", draw.choice([4_000, 10**6]))
        score_files("in.parquet", "out.parquet", tiny_model, overwrite=True, **options)
        without_place = pl.col("status").str.replace(r" \(row \d+\)$|: row \d+$", "")
        return in_memory, pl.read_parquet("out.parquet").with_columns(without_place)

    monkeypatch.setattr(run, "Backends", lambda: Backends(engine))
    monkeypatch.setattr(sort, "FAN_IN", 3)
    return score_both


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_and_its_file_give_the_same_result(both, same, layout, level):
    draw = random.Random(f"{layout} {level}")
    count = 2 * draw.randint(6, 12)
    columns, options = LAYOUTS[layout](draw, count)
    contexts = [None, phrase(draw, 9), phrase(draw, 9)]
    table = pl.DataFrame(columns | {"context": draw.choices(contexts, k=count), "n": range(count)})
    in_memory, from_file = both(table, draw, level=level, **options)
    assert in_memory["logprob"].count() >= count / 2
    same(from_file, in_memory)


@pytest.mark.parametrize("seed", range(3))
def test_so_do_rows_of_words(both, same, seed):
    draw = random.Random(seed)
    table = pl.DataFrame({"item": draw.choices("abc", k=40), "w": draw.choices(WORDS, k=40)})
    table = table.with_columns(position=pl.int_range(pl.len()).over("item"))
    in_memory, from_file = both(table, draw, word_rows="w")
    assert in_memory["logprob"].count() == 40
    same(from_file, in_memory)


@pytest.mark.parametrize("level", LEVELS)
def test_an_empty_regions_column_is_taken_alike(cli, scorer, tiny_model, level):
    table = pl.DataFrame({"text": ["Owls hunt."], "regions": pl.Series([None], dtype=pl.String)})
    table.write_parquet("in.parquet")

    def from_file():
        score_files("in.parquet", "out.parquet", tiny_model, level=level)
        return pl.read_parquet("out.parquet")

    def outcome(score):
        try:
            return score()["logprob"].round(2).to_list()
        except PairscoreError:
            return "refused"

    assert outcome(from_file) == outcome(lambda: scorer.score(table, level=level))
    assert outcome(from_file) == "refused"


def test_a_table_in_memory_touches_no_disk(
    scorer, table, small_chunks, monkeypatch, expected, same
):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    monkeypatch.delattr(sort.DiskSorter, "__init__")
    same(scorer.score(table), expected)


def test_a_table_in_memory_is_ordered_for_sharing(scorer, table, monkeypatch):
    real, contexts = Engine.prepare, []

    def counting(engine, work, request):
        contexts.append(work["_context"].n_unique())
        return real(engine, work, request)

    monkeypatch.setattr(Engine, "prepare", counting)
    monkeypatch.setattr(chunks, "MAX_ROWS", 20)
    scorer.score(table)
    assert len(contexts) > 1 and max(contexts) <= 2 < table["context"].n_unique()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_at_once(scorer, tiny_model):
    context = multiprocessing.get_context("fork")
    messages = context.SimpleQueue()

    def child():
        for use in (lambda: scorer.score(["Owls hunt."]), lambda: Scorer(tiny_model)):
            try:
                use()
            except PairscoreError as error:
                messages.put(str(error))

    (process := context.Process(target=child)).start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0
    for _ in range(2):
        assert not messages.empty() and "spawn" in messages.get()
