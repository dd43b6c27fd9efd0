"""Rows of words as experiments export them: in any order, with a copy for each reader."""

import random

import polars as pl
import pytest
from pytest import approx

from pairscore import PairscoreError, Scorer, score_files
from pairscore.io import block
from tests.scorer.stimuli.reading import stimuli_of_files
from tests.tiny import Reference

STORIES = {1: "The old owl hunted at night near the river and slept all day.", 2: "Snow fell."}


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model)


@pytest.fixture(scope="module")
def right(tiny_model):
    """Each word's log probability, by its story and its place from 1."""
    reference, scores = Reference(tiny_model), {}
    for item, words in ((item, story.split()) for item, story in STORIES.items()):
        for at, word in enumerate(words):
            scores[item, at + 1] = reference.score(" " * bool(at) + word, " ".join(words[:at]))
    return scores


def readers(count, place="zone", reader="subj"):
    return pl.DataFrame(
        {reader: number, "item": item, place: at + 1, "word": word}
        for item, story in STORIES.items()
        for number in range(count)
        for at, word in enumerate(story.split())
    )


@pytest.mark.parametrize("name", ["position", "Zone", "word_index", "word_id", "pos"])
def test_rows_in_any_order_and_number_give_each_word_its_score(scorer, right, name):
    table = readers(3, name)
    table = table.filter((pl.col("subj") != 1) | (pl.col(name) % 3 > 0))  # one reader has gaps
    table = table[random.Random(0).sample(range(table.height), table.height)]
    found = scorer.score(table, word_rows="word", position="pos" if name == "pos" else None)
    assert found.select(table.columns).equals(table)
    expected = [right[key] for key in table.select("item", name).rows()]
    assert found["logprob"].to_list() == approx(expected, abs=1e-4)
    assert found["index"].to_list() == (table[name] - 1).to_list()


def test_each_text_is_scored_once(tiny_model, right, tmp_path):
    def tokens(count):
        readers(count).sort(pl.col("zone").cast(pl.String)).write_csv(tmp_path / "in.csv")
        output = tmp_path / f"{count}.parquet"
        summary = score_files(tmp_path / "in.csv", output, model=tiny_model, word_rows="word")
        assert pl.read_parquet(output)["logprob"].sum() == approx(count * sum(right.values()))
        return summary.tokens

    assert tokens(50) == tokens(1)


@pytest.mark.parametrize(
    ("places", "words", "status"),
    [
        ([0, 1, 2], "abc", "ok"),
        (["1.0", " 2", "3"], "abc", "ok"),
        ([1, 2, 4], "abc", "its text lacks a word: no row has place 3"),
        ([2, 3, 4], "abc", "its text lacks a word: its first place is 2"),
        ([1, 2, 2], "abc", "its text has two words in one place: at 2"),
        ([1, 2, 2], ["a", "b", "b "], "ok"),
        ([1, None, 2], "abc", "its text has a word without a place"),
        ([1, 1.5, 2], "abc", "its text has a word without a place"),
    ],
)
def test_places_must_spell_one_whole_text(scorer, places, words, status):
    table = {"item": [1, 1, 1, 2], "zone": [*places, places[0]], "word": [*words, "d"]}
    found = scorer.score(table, word_rows="word")
    assert all(each.startswith(status) for each in found["status"][:3])
    assert found["logprob"][:3].count() == (3 if status == "ok" else 0)


def test_verbatim_takes_places_that_run_on_from_text_to_text(scorer, right):
    table = readers(1).with_columns(zone=pl.int_range(pl.len())).reverse()
    found = scorer.score(table, word_rows="word", verbatim=True).reverse()
    assert found["logprob"].to_list() == approx(list(right.values()), abs=1e-4)


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        (readers(2, "pos"), "'subj'.*--position"),
        (readers(1, "pos").sort("item", pl.col("pos").cast(pl.String)), "--position pos"),
        (readers(1, "n").rename({"item": "story"}), "--item story"),
    ],
)
def test_a_column_that_contradicts_the_files_order_is_refused(scorer, table, advice):
    with pytest.raises(PairscoreError, match=advice):
        scorer.score(table, word_rows="word")
    assert scorer.score(table, word_rows="word", verbatim=True)["logprob"].null_count() == 0


@pytest.mark.parametrize("block_rows", [1, 2, 3, 4, 9])
@pytest.mark.parametrize(
    ("columns", "refused_line"),
    [
        ({"story": "111222"}, 5),
        ({"speaker": "AABBAA"}, None),
        ({"item": "111111", "subj": "111222"}, 5),
        ({"item": "111222", "pos": "123112"}, 6),
        ({"item": "111222", "pos": "123123"}, None),
        ({"item": "111222", "number": "777888"}, None),
    ],
)
def test_the_files_order_is_judged_alike_in_any_blocks(
    tmp_path, monkeypatch, block_rows, columns, refused_line
):
    monkeypatch.setattr(block, "BLOCK_ROWS", block_rows)
    table = {name: list(cells) for name, cells in (columns | {"word": "abcdef"}).items()}
    pl.DataFrame(table).write_csv(tmp_path / "a.csv")
    if refused_line:
        with pytest.raises(PairscoreError, match=f"line {refused_line} of"):
            stimuli_of_files(tmp_path / "a.csv", word_rows="word")
    else:
        assert stimuli_of_files(tmp_path / "a.csv", word_rows="word")["_status"].count() == 0


def test_a_word_without_a_place_gets_its_status_in_a_block_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "BLOCK_ROWS", 1)
    (tmp_path / "a.csv").write_text("word,zone\na,1\nb,\nc,2\n")
    status = stimuli_of_files(tmp_path / "a.csv", word_rows="word")["_status"]
    assert status[1].startswith("its text has a word without a place")


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (["item", "who", "n"], "its text is made of copies"),
        (["item", "n", "who"], "its text is made of copies"),
        (["word"], "the rows of its text lie apart"),
    ],
)
def test_copies_and_shuffled_rows_without_places_get_a_status(scorer, order, cause):
    found = scorer.score(readers(2, "n", "who").sort(order), word_rows="word")
    assert found.filter(item=1)["status"].str.starts_with(cause).all()


def test_na_is_a_word_and_a_last_eos_is_the_end_token(scorer, tiny_model):
    found = scorer.score({"word": ["the", "NA", "<eos>"]}, word_rows="word")["logprob"]
    reference = Reference(tiny_model)
    expected = [reference.score(" NA", "the"), reference.score("</s>", "the NA")]
    assert found[1:].to_list() == approx(expected, abs=1e-4)
