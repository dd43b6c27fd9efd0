import random
from functools import partial

import polars as pl
import polars.testing
import pytest
from click.testing import CliRunner

from pairscore import Scorer
from pairscore.cli import main
from pairscore.engine import chunks, order
from pairscore.jobs import sort


@pytest.fixture(scope="package")
def table():
    """All TOP rows before all NOM rows, and each context used by items far apart."""
    draw = random.Random(0)
    words = ["the", "cat", "owls", "hunt", "mat", "雨", "sleep"]
    contexts = [" ".join(draw.choices(words, k=12)) + "." for _ in range(9)]
    stems = [" ".join(draw.choices(words, k=4)) for _ in range(120)]
    return pl.DataFrame(
        {"item": f"{n:03}", "condition": name, "text": f"{stem}{particle}寝た。"}
        | {"context": contexts[n % 9]}
        for name, particle in (("TOP", "は"), ("NOM", "が"))
        for n, stem in enumerate(stems)
    )


@pytest.fixture(scope="package")
def scorer(tiny_model):
    return Scorer(tiny_model)


@pytest.fixture(scope="package")
def expected(scorer, table):
    return scorer.score(table)


@pytest.fixture
def same():
    return partial(polars.testing.assert_frame_equal, rel_tol=0, abs_tol=1e-3)


@pytest.fixture
def cli(tmp_path, monkeypatch, table):
    """Run a command in a folder that holds the table as in.csv."""
    monkeypatch.chdir(tmp_path)
    table.write_csv("in.csv")
    return lambda *words, **more: CliRunner().invoke(main, words, catch_exceptions=False, **more)


@pytest.fixture
def score(cli, tiny_model):
    return partial(cli, "score", "-m", tiny_model)


@pytest.fixture
def small_chunks(monkeypatch):
    """Give the small table many chunks, pages and sorted runs."""
    monkeypatch.setattr(chunks, "MAX_ROWS", 40)
    monkeypatch.setattr(order, "PAGE_BYTES", 9_000)
    monkeypatch.setattr(sort, "RUN_BYTES", 20_000)
    monkeypatch.setattr(sort, "FAN_IN", 3)
