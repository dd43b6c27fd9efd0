"""Public files as they are published, with released models, against figures computed elsewhere."""

import os
from pathlib import Path

import polars as pl
import pytest
from pytest import approx

from pairscore import PairscoreError, Scorer
from pairscore.io import read_table
from tests.scorer.stimuli.shapes import write_shape


def published(name, path):
    """A table of a repository that `PAIRSCORE_DATA` holds as a clone or as an archive."""
    root = Path(os.environ.get("PAIRSCORE_DATA") or os.devnull)
    if (root / name).is_dir():
        return read_table(root / name / path)
    if (archive := root / f"{name}.tar.xz").is_file():
        return read_table(archive / name / path).drop("source_file")
    pytest.skip(f"needs the public data set {name}: set PAIRSCORE_DATA")


def released(name):
    try:
        return Scorer(name, device="cpu")
    except PairscoreError as error:
        pytest.skip(f"needs {name} from the hub: {error}")


@pytest.fixture(scope="module")
def gpt2():
    return released("openai-community/gpt2")


def test_the_published_surprisals_of_the_sap_benchmark(gpt2):
    sentences = published("sapbenchmark", "Surprisals/data/items_ClassicGP.pivot.csv")
    theirs = published("sapbenchmark", "Surprisals/data/gpt2/items_ClassicGP.gpt2.csv")
    ours = gpt2.score(sentences, level="word", leading_space=True, limit=2)
    theirs = theirs.with_columns(index=pl.col("word_pos").cast(pl.Int64))
    both = ours.join(theirs, on=["item", "condition", "index"])
    assert both.height == ours.height > 100
    assert (both["surprisal"] - both["sum_surprisal_base2"].cast(float)).abs().max() < 0.001


def test_the_first_of_the_natural_stories(gpt2):
    corpus = published("naturalstories", "naturalstories_RTS/all_stories.tok")
    story = gpt2.score(corpus, word_rows="word", limit=1)
    assert story.select(corpus.columns).equals(corpus[:1073])
    assert story["surprisal"].sum() == approx(5460.67, abs=0.1)  # a window 1 longer: 5459.57


def test_contexts_and_word_rows_with_distilgpt2(tmp_path):
    scorer = released("distilbert/distilgpt2")
    prefixes = read_table(write_shape("prefix_continuations.csv", tmp_path))
    ends = scorer.score(prefixes, context="prefix", variants="good_continuation,bad_continuation")
    assert ends["logprob"][0] == approx(-4.23, abs=0.005)
    assert (ends["logprob"].gather_every(2) > ends["logprob"].gather_every(2, offset=1)).all()
    words = scorer.score(read_table(write_shape("word_per_row.tsv", tmp_path)), word_rows="word")
    assert words.filter(word="dawn.")["logprob"].item() == approx(-8.35, abs=0.005)
